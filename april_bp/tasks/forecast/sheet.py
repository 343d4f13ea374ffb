"""Sheet: a table's columns in memory, each parsed once as what it is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.table import Table
from april_bp.datasets.recipes import NEWEST_RECIPE
from april_bp.datasets.tables import kinds
from april_bp.datasets.tables.columns import Columns, Texts, Wish

ADVICE = "; mend it, or pass --missing with that text"
DATE_ADVICE = "; mend it, or leave the column out with --ignore, so that the rows are the steps"


def open_series(data: Any, options: ReadOptions, expected: Sequence[str]) -> Table:
    """Open a table. Unlike elsewhere, a pandas index is a column if it is named or may be times."""
    if hasattr(data, "reset_index"):
        data = data if hasattr(data, "columns") else data.to_frame(data.name or "value")
        if data.index.nlevels == 1 and data.index.dtype.kind not in "iu":
            data = data.rename_axis(data.index.name or "time")
        if any(data.index.names) and not set(data.index.names) & set(data.columns):
            data = data.reset_index()
    elif isinstance(data, np.ndarray) and data.ndim == 1 and not data.dtype.names:
        data = {"value": data}
    table = open_table(data, options, expected)
    for name in table.index_names:
        if not name.startswith("__index_level_") or not expected or name in expected:
            table.match(name)
    table.notes[:] = [note for note in table.notes if "the index that pandas stored" not in note]
    return table


class Sheet:
    def __init__(
        self, table: Table, wishes: Mapping[str, Wish], options: ReadOptions, missing: Sequence[str]
    ) -> None:
        self.table, self.columns = table, Columns(table, wishes, options, missing)
        self._typed: dict[str, kinds.Typed] = {}

    def __len__(self) -> int:
        return len(self.columns)

    def typed(self, name: str) -> kinds.Typed:
        """Return a column as what its values show it to be."""
        if name not in self._typed:
            column = self.columns.peek(name)
            self._typed[name] = kinds.typed(self.columns, name, column, ADVICE, NEWEST_RECIPE)
        return self._typed[name]

    def unit(self, name: str, is_numeric: bool) -> str:
        return kinds.shared_unit(self.columns, self.columns.peek(name), is_numeric)

    def numbers(self, name: str, unit: str = "") -> HostArray:
        """Return (rows,) float64, with NaN where a value is missing."""
        values = self.columns.numbers(name, self.columns.peek(name), ADVICE, unit)
        return values.astype(np.float64, copy=False)

    def texts(self, name: str) -> Texts:
        column = self.columns.peek(name)
        assert isinstance(column, Texts)
        return column.cleaned(self.columns.missing_texts)

    def dates(self, name: str, order: str | None) -> kinds.Dates:
        found = self._typed.get(name)
        if isinstance(found, kinds.Dates):
            return found
        return kinds.as_dates(self.columns, name, self.texts(name), order, DATE_ADVICE)
