"""The recurrent layers, "64 gru" and "64 lstm". backends/recurrence.py has their equations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from april_bp.backends.base import Backend
from april_bp.backends.memory import Array, HostArray, MemoryBlock
from april_bp.backends.recurrence import GATES, SAVED, Cells, Recurrence
from april_bp.core.randomness import fill_uniform
from april_bp.nn.layers.base import Layer, OnnxGraph, Parameter, Place, Tape, parse_width

# PyTorch's gates in ONNX's order: z, r, n and i, o, f, g.
ONNX_GATES = {"gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


@dataclass(frozen=True)
class Recurrent(Layer):
    """Reads a row as `steps` steps, from a state of zeros. A topology has it with one step."""

    inputs: int  # of all steps together
    units: int
    kind: str
    steps: int = 1
    is_inner: bool = False  # another recurrent layer follows, and gets the state at every step
    recurrence: Recurrence = field(default=None, compare=False)  # type: ignore[assignment]
    no_bias: Array = field(default=None, compare=False)

    takes_dropout = True

    @classmethod
    def parse(cls, inputs: int, size: str, name: str) -> Self:
        return cls(inputs, parse_width(size), name)

    def __str__(self) -> str:
        return f"{self.units} {self.kind}"

    @property
    def cells(self) -> Cells:
        return Cells(self.kind, self.inputs // self.steps, self.units, self.steps, self.is_inner)

    @property
    def outputs(self) -> int:
        return self.units * (self.steps if self.is_inner else 1)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        width = GATES[self.kind] * self.units
        by_inputs, by_state = (Parameter((n, width), True) for n in self.cells[1:3])
        return by_inputs, Parameter((width,), False), by_state, Parameter((width,), False)

    @property
    def saved_widths(self) -> tuple[int, ...]:
        return (self.outputs,)  # dropout's factors

    @property
    def scratch_width(self) -> int:
        return self.steps * self.units * (2 * GATES[self.kind] + 1 + SAVED)

    @property
    def multiply_adds(self) -> int:
        return self.steps * super().multiply_adds

    def initialize(self, weights: Sequence[HostArray], stream: np.random.RandomState) -> None:
        """Draw all four from PyTorch's distribution."""
        for values in weights:
            fill_uniform(values, self.units**-0.5, stream)

    def unrolled(self, steps: int) -> Self:
        return replace(self, inputs=self.cells.channels * steps, steps=steps)

    def bound(self, backend: Backend, lengths: Array, trains: bool) -> Self:
        no_bias = MemoryBlock((self.outputs,), backend.dtype).read(backend.side)
        recurrence = backend.recurrence(self.cells, lengths, trains)
        return replace(self, recurrence=recurrence, no_bias=no_bias)

    def forward(
        self, backend: Backend, weights: Sequence[Array], x: Array, y: Array, tape: Tape | None
    ) -> None:
        self.recurrence.forward(weights, x, y)
        if tape and tape.dropout.rate:
            backend.activate_hidden("linear", y, self.no_bias, tape.saved[0], tape.dropout)

    def backward(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        if tape.dropout.rate:
            backend.multiply(dy, tape.saved[0], dy)
        self.recurrence.backward(weights, x, dy, tape.gradients)

    def input_gradient(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        self.recurrence.input_gradient(weights, x)

    def abreast(self, count: int, inputs: int) -> Self:
        return replace(self, inputs=inputs, units=count * self.units)

    def places(self, member: int, count: int, columns: HostArray) -> tuple[list[Place], HostArray]:
        own = member * self.units + np.arange(self.units)
        gates = np.add.outer(np.arange(GATES[self.kind]) * count * self.units, own).reshape(-1)
        return [np.ix_(columns, gates), gates, np.ix_(own, gates), gates], own

    def to_onnx(self, graph: OnnxGraph, weights: Sequence[HostArray], x: str) -> str:
        """`x` is (steps, rows, channels), as ONNX's operators take it."""

        def reordered(values: HostArray) -> HostArray:
            gates = np.split(values.T, GATES[self.kind])
            return np.concatenate([gates[index] for index in ONNX_GATES[self.kind]])[None]

        by_inputs, input_bias, by_state, state_bias = map(reordered, weights)
        constants = map(graph.constant, (by_inputs, by_state, np.hstack([input_bias, state_bias])))
        options: dict[str, Any] = {"linear_before_reset": 1} if self.kind == "gru" else {}
        # Its results are (steps, 1, rows, units) at every step, and (1, rows, units) at the last.
        options |= {"hidden_size": self.units, "result": 0 if self.is_inner else 1}
        states = graph.add(self.kind.upper(), x, *constants, graph.lengths, **options)
        return graph.add("Squeeze", states, graph.constant([-3], np.int64))
