"""Pieces: a (rows, outputs) matrix that may be too large to hold, made some rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from april_bp.backends.base import Predictor
from april_bp.backends.memory import Array, HostArray, Side
from april_bp.backends.rows import Rows, matrix_rows
from april_bp.datasets.shards import inputs_for
from april_bp.datasets.source import Source

PIECE_VALUES = 1 << 21


class Pieces:
    """Yields (rows, their values) in order. A small matrix is kept; any other is made anew."""

    def __init__(self, make: Callable[[], Iterator[tuple[slice, HostArray]]], keep: bool) -> None:
        self._make, self._kept = make, list(make()) if keep else None

    @classmethod
    def of(cls, matrix: HostArray) -> Pieces:
        return cls(lambda: iter([(slice(0, len(matrix)), matrix)]), keep=True)

    @classmethod
    def predicted(
        cls, data: Source, outputs: int, predict: Predictor, side: Side, dtype: np.dtype[Any]
    ) -> Pieces:
        def make() -> Iterator[tuple[slice, HostArray]]:
            return (
                (rows, predict(each)) for rows, each in input_pieces(data, outputs, side, dtype)
            )

        return cls(make, keep=len(data) <= _rows_at_once(data, outputs))

    def __iter__(self) -> Iterator[tuple[slice, HostArray]]:
        return iter(self._kept) if self._kept else self._make()

    def map(self, function: Callable[[HostArray], HostArray]) -> Pieces:
        return Pieces(lambda: ((rows, function(each)) for rows, each in self), bool(self._kept))

    def joined(self) -> HostArray:
        return np.concatenate([values for _, values in self])


def input_pieces(
    data: Source, outputs: int, side: Side, dtype: np.dtype[Any]
) -> Iterator[tuple[slice, Rows[Array]]]:
    """Yield the rows of each piece of so many outputs, and their inputs on that side."""
    done, at_once = 0, _rows_at_once(data, outputs)
    for shard in inputs_for(data, side)._shards(dtype):
        for start in range(0, shard.length, at_once):
            inputs = _part(shard.read(side), start, at_once)
            yield slice(done, done := done + inputs.length), inputs


def _rows_at_once(data: Source, outputs: int) -> int:
    # No fewer values than rows, so that work on all rows for each piece adds up to no more than
    # work on all values.
    return max(1, max(PIECE_VALUES, len(data)) // outputs)


def _part(rows: Rows[Array], start: int, most: int) -> Rows[Array]:
    if rows.length <= most:
        return rows
    if rows.is_matrix:
        return matrix_rows(rows.base[start : start + most])
    length = min(most, rows.length - start)
    if rows.lengths is not None:
        rows = rows._replace(lengths=rows.lengths[start : start + most])
    if rows.ends is not None:
        rows = rows._replace(ends=rows.ends[start : start + most])
    if rows.offsets is None:
        return rows._replace(base=rows.base.reshape(-1)[start * rows.stride :], length=length)
    return rows._replace(offsets=rows.offsets[start : start + most], length=length)
