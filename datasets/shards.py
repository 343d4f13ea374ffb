"""Sharded: a source whose rows are too large to hold, and are made a shard at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Rows, matrix_rows

from .source import Source


class Sharded(Source):
    """A kind of it sets `_width` and `_shard_rows`, and makes any of its rows in `_dense`."""

    _width: int

    @abstractmethod
    def _dense(self, rows: HostArray | slice, dtype: np.dtype[Any]) -> MemoryBlock:
        """Return these rows as a (rows, width) matrix."""

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        """Describe no shard in particular, for those who ask what the rows look like."""
        offsets = MemoryBlock((len(self),), np.int64)
        return Rows(base, len(self), self._width, 0, offsets)

    def _inputs(self, dtype: np.dtype[Any], rows: HostArray | None = None) -> Rows[MemoryBlock]:
        shape = super()._inputs(dtype)
        if rows is None:
            return shape
        offsets = np.zeros(len(self), np.int64)
        offsets[rows] = np.arange(len(rows)) * shape.width
        return shape._replace(base=self._dense(rows, dtype), offsets=MemoryBlock.of(offsets))

    def _shards(self, dtype: np.dtype[Any]) -> Iterator[Rows[MemoryBlock]]:
        for start in range(0, len(self), self._shard_rows):
            yield matrix_rows(self._dense(slice(start, start + self._shard_rows), dtype))
