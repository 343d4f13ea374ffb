"""The dense layer, "256 relu": y = f(x @ W + b)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from april_bp.backends import formulas
from april_bp.backends.base import Backend
from april_bp.backends.memory import Array, HostArray
from april_bp.backends.plan import DenseStack
from april_bp.core.randomness import fill_uniform
from april_bp.datasets.arrays import is_sparse
from april_bp.nn.layers.base import Layer, OnnxGraph, Parameter, Place, Tape, parse_width


@dataclass(frozen=True)
class Dense(Layer):
    inputs: int
    units: int
    activation: str

    takes_dropout, format_version = True, 1

    @classmethod
    def parse(cls, inputs: int, size: str, name: str) -> Self:
        return cls(inputs, parse_width(size), name)

    def __str__(self) -> str:
        return f"{self.units} {self.activation}"

    @property
    def outputs(self) -> int:
        return self.units

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter((self.inputs, self.units), True), Parameter((self.units,), False)

    @property
    def saved_widths(self) -> tuple[int, ...]:
        return (self.units,)  # the slopes f'(z)

    def initialize(self, weights: Sequence[HostArray], stream: np.random.RandomState) -> None:
        """Draw Glorot-uniform weights, or He-uniform ones before the ReLU family."""
        activation = formulas.ACTIVATIONS.get(self.activation)
        fan = self.inputs + (0 if activation and activation.is_rectifier else self.units)
        fill_uniform(weights[0], math.sqrt(6 / fan), stream)

    def forward(
        self, backend: Backend, weights: Sequence[Array], x: Array, y: Array, tape: Tape | None
    ) -> None:
        if is_sparse(x):
            y[...] = x @ weights[0]
        else:
            _times(backend, x, weights[0], y)
        if tape is None:
            backend.activate(self.activation, y, weights[1])
        elif tape.saved:  # an output layer saves nothing: the loss adds its bias and activates it
            backend.activate_hidden(self.activation, y, weights[1], tape.saved[0], tape.dropout)

    def backward(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        # delta = dy * f'(z), dW = x' @ delta, and db = delta' @ 1
        if tape.saved:
            backend.multiply(dy, tape.saved[0], dy)
        if is_sparse(x):
            tape.gradients[0][...] = x.T @ dy
        elif len(x) == 1:
            backend.ger(x[0], dy[0], tape.gradients[0])
        else:
            backend.gemm(x, dy, tape.gradients[0], transpose="a")
        backend.gemv(dy, tape.ones, tape.gradients[1], transpose=True)

    def input_gradient(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        _times(backend, dy, weights[0], x, transpose=True)  # delta @ W'

    def fused(self, behind: DenseStack) -> DenseStack:
        widths, activations = (self.inputs, *behind.widths), (self.activation, *behind.activations)
        return replace(behind, widths=widths, activations=activations)

    def abreast(self, count: int, inputs: int) -> Dense:
        return Dense(inputs, count * self.units, self.activation)

    def places(self, member: int, count: int, columns: HostArray) -> tuple[list[Place], HostArray]:
        own = member * self.units + np.arange(self.units)
        return [np.ix_(columns, own), own], own

    def to_onnx(self, graph: OnnxGraph, weights: Sequence[HostArray], x: str) -> str:
        if self.activation not in ONNX_ACTIVATIONS:
            return super().to_onnx(graph, weights, x)
        z = graph.add("Gemm", x, *map(graph.constant, weights))
        return ONNX_ACTIVATIONS[self.activation](graph, z)


def _times(
    backend: Backend, rows: Array, matrix: Array, out: Array, transpose: bool = False
) -> None:
    """out <- rows @ op(matrix)"""
    if len(rows) == 1:
        backend.gemv(matrix, rows[0], out[0], transpose=not transpose)
    else:
        backend.gemm(rows, matrix, out, transpose="b" * transpose)


def _gelu(graph: OnnxGraph, z: str) -> str:
    erf = graph.add("Erf", graph.add("Mul", z, graph.constant(0.5**0.5)))
    gate = graph.add("Mul", graph.add("Add", erf, graph.constant(1)), graph.constant(0.5))
    return graph.add("Mul", z, gate)


ONNX_ACTIVATIONS: dict[str, Callable[[OnnxGraph, str], str]] = {
    "softmax": lambda graph, z: graph.add("Softmax", z),
    "linear": lambda graph, z: z,
    "logistic": lambda graph, z: graph.add("Sigmoid", z),
    "tanh": lambda graph, z: graph.add("Tanh", z),
    "bipolar": lambda graph, z: graph.add("Tanh", graph.add("Mul", z, graph.constant(0.5))),
    "relu": lambda graph, z: graph.add("Relu", z),
    "leaky_relu": lambda graph, z: graph.add("LeakyRelu", z, alpha=formulas.LEAK),
    "silu": lambda graph, z: graph.add("Mul", z, graph.add("Sigmoid", z)),
    "gelu": _gelu,
    "exp": lambda graph, z: graph.add("Exp", z),
}
