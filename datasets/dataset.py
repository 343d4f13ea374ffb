"""Dataset: a source whose rows are those of a matrix, or sequences of steps."""

from functools import update_wrapper
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Rows, matrix_rows
from april_bp.core.errors import DataError

from .arrays import are_not_ids, as_numbers, is_sparse, on_host, sample_rows
from .source import FLOAT32, Source


class Dataset(Source):
    """Rows to train on or to evaluate.

    `x` is (rows, inputs). `y` is (rows,) class labels counted from 0, or a (rows, outputs) matrix;
    for a net with one output, a 1-D `y` is that output's column. `sample_weight` multiplies each
    row's loss and gradient, and is scaled to mean 1.

    For a recurrent net `x` is (rows, steps, channels). With `lengths`, only the first `lengths[i]`
    steps of row i count. `x` may also be one of SciPy's sparse matrices, and stays sparse on a CPU.

    A C-contiguous float32 `x` is shared and not copied, also when it is memory-mapped or on a GPU.
    After changing any of the arrays, call `refresh()`. Every use compares a sample of their rows
    with what they held, and raises an error if that differs.
    """

    _lengths: HostArray | None = None

    def __init__(self, x: Any, y: Any, sample_weight: Any = None, *, lengths: Any = None) -> None:
        self._lengths = None if lengths is None else on_host(as_numbers(lengths, "lengths"))
        super().__init__(x, y, sample_weight)

    def __new__(cls, x: Any = None, *others: Any, **named: Any) -> "Dataset":
        if cls is Dataset and is_sparse(x):
            from .sparse import SparseDataset

            return super().__new__(SparseDataset)
        return super().__new__(cls)

    update_wrapper(__new__, __init__, ())  # for its signature; unpickling passes no arguments

    def __repr__(self) -> str:
        return f"Dataset(x={self._x.shape}, y={self._y.shape})"

    @property
    def x(self) -> HostArray:
        """The float32 inputs, read-only."""
        return np.asarray(self._base(FLOAT32).read())

    def _check_base(self) -> None:
        if self._x.ndim not in (2, 3):
            raise DataError(
                "x must be shaped (rows, inputs), or (rows, steps, channels) for a recurrent net, "
                f"but its shape is {self._x.shape}"
            )
        if len(self._x) != len(self._y):
            raise DataError(f"x has {len(self._x)} rows, but y has {len(self._y)}")
        self._channels = self._x.shape[2] if self._x.ndim == 3 else 0
        if self._lengths is not None:
            _check_lengths(self._lengths, self._x.shape)

    def _check_width(self, inputs: int) -> None:
        if self._channels:
            raise DataError(
                f"x is shaped {self._x.shape}, as (rows, steps, channels), but the net does not "
                "start with a gru or lstm layer; for this net x must be shaped (rows, inputs)"
            )
        super()._check_width(inputs)

    def _take_samples(self) -> list[HostArray]:
        lengths = [] if self._lengths is None else [sample_rows(self._lengths)]
        return super()._take_samples() + lengths

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        if not self._channels:
            return matrix_rows(base)
        rows, steps, channels = base.shape
        whole = Rows(base, rows, steps * channels, steps * channels)
        if self._lengths is None:
            return whole
        return whole._replace(lengths=MemoryBlock.of(self._lengths.astype(base.dtype)[:, None]))


def _check_lengths(lengths: HostArray, shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise DataError(f"with lengths, x must be shaped (rows, steps, channels), not {shape}")
    if lengths.shape != shape[:1]:
        raise DataError(
            f"lengths must be shaped {shape[:1]}, one for each row, not {lengths.shape}"
        )
    if (wrong := are_not_ids(lengths.astype(np.float64) - 1, shape[1])).any():
        row = int(wrong.argmax())
        raise DataError(
            f"lengths[{row}] is {lengths[row]}, but x has {shape[1]} steps, "
            f"so a length is a whole number from 1 to {shape[1]}"
        )
