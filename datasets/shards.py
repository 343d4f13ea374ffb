"""Sharded: a source whose rows are too large to hold, and are made a shard at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock, Side
from april_bp.backends.rows import Rows, matrix_rows

from .source import FLOAT32, Source

SHARD_VALUES = 1 << 26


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


class _DenseShards(Sharded):
    """Another source's inputs, which a device cannot read as they are."""

    def __init__(self, rows: Rows[HostArray], values: int) -> None:
        self._given, self._width = rows, rows.width
        self._shard_rows = max(1, values // rows.width)
        super().__init__(np.zeros(1), np.zeros(rows.length), None)

    def _check_base(self) -> None:
        """The other source has."""

    def _inputs(self, dtype: np.dtype[Any], rows: HostArray | None = None) -> Rows[MemoryBlock]:
        if rows is None or len(self) > self._shard_rows:
            return super()._inputs(dtype, rows)
        whole = super()._inputs  # in one shard, which then stays on the GPU
        return self._cached(("whole", dtype), lambda: whole(dtype, np.arange(len(self))))

    def _shards(self, dtype: np.dtype[Any]) -> Iterator[Rows[MemoryBlock]]:
        for number, shard in enumerate(super()._shards(dtype)):
            if (lengths := self._given.lengths) is not None:
                own = lengths[number * self._shard_rows :][: shard.length]
                shard = shard._replace(lengths=MemoryBlock.of(own))
            yield shard

    def _dense(self, rows: HostArray | slice, dtype: np.dtype[Any]) -> MemoryBlock:
        return MemoryBlock.of(np.ascontiguousarray(self._given.take(rows), dtype))


def inputs_for(data: Source, side: Side) -> Source:
    """Return a source of the same inputs, in a form that this side can read and hold."""
    if side is None or (not (rows := data._inputs(FLOAT32)).is_sparse and rows.base.fits(side)):
        return data
    return data._cached(
        "dense shards", lambda: _DenseShards(rows.read(), min(SHARD_VALUES, side.room() // 32))
    )
