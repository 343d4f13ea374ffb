"""Deals a table's rows into parts, and into folds for the nets of a bag."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets import Dataset, Splits
from april_bp.datasets.readers.table import counted
from april_bp.datasets.splitting import MIN_UNITS, PARTS, fold_rows, split_rows
from april_bp.datasets.subset import Subset
from april_bp.datasets.tables.columns import Columns
from april_bp.tasks.table.options import TableOptions
from april_bp.tasks.table.recipe import default_folds


class Deal:
    """`rows` are those of `y` that have an answer. Preprocessing is fitted on `training_rows`."""

    def __init__(
        self,
        columns: Columns,
        y: HostArray,
        rows: HostArray,
        options: TableOptions,
        settings: Mapping[str, Any],
    ) -> None:
        table, answers, seed = columns.table, y[rows], settings.get("seed", 0)
        method, groups = options.split or "stratified", None
        if options.group:
            groups = columns.take_texts(table.find(options.group)).cleaned(()).codes[rows]
        self.folds: int = settings.get("folds") or default_folds(answers, groups, len(table.names))
        # Other folds lie in a fold's future, and a user's validation rows serve every net.
        has_own_parts = options.validation is not None or options.validation_share is not None
        is_folded = self.folds > 1 and method != "ordered" and not has_own_parts
        is_folded &= len(rows) >= MIN_UNITS
        shares = (
            0 if is_folded or options.validation is not None else options.validation_share,
            0 if options.test is not None else options.test_share,
        )
        if is_folded and shares[1] is None:
            shares = 0, 0
        parts = split_rows(answers, groups, method, shares, seed)
        for name, share, part in zip(PARTS[1:], shares, parts[1:], strict=True):
            if share is None and not len(part):
                table.note(
                    f"too few {'groups' if options.group else 'rows'} to hold out a {name} part"
                )
        answers, groups = answers[parts[0]], None if groups is None else groups[parts[0]]
        if y.ndim == 1 and (absent := len(np.unique(y[rows])) - len(np.unique(answers))):
            table.note(f"the split leaves {absent} of the classes without a row to train on")
        self._parts = [rows[part] for part in parts]
        self._folds = fold_rows(answers, groups, method, self.folds, seed) if is_folded else []
        self.training_rows = self._parts[0]
        self.is_at_random = (
            method != "ordered" and not options.group and (is_folded or len(parts[0]) < len(rows))
        )

    def sources(
        self, make: Callable[[HostArray], Dataset], given: list[Dataset | None]
    ) -> tuple[Splits, list[Splits], str]:
        """Return the parts, each net's own, and a line on them. `given` is validation and test."""
        train = make(self.training_rows)
        validation, test = (
            make(rows) if len(rows) else other
            for rows, other in zip(self._parts[1:], given, strict=True)
        )
        sizes = [counted(len(part or ()), "row") for part in (train, validation, test)]
        if self._folds:
            members = [Splits(*(Subset(train, rows) for rows in own)) for own in self._folds]
            line = f"train: {sizes[0]} in {self.folds} folds, a net for each"
            line += f", test: {sizes[2]}" if test else ""
            return Splits(members[0].train, members[0].validation, test), members, line
        splits = Splits(train, validation, test)
        line = ", ".join(map(": ".join, zip(PARTS, sizes, strict=True)))
        if self.folds == 1:
            return splits, [], line
        return splits, [splits] * self.folds, f"{line}; {self.folds} nets"
