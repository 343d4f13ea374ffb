"""Deals rows into parts, and into folds for the nets of a bag."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets import Dataset, Splits
from april_bp.datasets.readers.table import counted
from april_bp.datasets.splitting import MIN_UNITS, PARTS, fold_rows, split_rows
from april_bp.datasets.subset import Subset
from april_bp.tasks.table.options import TableOptions


class Deal:
    """`rows` are those of `y` that have an answer. Preprocessing is fitted on `training_rows`.

    `groups` has a number for each of `rows`. A bag that `validates` holds out validation rows
    unasked. Messages call a row a `unit`.
    """

    def __init__(
        self,
        y: HostArray,
        rows: HostArray,
        groups: HostArray | None,
        options: TableOptions,
        settings: Mapping[str, Any],
        default_folds: int,
        *,
        validates: bool = True,
        unit: str = "row",
    ) -> None:
        answers, method, seed = y[rows], options.split or "stratified", settings.get("seed", 0)
        self.folds: int = settings.get("folds") or default_folds
        self._unit = unit
        self.notes: list[str] = []
        # Other folds lie in a fold's future, and a user's validation rows serve every net.
        has_own_parts = options.validation is not None or options.validation_share is not None
        is_folded = self.folds > 1 and method != "ordered"
        is_folded &= not validates or (not has_own_parts and len(rows) >= MIN_UNITS)
        unasked = 0 if is_folded else None
        validation, test = (
            0 if given is not None else unasked if share is None else share
            for given, share in (
                (options.validation, options.validation_share),
                (options.test, options.test_share),
            )
        )
        parts = split_rows(answers, groups, method, (validation, test), seed)
        for name, share, part in zip(PARTS[1:], (validation, test), parts[1:], strict=True):
            if share is None and not len(part):
                what = unit if groups is None else "group"
                self.notes.append(f"too few {what}s to hold out a {name} part")
        answers, groups = answers[parts[0]], None if groups is None else groups[parts[0]]
        if y.ndim == 1 and (absent := len(np.unique(y[rows])) - len(np.unique(answers))):
            self.notes.append(
                f"the split leaves {absent} of the classes without a {unit} to train on"
            )
        self._parts = [rows[part] for part in parts]
        self._folds = []
        if is_folded and "folds" not in settings:
            self.folds = min(self.folds, len(answers if groups is None else np.unique(groups)))
        if is_folded and self.folds > 1:
            self._folds = fold_rows(answers, groups, method, self.folds, seed, validates)
        self.training_rows = self._parts[0]
        self.is_at_random = (
            method != "ordered" and groups is None and (is_folded or len(parts[0]) < len(rows))
        )

    def sides(self) -> Iterator[tuple[HostArray, HostArray]]:
        """Yield pairs of the rows that a net trains on, and rows that then measure it."""
        yield self.training_rows, np.concatenate(self._parts[1:])
        for train, _, test in self._folds:
            yield self.training_rows[train], self.training_rows[test]

    def sources(
        self, train: Dataset, make: Callable[[HostArray], Dataset], given: list[Dataset | None]
    ) -> tuple[Splits, list[Splits], str]:
        """Return the parts, each net's own, and a line on them. `given` is validation and test."""
        validation, test = (
            make(rows) if len(rows) else other
            for rows, other in zip(self._parts[1:], given, strict=True)
        )
        sizes = {
            name: f"{name}: {counted(len(part or ()), self._unit)}"
            for name, part in zip(PARTS, (train, validation, test), strict=True)
            if part or not self._folds
        }
        if not self._folds:
            splits, line = Splits(train, validation, test), ", ".join(sizes.values())
            if self.folds == 1:
                return splits, [], line
            return splits, [splits] * self.folds, f"{line}; {self.folds} nets"
        members = [
            Splits(Subset(train, a), Subset(train, b) if len(b) else validation, Subset(train, c))
            for a, b, c in self._folds
        ]
        sizes["train"] += f" in {self.folds} folds, a net for each"
        return replace(members[0], test=test), members, ", ".join(sizes.values())
