"""The `numpy` backend: the reference, and the element-wise half of every CPU backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from april_bp.core.machine import usable_cores

from . import formulas
from .base import Backend, Options
from .blas_libraries import BlasLibrary, numpy_library
from .distortion import distorted
from .memory import Array
from .plan import Bunches, Dropout, Examples, Net, Plan
from .recurrence import Cells, NumpyScan, Recurrence
from .rows import Rows

# A BLAS thread pays for waking it from about this many multiply-adds in a forward pass.
WORK_PER_BLAS_THREAD = 2_000_000
# An update makes several passes; over this many values at a time they stay in the cache.
UPDATE_BLOCK = 32_768


class NumpyBackend(Backend):
    name = "numpy"
    precisions: ClassVar[tuple[str, ...]] = ("float32", "float64")

    def __init__(self, net: Net, bunch_size: int, options: Options) -> None:
        super().__init__(net, bunch_size, options)
        worthwhile = max(1, net.multiply_adds * bunch_size // WORK_PER_BLAS_THREAD)
        self.threads = options.threads or min(worthwhile, usable_cores(), options.most_threads)

    @classmethod
    def check_usable(cls) -> None:
        """NumPy is always there."""

    @property
    def blas(self) -> BlasLibrary:
        return numpy_library()

    @property
    def library(self) -> str:
        return self.blas.description

    @contextmanager
    def active(self) -> Iterator[None]:
        # Overflow is no accident to warn of here: the trainer reports it as divergence.
        with self.blas.limited_to(self.threads), np.errstate(all="ignore"):
            yield

    def gemm(self, a: Array, b: Array, out: Array, *, transpose: str = "", beta: float = 0) -> None:
        a, b = a.T if "a" in transpose else a, b.T if "b" in transpose else b
        if beta:
            out[...] = a @ b + beta * out
        else:
            np.matmul(a, b, out=out)

    def gemv(self, a: Array, x: Array, out: Array, *, transpose: bool = False) -> None:
        np.matmul(a.T if transpose else a, x, out=out)

    def ger(self, x: Array, y: Array, out: Array) -> None:
        np.multiply(x[:, None], y, out=out)

    def gather(
        self, inputs: Rows[Array], rows: Array, out: Array, noise: float, step: Array
    ) -> None:
        if inputs.is_matrix:
            np.take(inputs.base, rows, axis=0, out=out, mode="clip")  # "raise" would buffer it
        else:
            out[...] = inputs.take(rows)
        if noise:
            out += noise * formulas.input_noise(step[0], out)

    def distort(
        self, warp: Array, inputs: Rows[Array], rows: Array, out: Array, step: Array
    ) -> None:
        at_once = max(1, UPDATE_BLOCK // inputs.width)
        for first in range(0, len(rows), at_once):
            part = rows[first : first + at_once]
            out[part] = distorted(warp[0], inputs.take(part), step[0], first)

    def activate(self, activation: str, values: Array, bias: Array) -> None:
        values += bias
        values[...] = formulas.activated(activation, values)

    def activate_hidden(
        self, activation: str, values: Array, bias: Array, slopes: Array, dropout: Dropout
    ) -> None:
        values += bias
        values[...], slopes[...] = formulas.ACTIVATIONS[activation].apply(values)
        if dropout.rate:
            factors = formulas.dropout_factors(dropout.step[0], dropout.layer, dropout.rate, values)
            values *= factors
            slopes *= factors

    def output_delta(
        self, plan: Plan, values: Array, bias: Array, examples: Examples[Array], bunch: Bunches
    ) -> None:
        (_, targets, weights), (rows, _, losses) = examples, bunch
        activation = plan.net.output_activation
        values += bias
        wanted = formulas.target_matrix(targets[rows], values)
        if plan.label_smoothing:
            wanted = formulas.smoothed(wanted, activation, plan.label_smoothing)
        losses[...], values[...] = formulas.loss_and_delta(
            plan.loss, activation, values, wanted, plan.quantile
        )
        if weights is not None:
            losses *= weights[rows]
            values *= weights[rows, None]

    def multiply(self, values: Array, factors: Array, out: Array) -> None:
        np.multiply(values, factors, out=out)

    def look_up(self, table: Array, ids: Array, out: Array, passed: int = 0) -> None:
        if passed:
            out[:, -passed:], ids, out = ids[:, -passed:], ids[:, :-passed], out[:, :-passed]
        np.take(table, ids.astype(np.intp), axis=0, out=out.reshape(*ids.shape, -1), mode="clip")

    def sum_by_id(
        self, ids: Array, values: Array, out: Array, adds: bool = False, passed: int = 0
    ) -> None:
        if passed:
            ids, values = ids[:, :-passed], values[:, :-passed]
        rows, width = ids.astype(np.intp).reshape(-1, 1).clip(0, len(out) - 1), out.shape[1]
        if not adds:
            out.fill(0)
        # Only on flat arrays is this fast.
        np.add.at(out.reshape(-1), (rows * width + np.arange(width)).ravel(), values.ravel())

    def recurrence(self, cells: Cells, lengths: Array, trains: bool) -> Recurrence:
        return NumpyScan(self, cells, lengths)

    def clip(self, values: Array, limit: float) -> None:
        # In float64, where the square of a gradient that has exploded still fits.
        if (norm := np.einsum("i,i", values, values, dtype=np.float64) ** 0.5) > limit:
            values *= float(limit / norm)

    def update(
        self, plan: Plan, parameters: Array, gradient: Array, state: Array, step: Array
    ) -> None:
        rule, record = formulas.RULES[plan.rule].apply, step[0]
        biases_at = plan.net.weight_count
        edges = [*range(0, biases_at, UPDATE_BLOCK), biases_at, len(parameters)]
        # NumPy cannot flush subnormals, but it tells for free when an operation made one.
        underflows: list[str] = []
        with np.errstate(under="call", call=lambda kind, _: underflows.append(kind)):
            for part in map(slice, edges, edges[1:]):
                rule(
                    parameters[part], gradient[part], state[:, part], record, part.start < biases_at
                )
                if underflows:
                    for values in (parameters[part], state[:, part]):
                        values[np.abs(values) < np.finfo(self.dtype).tiny] = 0
                    underflows.clear()

    def all_finite(self, values: Array) -> bool:
        return bool(np.isfinite(values).all())
