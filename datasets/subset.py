"""Subset: a source that picks rows of another, and copies none."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Rows

from .source import FLOAT32, Source


class Subset(Source):
    """The folds of a bag share their base, on a GPU too."""

    def __init__(self, whole: Source, rows: HostArray) -> None:
        self._whole, self._chosen, weights = whole, rows, whole.sample_weight
        base = whole._base(FLOAT32).read()
        super().__init__(base, whole.y[rows], None if weights is None else weights[rows])

    def __repr__(self) -> str:
        return f"Subset({len(self)} rows of {self._whole!r})"

    def _check_base(self) -> None:
        self._channels = self._whole._channels  # the whole has checked the rest

    def _check_width(self, inputs: int) -> None:
        self._whole._check_width(inputs)

    def _base(self, dtype: np.dtype[Any]) -> MemoryBlock:
        return self._whole._base(dtype)

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        rows, chosen = self._whole._inputs(base.dtype), self._chosen.astype(np.int64)
        offsets = rows.offsets.read()[chosen] if rows.offsets else chosen * rows.stride
        lengths = rows.lengths and MemoryBlock.of(rows.lengths.read()[chosen])
        ends = rows.ends and MemoryBlock.of(rows.ends.read()[chosen])
        return rows._replace(
            length=len(chosen), offsets=MemoryBlock.of(offsets), lengths=lengths, ends=ends
        )
