"""The embedding, "5000x64 embedding": each input is an id, and becomes its row of one table.

In "2x5000x64 embedding" only the first 2 inputs are ids. The others pass unchanged, after the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from april_bp.backends.base import Backend
from april_bp.backends.memory import Array, HostArray
from april_bp.backends.plan import DenseStack, EmbeddingTable
from april_bp.core.errors import SettingError
from april_bp.core.randomness import fill_uniform
from april_bp.nn.layers.base import (
    MAX_WIDTH,
    NO_BIAS,
    Layer,
    OnnxGraph,
    Parameter,
    Place,
    Tape,
    parse_width,
)

MAX_IDS = 2**24  # ids travel as float32, like any input, which holds whole numbers up to here


@dataclass(frozen=True)
class Embedding(Layer):
    """As PyTorch's dense one: momentum and decay move every row of the table in every step."""

    inputs: int
    ids: int
    width: int
    is_tied: bool = False  # to the output, whose gradient comes first
    passed: int = 0  # the last inputs, which are numbers

    @classmethod
    def parse(cls, inputs: int, size: str, name: str) -> Self:
        if size.count("x") not in (1, 2):
            raise SettingError(f"an embedding's size is ids x width, such as 5000x64, not {size!r}")
        *first, ids, width = size.split("x")
        lookups = parse_width(first[0], "a number of inputs") if first else inputs
        if lookups > inputs:
            raise SettingError(f"an embedding cannot look up {lookups} of {inputs} inputs")
        layer = cls(
            inputs, parse_width(ids, "a number of ids"), parse_width(width), passed=inputs - lookups
        )
        if layer.ids > MAX_IDS:
            raise SettingError(f"an embedding has at most {MAX_IDS:,} ids, not {layer.ids:,}")
        if layer.outputs > MAX_WIDTH:
            raise SettingError(f"a layer of {layer.outputs:,} units is too large for memory")
        return layer

    def __str__(self) -> str:
        return f"{self.lookups}x" * bool(self.passed) + f"{self.ids}x{self.width} embedding"

    @property
    def lookups(self) -> int:
        return self.inputs - self.passed

    @property
    def outputs(self) -> int:
        return self.lookups * self.width + self.passed

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter((self.ids, self.width), decays=True), NO_BIAS

    @property
    def multiply_adds(self) -> int:
        return self.outputs

    @property
    def id_count(self) -> int:
        return self.ids

    def initialize(self, weights: Sequence[HostArray], stream: np.random.RandomState) -> None:
        # Values have variance 1, as scaled inputs have. Tied rows have length 1, as weights have.
        # Beside numbers they start small, since a rare id that never moves should then say little.
        precision = self.width if self.is_tied else 100 if self.passed else 1
        fill_uniform(weights[0], math.sqrt(3 / precision), stream)

    def forward(
        self, backend: Backend, weights: Sequence[Array], x: Array, y: Array, tape: Tape | None
    ) -> None:
        backend.look_up(weights[0], x, y, self.passed)

    def backward(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        backend.sum_by_id(x, dy, tape.gradients[0], self.is_tied, self.passed)

    def fused(self, behind: DenseStack) -> DenseStack:
        return replace(behind, table=EmbeddingTable(self.lookups, self.ids, self.width))

    def abreast(self, count: int, inputs: int) -> Embedding:
        return replace(self, width=count * self.width)

    def places(self, member: int, count: int, columns: HostArray) -> tuple[list[Place], HostArray]:
        own = member * self.width + np.arange(self.width)
        rows = np.add.outer(columns[: self.lookups] * count * self.width, own).reshape(-1)
        numbers = self.lookups * count * self.width + np.arange(self.passed)
        return [np.s_[:, own], slice(None)], np.concatenate([rows, numbers])

    def to_onnx(self, graph: OnnxGraph, weights: Sequence[HostArray], x: str) -> str:
        def columns(start: int, end: int) -> str:
            return graph.add(
                "Slice", x, *(graph.constant([at], np.int64) for at in (start, end, 1))
            )

        ids = graph.add("CastLike", columns(0, self.lookups), graph.constant(0, np.int64))
        rows = graph.add("Flatten", graph.add("Gather", graph.constant(weights[0]), ids))
        return graph.add("Concat", rows, columns(self.lookups, self.inputs), axis=1)
