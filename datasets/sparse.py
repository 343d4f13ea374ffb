"""SparseRows: a source over a CSR matrix, which is made dense a shard at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Rows, matrix_rows
from april_bp.core.errors import DataError

from .arrays import checksum
from .source import Source

SHARD_VALUES = 1 << 26


class SparseRows(Source):
    """Its base is the matrix's non-zero values."""

    def __init__(self, matrix: Any, y: Any, sample_weight: Any = None) -> None:
        self._matrix, self._shard_rows = matrix, max(1, SHARD_VALUES // matrix.shape[1])
        super().__init__(matrix.data if matrix.nnz else np.zeros(1), y, sample_weight)

    def _check_base(self) -> None:
        if self._matrix.shape[0] != len(self._y):
            raise DataError(f"x has {self._matrix.shape[0]} rows, but y has {len(self._y)}")

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        """Describe no shard in particular, for those who ask what the rows look like."""
        offsets = MemoryBlock((len(self),), np.int64)
        return Rows(base, len(self), self._matrix.shape[1], 0, offsets)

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

    def _fingerprint(self) -> dict[str, Any]:
        places = [checksum(each, "<i8") for each in (self._matrix.indptr, self._matrix.indices)]
        return super()._fingerprint() | {"places of the non-zeros": places}

    def _dense(self, rows: HostArray | slice, dtype: np.dtype[Any]) -> MemoryBlock:
        return MemoryBlock.of(self._matrix[rows].astype(dtype).toarray())
