"""Finds the columns that hold the time, and joins them into one stamp for each row."""

import calendar
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
from april_bp.tasks.forecast.numbered_dates import PAIRS, PERIODS, date_parts, period_parts
from april_bp.tasks.forecast.sheet import Sheet

# A part of a time, with its least and largest value.
PARTS = PAIRS | {
    "year": (1, 9999),
    "quarter": (1, 4),
    "week": (1, 53),
    "day": (1, 366),
    "yday": (1, 366),  # of the year
    "hhmm": (0, 2400),
}
MAX_COUNT = 1e100
STRAY_REPEATS = 0.1  # of the rows
SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_SPELLINGS = {name: name for name in PARTS} | {"yr": "year", "qtr": "quarter", "hr": "hour"}
_SPELLINGS |= {"mo": "month", "mnth": "month", "wk": "week", "dy": "day"}
_SPELLINGS |= {"doy": "yday", "dayofyear": "yday", "yearweek": "week", "yearquarter": "quarter"}
_DAY_WORDS = {"date", "datetime", "day", "week", "month"}
_COUNTING_WORDS = {"time", "timestamp", "date", "datetime", "t", "ts", "ds", "step", "period"}
_RECORD_WORDS = {"created", "updated", "modified", "loaded", "exported", "inserted", "ingested"}
_TIME_WORDS = _COUNTING_WORDS | PARTS.keys()
_ONE_NUMBER = re.compile(r"[1-9]\d*([.,]\d+)?(e\+?\d+)?")
_MONTHS = {name.lower()[:3]: number for number, name in enumerate(calendar.month_abbr) if name}
_ZONE = (  # an offset or a name that `parse_dates` knows, after a time of day
    r"(?P<before>^.*?:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?"
    r"(?P<zone>(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|Z|UTC|GMT|[ECMP][SD]T)(?P<after>$|[] ].*)"
)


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
    roles: Sequence[str]  # of each: date, clock or one of PARTS; or, for a lone one, number
    date_order: str | None = None

    @property
    def is_calendar(self) -> bool:
        return bool(self.columns) and self.roles[0] != "number"

    @classmethod
    def of(cls, sheet: Sheet, columns: Sequence[str]) -> "Timing":
        """Tell each column's role from its values, else from its name, else from its place."""
        roles = [_role(sheet, name) for name in columns]
        if len(columns) == 1 and roles[0] not in ("date", "clock"):
            column = sheet.typed(columns[0])
            is_text = isinstance(column, Texts) and not notation.has_codes(column.levels)
            roles = ["date" if is_text else "number"]  # reading names the text that is no date
        spare = ["year", "month", "day"] * ("date" not in roles) + list(SECONDS)
        spare = [role for role in spare if role not in roles]
        roles = [role or (spare.pop(0) if spare else "") for role in roles]
        is_dated = "date" in roles and set(roles) <= {"date", "clock", "hhmm", *SECONDS}
        is_composed = "year" in roles and "date" not in roles and all(roles)
        if len(columns) > 1 and (len(set(roles)) < len(roles) or not (is_dated or is_composed)):
            raise DataError(
                f"{sheet.table.source}: the columns {listing(columns)} do not make one time; give "
                "a date with its time of day, or a year with its month, day, hour and so on"
            )
        name = dict(zip(roles, columns, strict=True)).get("date")
        order = sheet.dates(name, None).order if name and not _numbered(sheet, name) else None
        return cls(columns, roles, order)

    def read(self, sheet: Sheet, names: Sequence[str], series: HostArray) -> Stamps:
        """`names` are the sheet's own spellings of the columns. Its dates may be spelled anyhow."""
        by_role, no_zone = dict(zip(self.roles, names, strict=True)), np.full(len(sheet), np.nan)
        if not self.is_calendar:
            counts = sheet.numbers(names[0]) if names else 1.0 + ranks_within(series)
            for row in np.flatnonzero(np.abs(counts) > MAX_COUNT)[:1]:
                raise sheet.columns.error(row, f"{counts[row]:g} is too large for a time")
            return Stamps(counts, no_zone)
        parts = {role: _part(sheet, name, role) for role, name in by_role.items() if role in PARTS}
        instants, offsets = _composed(sheet, parts), no_zone
        if name := by_role.get("clock"):
            instants += kinds.as_durations(sheet.columns, name, _clocks(sheet.texts(name))).seconds
        if (name := by_role.get("date")) and (numbered := _numbered(sheet, name)):
            instants += _composed(sheet, numbered)
        elif name:
            dates = sheet.dates(name, self.date_order)
            _refuse_split_century(sheet, name, dates)
            instants, offsets = instants + dates.seconds, _offsets(sheet, name, dates)
        return Stamps(instants, offsets)


