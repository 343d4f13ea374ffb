"""The tied output, "5000 tied": softmax((x @ W + b) @ table' + bias), with the embedding's table.

"100000/2000 tied" is the same function, and trains on about 2,000 sampled words in each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.backends.plan import DenseStack, TiedOutput
from april_bp.backends.tied import strata_edges
from april_bp.core.errors import SettingError
from april_bp.nn.layers.base import NO_BIAS, Layer, OnnxGraph, Parameter, parse_width
from april_bp.nn.layers.dense import Dense
from april_bp.nn.layers.embedding import Embedding


@dataclass(frozen=True)
class Tied(Dense):
    """Its passes are those of its projection, x @ W + b. backends/tied.py takes over from there."""

    samples: int = 0  # 0: all words
    width: int = 0  # of the table

    format_version = 2

    @classmethod
    def parse(cls, inputs: int, size: str, name: str) -> Self:
        words, slash, samples = size.partition("/")
        layer = cls(inputs, parse_width(words, "a number of words"), "softmax")
        if layer.units < 2:
            raise SettingError("a softmax over one word is always 1")
        if not slash:
            return layer
        layer = replace(layer, samples=parse_width(samples, "a number of samples"))
        least = layer.units.bit_length()  # strata that double in size
        if not least <= layer.samples < layer.units:
            raise SettingError(
                f"{layer.units:,} words take at least {least} samples, and fewer than words; "
                f"'{words} tied' trains on all"
            )
        return layer

    def __str__(self) -> str:
        return f"{self.units}{f'/{self.samples}' * bool(self.samples)} tied"

    @property
    def projection(self) -> Dense:
        return Dense(self.inputs, self.width, "linear")

    @property
    def shape(self) -> TiedOutput:
        strata = strata_edges(self.units, self.samples) if self.samples else ()
        return TiedOutput(self.units, self.width, strata)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The projection's pair, and the words' bias beside no weights of their own."""
        return *self.projection.parameters, NO_BIAS, Parameter((self.units,), decays=False)

    @property
    def multiply_adds(self) -> int:
        return (self.inputs + (self.samples or self.units)) * self.width

    def initialize(self, weights: Sequence[HostArray], stream: np.random.RandomState) -> None:
        """The bias starts at Zipf's law, for ids that are numbered from the commonest word."""
        self.projection.initialize(weights, stream)
        shares = 1 / np.arange(2, self.units + 2)
        weights[-1][:] = np.log(shares / shares.sum())

    def fused(self, behind: DenseStack) -> DenseStack:
        return DenseStack((self.inputs, self.width), ("linear",), tied=self.shape)

    def to_onnx(self, graph: OnnxGraph, weights: Sequence[HostArray], x: str) -> str:
        return Layer.to_onnx(self, graph, weights, x)


def tie(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """If the net ends in a tied layer, introduce it and the embedding to each other."""
    first, last = layers[0], layers[-1]
    if any(isinstance(layer, Tied) for layer in layers[:-1]):
        raise SettingError("tied can only be the last layer")
    if not isinstance(last, Tied):
        return tuple(layers)
    if not (isinstance(first, Embedding) and first.ids == last.units and not first.passed):
        raise SettingError(
            f"{str(last)!r} shares the table of an embedding with as many ids, so the first layer "
            f"must be one, such as '{last.units}x64 embedding'"
        )
    return replace(first, is_tied=True), *layers[1:-1], replace(last, width=first.width)
