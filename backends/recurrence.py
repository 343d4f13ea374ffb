"""A recurrent layer's passes over a bunch of sequences, and their reference in NumPy.

The equations and the order of the gates are PyTorch's. With a = x @ Wx + bx and s = h @ Wh + bh:

    gru    r, z = logistic(a + s)    n = tanh(a + r * s)    h <- n + z * (h - n)
    lstm   i, f, o = logistic(a + s)    g = tanh(a + s)    c <- f * c + i * g    h <- o * tanh(c)

A cell's *memory* is what it carries past its weights: a GRU's h, or an LSTM's c. cells.h states the
same for C++ and CUDA.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from .memory import Array, HostArray, MemoryBlock

if TYPE_CHECKING:
    from .base import Backend

GATES = {"gru": 3, "lstm": 4}  # in the order of the enum in cells.h
SAVED = 5  # values of a unit, from forward to backward: four of its gates, and its earlier memory
VANISHED = 1e-30  # a smaller gradient counts as 0, or it would fade into slow subnormals


class Cells(NamedTuple):
    """The shape of a layer's work on one row."""

    kind: str  # a name in GATES
    channels: int
    units: int
    steps: int
    is_inner: bool  # it hands on its state at every step, and not only at the row's last

    @property
    def gates(self) -> int:
        return GATES[self.kind]


class Recurrence(Protocol):
    """Holds what one layer's passes keep between them. They take any number of leading rows.

    `weights` and `gradients` are Wx, bx, Wh, bh. `x` is (rows, steps * channels), and `y` is
    (rows, units), or (rows, steps * units) for an inner layer. Past a row's length, values are
    finite and count for nothing, and gradients are 0.
    """

    def forward(self, weights: Sequence[Array], x: Array, y: Array) -> None: ...

    def backward(
        self, weights: Sequence[Array], x: Array, dy: Array, gradients: Sequence[Array]
    ) -> None:
        """Write the gradients, summed over the rows and steps of the last `forward`."""

    def input_gradient(self, weights: Sequence[Array], x: Array) -> None:
        """x <- the loss's gradient by x, after `backward`"""


class Scan(ABC):
    """A Recurrence of large products over all steps at once, around a scan in each direction."""

    def __init__(self, backend: Backend, cells: Cells, lengths: Array) -> None:
        self.backend, self.cells, self.lengths = backend, cells, lengths
        shape, width = (len(lengths), cells.steps), cells.gates * cells.units
        self.sums = self.buffer(*shape, width)  # x @ Wx, and then the gradient by a
        self.state_deltas = self.buffer(*shape, width) if cells.kind == "gru" else self.sums  # by s
        self.states = self.buffer(*shape, cells.units)  # h before each step
        self.saved = self.buffer(*shape, SAVED * cells.units)
        ones = np.ones(len(lengths) * cells.steps, backend.dtype)
        self.ones = MemoryBlock.of(ones).read(backend.side)

    def buffer(self, *shape: int) -> Array:
        return MemoryBlock(shape, self.backend.dtype).write(self.backend.side)

    @abstractmethod
    def scan(self, weights: Sequence[Array], y: Array) -> None:
        """y, states, saved <- from the sums"""

    @abstractmethod
    def scan_back(self, weights: Sequence[Array], dy: Array) -> None:
        """sums, state_deltas <- from dy and what was saved"""

    def forward(self, weights: Sequence[Array], x: Array, y: Array) -> None:
        inputs = x.reshape(-1, self.cells.channels)
        self.backend.gemm(inputs, weights[0], _by_step(self.sums, len(x)))
        self.scan(weights, y)

    def backward(
        self, weights: Sequence[Array], x: Array, dy: Array, gradients: Sequence[Array]
    ) -> None:
        self.scan_back(weights, dy)
        # dW = x' @ delta, and db = delta' @ 1
        backend, rows, inputs = self.backend, len(x), x.reshape(-1, self.cells.channels)
        states, deltas = _by_step(self.states, rows), _by_step(self.state_deltas, rows)
        with backend.aside():
            backend.gemm(inputs, _by_step(self.sums, rows), gradients[0], transpose="a")
            for terms, gradient in zip(self.bias_terms(rows), gradients[1::2], strict=True):
                backend.gemv(terms, self.ones[: len(terms)], gradient, transpose=True)
        backend.gemm(states, deltas, gradients[2], transpose="a")
        backend.rejoin()

    def bias_terms(self, rows: int) -> list[Array]:
        """Return matrices whose rows add up to the gradients by bx and bh."""
        return [_by_step(self.sums, rows), _by_step(self.state_deltas, rows)]

    def input_gradient(self, weights: Sequence[Array], x: Array) -> None:
        inputs = x.reshape(-1, self.cells.channels)
        self.backend.gemm(_by_step(self.sums, len(x)), weights[0], inputs, transpose="b")


