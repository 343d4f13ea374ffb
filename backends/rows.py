"""Rows: a matrix of inputs that is never laid out, but gathered from one base array."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .memory import HOST, Array, HostArray, Side

Buffer = TypeVar("Buffer")  # a memory block, or its array on one side


class Access(NamedTuple):
    """What a kernel that is compiled for a plan must know of the rows. The default is a matrix."""

    runs: int = 1
    has_offsets: bool = False
    keeps_quads: bool = True  # every run starts at a multiple of four values, if its length is one
    is_sparse: bool = False


class Rows(NamedTuple, Generic[Buffer]):
    """Row i starts at `offsets[i]` of the flattened base, or without offsets at `i * stride`.

    From there it is `runs` equal runs of values that begin `run_stride` apart: one run for a matrix
    or a window on a series, and one for each line of a patch of an image.

    A sparse row is the values from `offsets[i]` to `ends[i]`, in their `columns`, among zeros. Only
    the host reads those.
    """

    base: Buffer
    length: int
    width: int
    stride: int
    offsets: Buffer | None = None  # (length,) int64
    runs: int = 1
    run_stride: int = 0
    lengths: Buffer | None = None  # (length, 1), of the base's type: the steps that count in a row
    columns: Buffer | None = None  # int32, one for each value of the base
    ends: Buffer | None = None  # (length,) int64

    @property
    def is_sparse(self) -> bool:
        return self.columns is not None

    @property
    def is_matrix(self: Rows[Any]) -> bool:
        """Whether the base is that (length, width) matrix itself, and says all."""
        base, length, width, stride, offsets, runs = self[:6]
        is_plain = offsets is None and self.lengths is None and runs == 1
        return is_plain and stride == width and base.shape == (length, width)

    @property
    def access(self) -> Access:
        has_offsets, run = self.offsets is not None, self.width // self.runs
        breaks_quads = has_offsets or self.stride % 4 or self.run_stride % 4
        return Access(self.runs, has_offsets, bool(run % 4 or not breaks_quads), self.is_sparse)

    def read(self: Rows[Any], side: Side = HOST) -> Rows[Array]:
        offsets = self.offsets and self.offsets.read(side)
        rest = (block and block.read(side) for block in self[7:])
        return Rows(self.base.read(side), *self[1:4], offsets, *self[5:7], *rest)

    def take(self: Rows[Any], rows: HostArray | slice) -> HostArray:
        """Return some of the rows of host arrays. A slice of windows is a view."""
        if self.is_matrix:
            return np.asarray(self.base[rows])
        if self.is_sparse:
            return np.asarray(self.take_sparse(rows).toarray())
        flat, run = self.base.reshape(-1), self.width // self.runs
        starts = len(flat) - (self.runs - 1) * self.run_stride - run + 1
        strides = np.array([1, self.run_stride, 1]) * flat.itemsize
        every = as_strided(flat, (starts, self.runs, run), tuple(strides), writeable=False)
        if self.offsets is None:
            return every[:: self.stride][: self.length][rows].reshape(-1, self.width)
        return np.asarray(every[self.offsets[rows]].reshape(-1, self.width))

    def take_sparse(self: Rows[Any], rows: HostArray | slice) -> Any:
        """Return some of the sparse rows of host arrays, as SciPy's CSR matrix."""
        from scipy.sparse import csr_array

        offsets, columns, ends = map(np.asarray, (self.offsets, self.columns, self.ends))
        starts, counts = offsets[rows], ends[rows] - offsets[rows]
        edges = np.concatenate([[0], counts.cumsum()])
        places = np.repeat(starts - edges[:-1], counts) + np.arange(edges[-1])
        return csr_array((self.base[places], columns[places], edges), (len(starts), self.width))


def matrix_rows(matrix: Any) -> Rows[Any]:
    """Describe a (rows, width) block or array."""
    length, width = matrix.shape
    return Rows(matrix, length, width, width)