def time_columns(sheet: Sheet, candidates: Sequence[str], series: HostArray) -> list[str]:
    """Choose among the columns: a date, else a year with its parts, else a count named as one.

    A time of day is a part only where days repeat. Elsewhere it is a measurement, as a sunrise is.
    """
    typed = {name: sheet.typed(name) for name in candidates if not sheet.unit(name, False)}
    by_role = {role: name for name in reversed(typed) if (role := _role(sheet, name))}
    finer = sorted(by_role.keys() & {"clock", "hhmm"})[:1] or list(SECONDS)
    dates = {name: each.seconds for name, each in typed.items() if isinstance(each, kinds.Dates)}
    dates = dates or {
        name: _composed(sheet, parts)
        for name in typed
        if (_COUNTING_WORDS | _DAY_WORDS).intersection(kinds.name_words(name)) or _period(name)
        if (parts := _numbered(sheet, name, _counts_days(name)))
    }
    if dates:
        name = max(dates, key=lambda name: (not _is_of_record(name), len(np.unique(dates[name]))))
        if len(dates) > 1:
            sheet.table.note(f"took {name!r} for the time; name another column with --time")
        is_coarse = not (dates[name] % DAY > 0).any() and _repeats(dates[name], series)
        return [name, *(by_role[role] for role in finer if is_coarse and role in by_role)]
    if "year" in by_role:
        return _year_and_parts(sheet, by_role, finer, series)
    for name, column in typed.items():
        if not isinstance(column, Texts) and _word(name) in _TIME_WORDS:
            values = column.seconds if isinstance(column, kinds.Durations) else column
            if _word(name) in _COUNTING_WORDS or _is_in_order(np.asarray(values), series):
                return [name]
    for name in [name for name in candidates if _word(name) in _TIME_WORDS][:1]:
        sheet.table.note(
            f"found no time in {name!r}, so the rows are taken as steps, with the oldest first; "
            "write its dates as 2024-01-31, name it with --time, or leave it out with --ignore",
            is_surprise=True,
        )
    return []


def ranks_within(series: HostArray) -> HostArray:
    """Count each row's predecessors in its series."""
    order, ranks = np.argsort(series, kind="stable"), np.empty(len(series), np.int64)
    ranks[order] = np.arange(len(series)) - np.searchsorted(series[order], series[order])
    return ranks


def _year_and_parts(
    sheet: Sheet, by_role: Mapping[str, str], finer: Sequence[str], series: HostArray
) -> list[str]:
    """Take the finest parts. A day beside a week or a quarter may be one of the week."""

    def repeats(roles: Sequence[str]) -> bool:
        parts = {role: _part(sheet, by_role[role], role) for role in ("year", *roles)}
        return _repeats(_composed(sheet, parts), series)

    choices = ("month", "day"), ("yday",), ("month",), ("week",), ("quarter",), ("day",)
    roles: Sequence[str] = next((each for each in choices if by_role.keys() >= set(each)), ())
    if roles == ("month",) and "week" in by_role and repeats(roles) and not repeats(["week"]):
        roles = ["week"]
    elif not PERIODS.keys() & roles and repeats(roles):
        roles = [*roles, *(role for role in finer if role in by_role)]
    return [by_role[role] for role in ("year", *roles)]


def _is_in_order(values: HostArray, series: HostArray) -> bool:
    """Whether they only rise within each series, or only fall. Hours of a day do neither."""
    order = np.argsort(series, kind="stable")
    changes = np.diff(values[order])[np.diff(series[order]) == 0]
    return bool((changes > 0).all() or (changes < 0).all())


def _repeats(times: HostArray, series: HostArray) -> bool:
    """Whether more than a few rows share their time with another of their series."""
    order = np.lexsort((times, series))
    is_repeat = (np.diff(times[order]) == 0) & (np.diff(series[order]) == 0)
    return bool(is_repeat.sum() > STRAY_REPEATS * len(times))


def _word(name: str) -> str:
    """Return a name's one word. Day of year counts as one."""
    words = kinds.name_words(name)
    return "".join(words) if len(words) == 1 or "".join(words) in _SPELLINGS else ""


def _period(name: str) -> str:
    roles = map(_SPELLINGS.get, kinds.name_words(name))
    return next((role for role in roles if role and role in PERIODS), "")


def _is_of_record(name: str) -> bool:
    """Whether it says when a row was stored, which may be in any order."""
    return bool(_RECORD_WORDS.intersection(kinds.name_words(name)))


def _counts_days(name: str) -> bool:
    """Only its name tells a spreadsheet's whole days from any other count."""
    return bool(_DAY_WORDS.intersection(kinds.name_words(name)))