def _by_step(buffer: Array, rows: int) -> Array:
    return buffer[:rows].reshape(-1, buffer.shape[2])


class NumpyScan(Scan):
    """All rows run to the longest one's end. Their further steps get no gradient."""

    def scan(self, weights: Sequence[Array], y: Array) -> None:
        cells, rows, (_, input_bias, state_weights, state_bias) = self.cells, len(y), weights
        lengths = self.lengths[:rows, 0].astype(np.intp)
        sums, states, saved = self.sums[:rows], self.states[:rows], self.saved[:rows]
        sums[np.arange(cells.steps) >= lengths[:, None]] = 0  # padding may be large
        state = memory = np.zeros((rows, cells.units), y.dtype)
        product, shape = np.empty_like(sums[:, 0]), (rows, -1, cells.units)
        states[:, lengths.max() :] = y[...] = 0
        for step in range(lengths.max()):
            self.backend.gemm(state, state_weights, product)
            a, s = (
                (sums[:, step] + input_bias).reshape(shape),
                (product + state_bias).reshape(shape),
            )
            states[:, step], record = state, saved[:, step].reshape(shape).swapaxes(0, 1)
            record[4] = memory
            state, memory = FORWARD[cells.kind](a.swapaxes(0, 1), s.swapaxes(0, 1), record)
            if cells.is_inner:
                y.reshape(shape)[:, step] = state
            else:
                np.copyto(y, state, where=(lengths == step + 1)[:, None])

    def scan_back(self, weights: Sequence[Array], dy: Array) -> None:
        cells, rows = self.cells, len(dy)
        lengths, shape = self.lengths[:rows].astype(np.intp), (rows, -1, cells.units)
        pull, carry = np.zeros((2, rows, cells.units), dy.dtype)  # by h, and by the memory
        self.sums[:rows, lengths.max() :] = self.state_deltas[:rows, lengths.max() :] = 0
        for step in reversed(range(lengths.max())):
            pull += dy.reshape(shape)[:, step] if cells.is_inner else dy * (lengths == step + 1)
            for gradient in (pull, carry):
                gradient[np.abs(gradient) < VANISHED] = 0
            record = self.saved[:rows, step].reshape(shape).swapaxes(0, 1)
            by_a, by_s, carry = BACKWARD[cells.kind](record, pull, carry)
            self.sums[:rows, step], self.state_deltas[:rows, step] = by_a, by_s
            self.backend.gemm(by_s, weights[2], pull, transpose="b")


# A step of each kind. `a`, `s` and the saved `record` are (gates, rows, units).


def _logistic(z: HostArray) -> HostArray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * z))


def _gru(a: HostArray, s: HostArray, record: HostArray) -> tuple[HostArray, HostArray]:
    r, z = record[:2] = _logistic(a[:2] + s[:2])
    n = record[2] = np.tanh(a[2] + r * s[2])
    record[3] = s[2]
    state = n + z * (record[4] - n)
    return state, state


def _lstm(a: HostArray, s: HostArray, record: HostArray) -> tuple[HostArray, HostArray]:
    sums = a + s
    record[:2], record[2], record[3] = _logistic(sums[:2]), np.tanh(sums[2]), _logistic(sums[3])
    i, f, g, o, before = record
    memory = f * before + i * g
    return o * np.tanh(memory), memory


def _gru_back(record: HostArray, pull: HostArray, carry: HostArray) -> tuple[HostArray, ...]:
    (r, z, n, s, before), pull = record, pull + carry
    by_n = pull * (1 - z) * (1 - n * n)
    gates = by_n * s * r * (1 - r), pull * (before - n) * z * (1 - z)
    return np.hstack([*gates, by_n]), np.hstack([*gates, by_n * r]), pull * z


def _lstm_back(record: HostArray, pull: HostArray, carry: HostArray) -> tuple[HostArray, ...]:
    i, f, g, o, before = record
    squashed = np.tanh(f * before + i * g)
    by_c = carry + pull * o * (1 - squashed * squashed)
    by_i, by_f = by_c * g * i * (1 - i), by_c * before * f * (1 - f)
    deltas = np.hstack([by_i, by_f, by_c * i * (1 - g * g), pull * squashed * o * (1 - o)])
    return deltas, deltas, by_c * f


FORWARD, BACKWARD = {"gru": _gru, "lstm": _lstm}, {"gru": _gru_back, "lstm": _lstm_back}
