"""SparseRows: a source over a CSR matrix, which is made dense a shard at a time."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.core.errors import DataError

from .arrays import checksum
from .shards import Sharded

SHARD_VALUES = 1 << 26


class SparseRows(Sharded):
    """Its base is the matrix's non-zero values."""

    def __init__(self, matrix: Any, y: Any, sample_weight: Any = None) -> None:
        self._matrix, self._width = matrix, matrix.shape[1]
        self._shard_rows = max(1, SHARD_VALUES // self._width)
        super().__init__(matrix.data if matrix.nnz else np.zeros(1), y, sample_weight)

    def _check_base(self) -> None:
        if self._matrix.shape[0] != len(self._y):
            raise DataError(f"x has {self._matrix.shape[0]} rows, but y has {len(self._y)}")

    def _fingerprint(self) -> dict[str, Any]:
        places = [checksum(each, "<i8") for each in (self._matrix.indptr, self._matrix.indices)]
        return super()._fingerprint() | {"places of the non-zeros": places}

    def _dense(self, rows: HostArray | slice, dtype: np.dtype[Any]) -> MemoryBlock:
        return MemoryBlock.of(self._matrix[rows].astype(dtype).toarray())
