"""Finds the columns that hold the time, and joins them into one stamp for each row."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.readers.table import listing, quoted
from april_bp.datasets.tables import kinds, notation
from april_bp.datasets.tables.columns import Texts
from april_bp.datasets.tables.cycles import DAY
from april_bp.datasets.tables.dates import parse_dates
from april_bp.datasets.tables.durations import parse_durations
from april_bp.tasks.forecast.sheet import Sheet

# A part of a time, with its least and largest value.
PARTS = {
    "year": (1, 9999),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 60),
}
SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_DAYS = ("date", "yyyymmdd")  # the roles that a time of day may go with
_SPELLINGS = {name: name for name in PARTS} | {"yr": "year", "qtr": "quarter", "hr": "hour"}
_COUNTING_WORDS = {"time", "timestamp", "date", "datetime", "t", "ts", "ds", "step", "period"}
_MONTHS = {name.lower()[:3]: number for number, name in enumerate(calendar.month_abbr) if name}
_OFFSET = r":\d\d(?:\.\d+)? ?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?|Z)$"
UNIX_TIMES = 10**8, 10**10  # seconds, from 1973 to 2286; a thousand times that is milliseconds
SERIAL_DAYS, SERIAL_EPOCH = (20_000, 80_000), 25_569  # a spreadsheet's, from 1954 on; and 1970's


@dataclass(frozen=True)
class Stamps:
    instants: HostArray  # (rows,) float64: seconds since 1970, or plain numbers; NaN if missing
    offsets: HostArray  # (rows,) seconds that the wall clock is ahead of UTC; NaN without a zone

    @property
    def wall(self) -> HostArray:
        return np.asarray(self.instants + np.nan_to_num(self.offsets))

    def __getitem__(self, rows: HostArray | slice) -> "Stamps":
        return Stamps(self.instants[rows], self.offsets[rows])


@dataclass(frozen=True)
class Timing:
    """Which columns make the time. Without any, the rows are steps in their order."""

    columns: Sequence[str]
    roles: Sequence[str]  # of each: date, clock, one of PARTS, or the form of a lone number
    date_order: str | None = None

    @property
    def is_calendar(self) -> bool:
        return bool(self.columns) and self.roles[0] != "number"

    @classmethod
    def of(cls, sheet: Sheet, columns: Sequence[str]) -> "Timing":
        """Tell each column's role from its values, else from its name, else from its place."""
        roles = [_role(sheet, name) for name in columns]
        if len(columns) == 1 and roles[0] != "date":
            return cls(columns, ["elapsed" if roles[0] == "clock" else _form(sheet, columns[0])])
        days = [role for role in roles if role in _DAYS]
        spare = ["year", "month", "day"] * (not days) + list(SECONDS)
        spare = [role for role in spare if role not in roles]
        roles = [role or (spare.pop(0) if spare else "") for role in roles]
        is_dated = len(days) == 1 and set(roles) <= {*_DAYS, "clock", *SECONDS}
        is_composed = "year" in roles and not days and all(roles)
        if columns and (len(set(roles)) < len(roles) or not (is_dated or is_composed)):
            raise DataError(
                f"{sheet.table.source}: the columns {listing(columns)} do not make one time; give "
                "a date with its time of day, or a year with its month, day, hour and so on"
            )
        order = sheet.dates(columns[roles.index("date")], None).order if "date" in days else None
        return cls(columns, roles, order)

    def read(self, sheet: Sheet, names: Sequence[str], series: HostArray) -> Stamps:
        """`names` are the sheet's own spellings of the columns."""
        by_role = dict(zip(self.roles, names, strict=True))
        stamps = Stamps(np.zeros(len(sheet)), np.full(len(sheet), np.nan))
        if name := by_role.get("date"):
            dates = sheet.dates(name, self.date_order)
            stamps = Stamps(dates.seconds, _offsets(sheet, name, dates))
        elif "year" in by_role:
            stamps = replace(stamps, instants=_composed(sheet, by_role))
        elif name := by_role.get("yyyymmdd"):
            stamps = replace(stamps, instants=_from_number(sheet, name, "yyyymmdd"))
        elif not names:
            return replace(stamps, instants=1.0 + ranks_within(series))
        elif self.roles[0] != "elapsed":
            return replace(stamps, instants=_from_number(sheet, names[0], self.roles[0]))
        instants = stamps.instants
        if name := by_role.get("clock") or by_role.get("elapsed"):
            instants = instants + kinds.as_durations(sheet.columns, name, sheet.texts(name)).seconds
        for role in SECONDS.keys() & by_role.keys():
            instants = instants + SECONDS[role] * _part(sheet, by_role[role], role)
        return replace(stamps, instants=instants)


