"""Dataset: a source whose rows are those of a matrix."""

from typing import Any

from april_bp.backends.memory import MemoryBlock
from april_bp.backends.rows import Rows, matrix_rows
from april_bp.core.errors import DataError

from .source import Source


class Dataset(Source):
    """Rows to train on or to evaluate.

    `x` is (rows, inputs). `y` is (rows,) class labels counted from 0, or a (rows, outputs) matrix;
    for a net with one output, a 1-D `y` is that output's column. `sample_weight` multiplies each
    row's loss and gradient, and is scaled to mean 1.

    A C-contiguous float32 `x` is shared and not copied, also when it is memory-mapped or on a GPU.
    After changing any of the arrays, call `refresh()`. Every use compares a sample of their rows
    with what they held, and raises an error if that differs.
    """

    def __init__(self, x: Any, y: Any, sample_weight: Any = None) -> None:
        super().__init__(x, y, sample_weight)

    def __repr__(self) -> str:
        return f"Dataset(x={self._x.shape}, y={self._y.shape})"

    def _check_base(self) -> None:
        if self._x.ndim != 2:
            raise DataError(f"x must be shaped (rows, inputs), but its shape is {self._x.shape}")
        if len(self._x) != len(self._y):
            raise DataError(f"x has {len(self._x)} rows, but y has {len(self._y)}")

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        return matrix_rows(base)