def _role(sheet: Sheet, name: str) -> str:
    column, role = sheet.typed(name), _SPELLINGS.get(_word(name), "")
    if isinstance(column, kinds.Dates | kinds.Durations):
        return "date" if isinstance(column, kinds.Dates) else "clock"
    if isinstance(column, Texts):  # of which a few are not taken for times elsewhere
        first = _clocks(column).levels[:1].to_pylist()
        if np.isfinite(parse_durations(first, "h:m")).any() and ":" in first[0]:
            return "clock"
        if np.isfinite(parse_dates(first, "dmy")).any():
            return "date"
        is_month = first and first[0][:3].lower() in _MONTHS and role == "month"
        if is_month or role == "quarter":
            return role
        if not notation.has_codes(column.levels):
            return ""
    if _numbered(sheet, name, _counts_days(name)):
        return "date"
    if role == "hour" or _word(name) == "time":
        hours, minutes = divmod(sheet.numbers(name), 100)
        if (hours > 0).any() and not ((hours > 24) | (minutes > 59) | (minutes % 1 > 0)).any():
            return "hhmm"
    return role


def _clocks(texts: Texts) -> Texts:
    """Respell 18.00.00."""
    levels = pc.replace_substring_regex(texts.levels, r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    return Texts(levels, texts.codes)


def _numbered(sheet: Sheet, name: str, may_count_days: bool = True) -> dict[str, HostArray] | None:
    """Return the parts of dates that are written as numbers."""
    if isinstance(sheet.columns.peek(name), Texts):
        levels = sheet.texts(name).levels
        if not all(_ONE_NUMBER.fullmatch(level.as_py()) for level in levels):
            return None
    values = sheet.numbers(name)
    if (period := _period(name)) and (parts := period_parts(values, period)):
        return parts
    return date_parts(values, may_count_days)


def _composed(sheet: Sheet, parts: Mapping[str, HostArray]) -> HostArray:
    """Return (rows,) seconds: since 1970 where there is a year, and else since midnight."""
    hours, minutes = divmod(parts.get("hhmm", np.zeros(len(sheet))), 100)
    seconds = 3600 * hours + 60 * minutes + sum(n * parts.get(r, 0) for r, n in SECONDS.items())
    if "year" not in parts:
        return np.asarray(seconds)
    year, ones = parts["year"], np.ones(len(sheet))
    month, day = parts.get("month", 3 * parts.get("quarter", ones) - 2), parts.get("day", ones)
    if "yday" in parts:
        return np.asarray(_composed(sheet, {"year": year}) + (parts["yday"] - 1) * DAY + seconds)
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64)
    start, end = ((months + n).astype("M8[M]").astype("M8[D]").astype(np.int64) for n in (0, 1))
    if "month" in parts and (is_wrong := (day > end - start) & ~np.isnan(year + month)).any():
        row = int(is_wrong.argmax())
        raise sheet.columns.error(row, f"{year[row]:g}-{month[row]:02g} has no day {day[row]:g}")
    if "week" in parts and "month" not in parts:  # from the Monday before 4 January, as in ISO 8601
        start = start + 3 - (start + 6) % 7 + 7 * (parts["week"] - 1)
    return np.where(np.isnan(year + month), np.nan, (start + day - 1) * DAY + seconds)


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


def _refuse_split_century(sheet: Sheet, name: str, dates: kinds.Dates) -> None:
    """68 is read as 2068 and 69 as 1969, which would put a series' start after its end."""
    years = 1970 + dates.seconds[~np.isnan(dates.seconds)].astype("M8[s]").astype("M8[Y]").view(int)
    if len(years) and (years.min(), years.max()) == (1969, 2068):
        row = int(np.nanargmax(dates.seconds))
        problem = f"{quoted(dates.texts.text_at(row))}, in the column {name!r}, lacks its century"
        raise sheet.columns.error(row, f"{problem}; write the years with four digits")


def _offsets(sheet: Sheet, name: str, dates: kinds.Dates) -> HostArray:
    table = sheet.table
    kind = None if table.is_text else next(table.batches()).columns[table.names.index(name)].type
    if zone := getattr(kind, "tz", None):
        whole = np.nan_to_num(dates.seconds).astype(np.int64)
        wall = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone))).cast(pa.int64())
        return np.asarray(wall.to_numpy() - whole, np.float64)
    found = pc.extract_regex(dates.texts.levels, _ZONE)
    zones, by_level = pc.struct_field(found, "zone"), np.full(len(found), np.nan)
    # One date, read without its zone and with it, shows that zone's offset.
    for zone in zones.drop_null().unique():
        is_in_zone = pc.equal(zones, zone).fill_null(False).to_numpy(zero_copy_only=False)
        example = found[at := int(is_in_zone.argmax())].as_py()
        texts = [example["before"] + example["after"], dates.texts.levels[at].as_py()]
        wall, instant = parse_dates(texts, dates.order or "dmy")
        by_level[is_in_zone] = np.round(wall - instant)
    return dates.texts.spread(by_level, np.nan)