def time_columns(sheet: Sheet, candidates: Sequence[str]) -> list[str]:
    """Choose among the columns: a date, else a year with its parts, else a count named as one."""
    typed = {name: sheet.typed(name) for name in candidates if not sheet.unit(name, False)}
    by_role = {role: name for name in reversed(typed) if (role := _role(sheet, name))}
    finer = ["clock"] if "clock" in by_role else list(SECONDS)
    dates = {name: each.seconds for name, each in typed.items() if isinstance(each, kinds.Dates)}
    dates = dates or {name: sheet.numbers(name) for name in typed if _is_numbered_date(sheet, name)}
    if dates:
        name = max(dates, key=lambda name: len(np.unique(dates[name])))
        role = _role(sheet, name)
        is_day = role == "yyyymmdd" or (role == "date" and not (dates[name] % DAY > 0).any())
        return [name, *(by_role[role] for role in finer if is_day and role in by_role)]
    if "year" in by_role:
        coarse = [role for role in ("month", "week", "quarter") if role in by_role][:1]
        is_weekday = coarse in (["week"], ["quarter"])
        roles = ["year", *coarse, *([] if is_weekday else ["day", *finer])]
        return [by_role[role] for role in roles if role in by_role]
    for name, column in typed.items():
        if not isinstance(column, Texts) and _word(name) in _COUNTING_WORDS | PARTS.keys():
            values = column.seconds if isinstance(column, kinds.Durations) else column
            if _word(name) in _COUNTING_WORDS or (np.diff(np.asarray(values)) > 0).all():
                return [name]
    return []


def ranks_within(series: HostArray) -> HostArray:
    """Count each row's predecessors in its series."""
    order, ranks = np.argsort(series, kind="stable"), np.empty(len(series), np.int64)
    ranks[order] = np.arange(len(series)) - np.searchsorted(series[order], series[order])
    return ranks


def _word(name: str) -> str:
    words = kinds.name_words(name)
    return words[0] if len(words) == 1 else ""


def _role(sheet: Sheet, name: str) -> str:
    column = sheet.typed(name)
    if isinstance(column, kinds.Dates | kinds.Durations):
        return "date" if isinstance(column, kinds.Dates) else "clock"
    if isinstance(column, Texts):  # of which a few are not taken for times elsewhere
        first = column.levels[:1].to_pylist()
        if np.isfinite(parse_durations(first, "h:m")).any() and ":" in first[0]:
            return "clock"
        if np.isfinite(parse_dates(first, "dmy")).any():
            return "date"
        is_month = first and first[0][:3].lower() in _MONTHS and _word(name) == "month"
        if not (is_month or notation.has_codes(column.levels) or _word(name) == "quarter"):
            return ""
    if _is_numbered_date(sheet, name) and _form(sheet, name) == "yyyymmdd":
        return "yyyymmdd"
    return _SPELLINGS.get(_word(name), "")


def _is_numbered_date(sheet: Sheet, name: str) -> bool:
    is_named = (_COUNTING_WORDS | {"day", "month"}).intersection(kinds.name_words(name))
    is_numeric = isinstance(sheet.typed(name), np.ndarray)
    return bool(is_named and is_numeric and _form(sheet, name) != "number")


