"""Schema: what a table's columns are for. Records: its rows, read that way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.table import Table, counted, quoted
from april_bp.datasets.tables.columns import Wish
from april_bp.datasets.tables.features import Category, Number, level_key
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Values
from april_bp.tasks.forecast.sheet import Sheet, open_series
from april_bp.tasks.forecast.times import Stamps, Timing

Input = Number | Category


@dataclass(frozen=True)
class Records:
    """Rows in the file's order. NaN marks what is missing."""

    table: Table  # which collects the notes
    stamps: Stamps
    series: HostArray  # (rows,) places in `names`
    names: list[tuple[str, ...]]  # of the series, with a text for each of their columns
    targets: HostArray  # (rows, targets) float64
    past: HostArray  # (rows, inputs) float32, encoded
    known: HostArray  # the same

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: HostArray | slice) -> "Records":
        arrays = ("stamps", "series", "targets", "past", "known")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def followed_by(self, later: "Records") -> "Records":
        names = {series_key(name): name for name in self.names}
        names |= {key: name for name in later.names if (key := series_key(name)) not in names}
        places = {key: place for place, key in enumerate(names)}
        renumbered = np.array([places[series_key(name)] for name in later.names])[later.series]
        arrays = zip(self._arrays(), replace(later, series=renumbered)._arrays(), strict=True)
        instants, offsets, series, *values = map(np.concatenate, arrays)
        return Records(later.table, Stamps(instants, offsets), series, [*names.values()], *values)

    def _arrays(self) -> tuple[HostArray, ...]:
        return *vars(self.stamps).values(), self.series, self.targets, self.past, self.known


@dataclass(frozen=True)
class Schema:
    timing: Timing
    series: Sequence[str]
    targets: Sequence[str]
    units: Sequence[str]  # what followed each target's numbers, such as kWh
    past: Sequence[Input]
    known: Sequence[Input]
    missing: Sequence[str]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        inputs: dict[str, Any] = {
            name: [(Category if "levels" in each else Number)(**each) for each in stored[name]]
            for name in ("past", "known")
        }
        schema = cls(**{**stored, **inputs, "timing": Timing(**stored["timing"])})
        features, columns = [*schema.past, *schema.known], [*schema.wishes]
        Preprocessing(Values(schema.targets, [], []), features, columns)._check()
        return schema

    @property
    def wishes(self) -> dict[str, Wish]:
        """The columns that are read, and how."""
        wishes: dict[str, Wish] = dict.fromkeys(self.targets, "number")
        for each in (*self.past, *self.known):
            wishes[each.name] = "text" if isinstance(each, Category) else "number"
        for name, role in zip(self.timing.columns, self.timing.roles, strict=True):
            wishes[name] = "text" if role in ("date", "clock") else "number"
        return wishes | dict.fromkeys(self.series, "text")

    def read(self, data: Any, options: ReadOptions, part: str = "") -> Records:
        wishes = self.wishes
        table = open_series(data, options, list(wishes))
        if part and table.source == "the data":
            table.source = f"the {part} data"
        table.refuse_absent([name for name in wishes if not table.match(name)])
        sheet = Sheet(table, {table.find(n): wishes[n] for n in wishes}, options, self.missing)
        series, names = read_series(sheet, [table.find(name) for name in self.series])
        stamps = self.timing.read(sheet, [table.find(name) for name in self.timing.columns], series)
        return self.records(sheet, stamps, series, names)

    def records(
        self, sheet: Sheet, stamps: Stamps, series: HostArray, names: list[tuple[str, ...]]
    ) -> Records:
        """Encode the rows, but for those without a time or a series."""
        table, pairs = sheet.table, zip(self.targets, self.units, strict=True)
        targets = np.column_stack([sheet.numbers(table.find(name), unit) for name, unit in pairs])
        past, known = _encoded(sheet, self.past), _encoded(sheet, self.known)
        records = Records(table, stamps, series, names, targets, past, known)
        is_placed = placed_rows(sheet, stamps, series, bool(self.series))
        return records if is_placed.all() else records[is_placed]


def placed_rows(sheet: Sheet, stamps: Stamps, series: HostArray, has_series: bool) -> HostArray:
    """Return whether each row has a time and a series, and tell of those that do not."""
    is_lost: HostArray = np.isnan(stamps.instants) | (series < 0)
    if is_lost.all():
        what = "a time and a series" if has_series else "a time"
        raise DataError(f"{sheet.table.source} has no row with {what}")
    if is_lost.any():
        rows, place = counted(int(is_lost.sum()), "row"), sheet.columns.place(int(is_lost.argmax()))
        what = "a time or a series" if has_series else "a time"
        sheet.table.note(f"left out {rows} without {what}, such as {place}", is_surprise=True)
    return ~is_lost


def series_key(name: Sequence[str]) -> tuple[object, ...]:
    """Programs respell 7 as 7.0, and people Paris as paris. A single letter keeps its case."""
    return tuple(text if len(text) == 1 and text.isalpha() else level_key(text) for text in name)


def read_series(sheet: Sheet, columns: Sequence[str]) -> tuple[HostArray, list[tuple[str, ...]]]:
    """Return each row's series, or -1, and the series' names in the order of their first rows."""
    if not columns:
        return np.zeros(len(sheet), np.int64), [()]
    texts = [sheet.columns.peek(name).cleaned(()) for name in columns]  # type: ignore[union-attr]
    codes = np.zeros(len(sheet), np.int64)
    for each in texts:
        joined = codes * (len(each.levels) + 1) + each.codes + 1
        _, firsts, codes = np.unique(joined, return_index=True, return_inverse=True)
    places: dict[object, int] = {}
    names: list[tuple[str, ...]] = []
    renumbered = np.full(len(firsts), -1)
    for row in np.sort(firsts):
        if all(each.codes[row] >= 0 for each in texts):
            name = tuple(each.text_at(row) for each in texts)
            renumbered[codes[row]] = places.setdefault(series_key(name), len(places))
            names += [name] * (len(places) > len(names))
    return renumbered[codes], names


def _encoded(sheet: Sheet, inputs: Sequence[Input]) -> HostArray:
    width = sum(each.width for each in inputs)
    require_memory(4 * len(sheet) * width, f"{len(sheet):,} rows of {width:,} inputs")
    matrix, at = np.zeros((len(sheet), width), np.float32), 0
    for each in inputs:
        name, block = sheet.table.find(each.name), matrix[:, at : (at := at + each.width)]
        if isinstance(each, Number):
            values = sheet.numbers(name, each.unit)
            block[:, 0] = np.where(np.isnan(values), np.nan, each.encode(values))
            continue
        hot, is_unknown = each.encode(texts := sheet.texts(name))
        block[hot >= 0, hot[hot >= 0]] = 1
        if not each.has_missing:
            block[texts.codes < 0] = np.nan
        if is_unknown.any() and not each.has_pool:
            row = int(is_unknown.argmax())
            sheet.table.note(
                f"{name!r}: {counted(int(is_unknown.sum()), 'row')} with a category unseen in "
                f"training, such as {quoted(texts.text_at(row))}; read as no category",
                is_surprise=True,
            )
    return matrix
