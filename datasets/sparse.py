"""Sources whose rows list their non-zeros. The host reads them so, and a GPU gets dense shards."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Rows
from april_bp.core.errors import DataError

from .arrays import as_numbers, sample_rows
from .dataset import Dataset
from .source import FLOAT32, MAX_ROWS

MOST_DENSITY = 0.1  # above this share of non-zeros, a dense matrix trains faster


def is_worth_keeping_sparse(matrix: Any) -> bool:
    return bool(matrix.nnz <= MOST_DENSITY * matrix.shape[0] * matrix.shape[1])


def as_csr(matrix: Any, name: str) -> Any:
    """Return a sound CSR matrix with one value for each place, sharing memory where possible."""
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or matrix.shape[1] > MAX_ROWS:
        raise DataError(f"a sparse {name} must be shaped (rows, inputs), not {matrix.shape}")
    try:
        csr = csr_array(matrix)
        csr.check_format()
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not a sound sparse matrix: {error}") from error
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    as_numbers(csr.data, name)
    return csr


def first_infinite(matrix: Any) -> tuple[int, int] | None:
    """Return the row and column of a CSR matrix's first value that float32 cannot hold."""
    for at in np.flatnonzero(~(np.abs(matrix.data) <= np.finfo(FLOAT32).max))[:1]:
        return int(np.searchsorted(matrix.indptr, at, "right")) - 1, int(matrix.indices[at])
    return None


class SparseDataset(Dataset):
    """What `Dataset` makes of a SciPy matrix. Its base is the non-zero values."""

    def __init__(self, x: Any, y: Any, sample_weight: Any = None, *, lengths: Any = None) -> None:
        if lengths is not None:
            raise DataError("lengths go with (rows, steps, channels), which cannot be sparse")
        self._given = x
        super().__init__(np.zeros(1), y, sample_weight)

    def __repr__(self) -> str:
        return f"Dataset(x={self._given.shape} sparse, y={self._y.shape})"

    @property
    def x(self) -> Any:
        """The float32 inputs, as a CSR matrix of their own."""
        return self._inputs(FLOAT32).read().take_sparse(slice(None))

    def _check_base(self) -> None:
        matrix = as_csr(self._given, "x")
        if matrix.shape[0] != len(self._y):
            raise DataError(f"x has {matrix.shape[0]} rows, but y has {len(self._y)}")
        if not matrix.shape[1]:
            raise DataError(f"the data is empty: x is shaped {matrix.shape}")
        if place := first_infinite(matrix):
            raise DataError(
                f"x{list(place)} is {matrix[place]:g}; every value must be finite in float32"
            )
        self._x = matrix.data if matrix.nnz else np.zeros(1)
        # Kernels trust these, so they are copies.
        self._edges, self._columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)

    def _take_samples(self) -> list[HostArray]:
        given = self._given
        is_listed = given.format in ("csr", "csc", "coo") and given.nnz
        arrays = [given.data[: given.nnz]] if is_listed else []  # its spare room may hold NaN
        return super()._take_samples() + [sample_rows(array) for array in arrays]

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        starts, columns, ends = map(
            MemoryBlock.of, (self._edges[:-1], self._columns, self._edges[1:])
        )
        return Rows(base, len(self), self._given.shape[1], 0, starts, columns=columns, ends=ends)