def _form(sheet: Sheet, name: str) -> str:
    """Say how a lone column of numbers tells the time."""
    if isinstance(column := sheet.typed(name), Texts) and not notation.has_codes(column.levels):
        sheet.dates(name, None)  # which names the first text that is no date
    values = sheet.numbers(name)
    values = values[~np.isnan(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    for form, factor in (("unix", 1), ("unix ms", 1000)):
        if UNIX_TIMES[0] * factor <= low and high < UNIX_TIMES[1] * factor:
            return form
    if "date" in kinds.name_words(name) and SERIAL_DAYS[0] <= low and high < SERIAL_DAYS[1]:
        return "serial"
    for form, months in (("yyyymm", values), ("yyyymmdd", values // 100)):
        is_month = (months >= 180_000) & (months < 220_000) & ((months - 1) % 100 < 12)
        if len(values) and is_month.all() and not (values % 1).any():
            return form
    return "number"


def _from_number(sheet: Sheet, name: str, form: str) -> HostArray:
    values = sheet.numbers(name)
    if form == "serial":
        return np.asarray((values - SERIAL_EPOCH) * DAY).round()
    if not form.startswith("yyyymm"):
        return values / (1000 if form == "unix ms" else 1)
    months, days = divmod(values, 100) if form == "yyyymmdd" else (values, np.ones(len(values)))
    return _dated(sheet, months // 100, months % 100, days)


def _composed(sheet: Sheet, by_role: dict[str, str]) -> HostArray:
    part = {role: _part(sheet, name, role) for role, name in by_role.items() if role in PARTS}
    ones = np.ones(len(sheet))
    month, day = part.get("month", 3 * part.get("quarter", ones) - 2), part.get("day", ones)
    if "month" in part:
        return _dated(sheet, part["year"], month, day)
    start = _dated(sheet, part["year"], month, ones)
    if "week" in part:  # as in ISO 8601, the first is the one with 4 January, from its Monday
        fourth = start // DAY + 3
        start = (fourth - (fourth + 3) % 7 + 7 * (part["week"] - 1)) * DAY
    return np.asarray(start + (day - 1) * DAY)


def _dated(sheet: Sheet, year: HostArray, month: HostArray, day: HostArray) -> HostArray:
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64)
    start, end = ((months + n).astype("M8[M]").astype("M8[D]").astype(np.int64) for n in (0, 1))
    if (is_wrong := ((day < 1) | (day > end - start)) & ~np.isnan(year + month)).any():
        row = int(is_wrong.argmax())
        raise sheet.columns.error(row, f"{year[row]:g}-{month[row]:02g} has no day {day[row]:g}")
    return np.where(np.isnan(year + month), np.nan, (start + day - 1) * DAY)


def _part(sheet: Sheet, name: str, role: str) -> HostArray:
    """Read a part as a number, also from a month's name or from Q1."""
    if isinstance(sheet.columns.peek(name), Texts) and role in ("month", "quarter"):
        texts = sheet.texts(name)
        words = [text.lower().removeprefix("q") for text in texts.levels.to_pylist()]
        numbers = [int(word) if word.isdecimal() else _MONTHS.get(word[:3], 0) for word in words]
        values = texts.spread(np.array(numbers, np.float64), np.nan)
    else:
        texts, values = None, sheet.numbers(name)
    low, high = PARTS[role]
    if (is_wrong := (values < low) | (values > high)).any():
        row = int(is_wrong.argmax())
        found = quoted(texts.text_at(row)) if texts else f"{values[row]:g}"
        raise sheet.columns.error(row, f"{found}, in the column {name!r}, is no {role}")
    return values


def _offsets(sheet: Sheet, name: str, dates: kinds.Dates) -> HostArray:
    table = sheet.table
    kind = None if table.is_text else next(table.batches()).columns[table.names.index(name)].type
    if zone := getattr(kind, "tz", None):
        whole = np.nan_to_num(dates.seconds).astype(np.int64)
        wall = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone))).cast(pa.int64())
        return np.asarray(wall.to_numpy() - whole, np.float64)
    found = pc.extract_regex(dates.texts.levels, _OFFSET)
    by_level = np.full(len(found), np.nan)
    by_level[found.is_valid().to_numpy(zero_copy_only=False)] = [
        int(f"{each['sign']}1") * (3600 * int(each["hours"] or 0) + 60 * int(each["minutes"] or 0))
        for each in found.drop_null().to_pylist()
    ]
    return dates.texts.spread(by_level, np.nan)
