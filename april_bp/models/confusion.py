"""Counts how often each class is taken for each other, in memory that grows with the rows alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray

MAX_DENSE_CLASSES = 2000  # 32 MB as lists
MAX_LISTED_CLASSES = 9999  # that `as_dict` writes out in full; from there it would take gigabytes


class SparseConfusion(Sequence[list[int]]):
    """Reads as the lists `[true][predicted]`, but holds only the cells that are not zero."""

    def __init__(self, classes: int, cells: HostArray) -> None:
        self.cells = cells  # (cells, 3), sorted: the true class, the predicted one, and the count
        self._starts = np.searchsorted(cells[:, 0], np.arange(classes + 1))

    @property
    def is_listable(self) -> bool:
        return len(self) <= MAX_LISTED_CLASSES

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        true = range(len(self))[index]
        if isinstance(true, range):
            return [self[each] for each in true]
        row = [0] * len(self)
        for _, predicted, count in self.cells[self._starts[true] : self._starts[true + 1]].tolist():
            row[predicted] = count
        return row

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or len(other) != len(self):
            return False
        return all(ours == theirs for ours, theirs in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<confusion of {len(self):,} classes>"


def count_confusion(true: HostArray, chosen: HostArray, classes: int) -> Sequence[list[int]]:
    places = true.astype(np.int64) * classes + chosen
    if classes <= MAX_DENSE_CLASSES:
        return list(np.bincount(places, minlength=classes**2).reshape(classes, -1).tolist())
    found, counts = np.unique(places, return_counts=True)
    return SparseConfusion(classes, np.column_stack([*np.divmod(found, classes), counts]))


def to_cells(confusion: Sequence[list[int]]) -> list[list[int]]:
    """List the cells that are not zero, as `SparseConfusion.cells` does."""
    if isinstance(confusion, SparseConfusion):
        return list(confusion.cells.tolist())
    counts = np.array(confusion)
    return list(np.column_stack([*np.nonzero(counts), counts[counts > 0]]).tolist())


def from_cells(cells: Sequence[list[int]], classes: int) -> Sequence[list[int]]:
    confusion = SparseConfusion(classes, np.array(cells, np.int64).reshape(-1, 3))
    return list(confusion) if classes <= MAX_DENSE_CLASSES else confusion


def row_totals(confusion: Sequence[list[int]]) -> list[int]:
    if not isinstance(confusion, SparseConfusion):
        return list(map(sum, confusion))
    true, _, counts = confusion.cells.T
    return list(np.bincount(true, counts, len(confusion)).astype(int).tolist())
