"""Reads a table for training: what its columns are for, and its parts in the order of time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets.readers.table import Table, counted, listing, numbered
from april_bp.datasets.recipes import FIRST_RECIPE
from april_bp.datasets.splitting import DEFAULT_SHARE
from april_bp.datasets.tables import evidence, kinds
from april_bp.datasets.tables.columns import Texts, Wish
from april_bp.datasets.tables.encoding import TARGET_WORDS
from april_bp.datasets.tables.features import Category, Number
from april_bp.tasks.forecast.options import ForecastOptions
from april_bp.tasks.forecast.records import Input, Records, Schema, placed_rows, read_series
from april_bp.tasks.forecast.sheet import Sheet, open_series
from april_bp.tasks.forecast.times import Stamps, Timing, time_columns

ROLES = ("target", "time", "series", "known", "numeric", "categorical", "ignore")
MIN_WINDOWS = 8  # to train on
# A part that is held out by default takes so many horizons or steps, but at most this share.
HELD_HORIZONS, HELD_STEPS, HELD_SHARE = 4, 60, 0.15
MAX_CROSSED = 8  # so many targets are also past inputs of each other
REPEATED_SHARE = 0.3  # of the rows, beyond which repeated times are no accident
STRAY_SHARE = 0.01  # so few repeats say nothing
MAX_KEYS = 8  # columns, which are tried for telling them apart
_KINDS = {"numeric", "categorical"}  # which go with another role
_WISHES: dict[str, Wish] = {"series": "text", "categorical": "text", "numeric": "number"}


class Parts(NamedTuple):
    schema: Schema
    train: Records
    validation: Records | None
    test: Records | None
    tables: list[Records]  # all rows of each file
    verdicts: dict[str, str]  # what each column was taken for
    warnings: list[str]


def read_parts(data: Any, options: ForecastOptions) -> Parts:
    table = open_series(data, options, [name for role in ROLES for name in getattr(options, role)])
    named = _named(table, options)
    wishes: dict[str, Wish] = {name: "any" for name in table.names if name not in named["ignore"]}
    wishes |= {name: wish for role, wish in _WISHES.items() for name in named[role]}
    wishes |= dict.fromkeys(named["target"], "number")
    sheet = Sheet(table, wishes, options, options.missing)
    free = [name for name in wishes if not any(name in named[role] for role in ROLES[:4])]
    series, names = read_series(sheet, named["series"])
    timing = Timing.of(sheet, named["time"] or time_columns(sheet, free, series))
    free = [name for name in free if name not in timing.columns]
    targets = named["target"] or [_usual_target(sheet, free)]
    free = [name for name in free if name not in targets]
    stamps = timing.read(sheet, timing.columns, series)
    _refuse_mixed_series(sheet, stamps, series, free)

    units = [sheet.unit(name, is_numeric=True) for name in targets]
    values = np.column_stack([sheet.numbers(*pair) for pair in zip(targets, units, strict=True)])
    is_placed = placed_rows(sheet, stamps, series, bool(named["series"]))
    is_answered = is_placed & ~np.isnan(values).all(axis=1)
    cuts = _cuts(table, stamps.instants[is_answered], series[is_answered], options)
    rows = np.flatnonzero(is_placed & (stamps.instants < cuts[0]))
    for name, column in zip(targets, values[rows].T, strict=True):
        if np.isnan(column).all():
            raise DataError(f"{table.source}: the target {name!r} is empty in the training rows")
        if np.nanmax(np.abs(column)) > 1e100:
            raise DataError(f"{table.source}: the target {name!r} is too large, beyond 1e100")

    verdicts = dict.fromkeys(named["ignore"], "left out, as asked")
    verdicts |= dict.fromkeys(timing.columns, "time") | dict.fromkeys(named["series"], "series")
    verdicts |= dict.fromkeys(targets, "target")
    past, known = (
        _fit_inputs(sheet, columns, rows, named, verdicts, role)
        for role, columns in (("past", free), ("known", named["known"]))
    )
    if 1 < len(targets) <= MAX_CROSSED:
        past += [Number.fit(n, values[rows, at], units[at]) for at, n in enumerate(targets)]
    schema = Schema(timing, named["series"], targets, units, past, known, options.missing)
    records = schema.records(sheet, stamps, series, names)
    part = np.searchsorted(cuts, records.stamps.instants, side="right")
    train, validation, test = (records[part == n] if n in part else None for n in range(3))
    assert train is not None
    tables = [records]
    if options.validation is not None:
        tables.append(validation := schema.read(options.validation, options, "validation"))
    if options.test is not None:
        tables.append(test := schema.read(options.test, options, "test"))
    warnings = [
        f"{table.source}: {code:g} recurs in {name!r}, far from the other values, and is taken as "
        f"it stands; if it marks a missing value, pass --missing {code:g}"
        for name, column in zip(targets, values.T, strict=True)
        for code in evidence.missing_codes(column)
        if code < 0 or "999" in f"{code:g}"
    ]
    return Parts(schema, train, validation, test, tables, verdicts, warnings)


def _named(table: Table, options: ForecastOptions) -> dict[str, list[str]]:
    """Map each role to the columns that the user gave it."""
    named = {role: list(dict.fromkeys(map(table.find, getattr(options, role)))) for role in ROLES}
    named["target"] = named["target"] or table.targets
    for at, role in enumerate(ROLES):
        for other in ROLES[:at]:
            is_allowed = role in _KINDS and other not in _KINDS
            is_allowed &= (other, role) != ("target", "categorical")
            if not is_allowed and (both := set(named[role]) & set(named[other])):
                raise SettingError(f"the column {min(both)!r} is given as both {other} and {role}")
    return named


def _usual_target(sheet: Sheet, free: Sequence[str]) -> str:
    table = sheet.table
    worded = [name for word in TARGET_WORDS if (name := table.match(word)) in free]
    numeric = [name for name in free if isinstance(sheet.typed(name), np.ndarray)]
    measured = [name for name in numeric if not _is_identifier(sheet, name, np.arange(len(sheet)))]
    if not (name := next(iter(worded + measured[-1:] + numeric[-1:]), None)):
        raise DataError(f"{table.source} has no column of numbers to forecast beside the time")
    if len(free) > 1:
        table.note(f"took {name!r} for the target; name another column with --target")
    return name


def _refuse_mixed_series(
    sheet: Sheet, stamps: Stamps, series: HostArray, free: Sequence[str]
) -> None:
    """Times that mostly repeat, and that other columns tell apart, belong to several series.

    Fewer repeats get a warning, if columns of text tell them apart: one series may be short.
    """
    times = _codes(_codes(stamps.instants) * (series.max() + 2) + series)
    repeats = len(times) - (distinct := times.max() + 1)
    is_certain = repeats >= REPEATED_SHARE * len(times)
    if not is_certain and repeats < max(MIN_WINDOWS, STRAY_SHARE * len(times)):
        return
    columns = {name: sheet.columns.peek(name) for name in free}
    columns = {
        name: each for name, each in columns.items() if is_certain or isinstance(each, Texts)
    }
    keys = {
        n: _codes(each.codes if isinstance(each, Texts) else each) for n, each in columns.items()
    }
    names = [name for name in keys if keys[name].max() < len(times) / MIN_WINDOWS]
    names.sort(key=lambda name: (not isinstance(columns[name], Texts), keys[name].max()))
    found: list[str] = []
    for name in names[:MAX_KEYS]:
        parted = _codes(times * len(times) + keys[name])
        if parted.max() > times.max():
            times, found = parted, [*found, name]
        if len(times) - times.max() - 1 < STRAY_SHARE * (len(times) if is_certain else repeats):
            text = (
                f"{len(times):,} rows at {distinct:,} times, told apart by {listing(found)}; pass "
                "what names a series to --series, or all columns of the time to --time"
            )
            if is_certain:
                raise DataError(f"{sheet.table.source} has {text}")
            sheet.table.note(text, is_surprise=True)
            return


def _codes(values: HostArray) -> HostArray:
    return np.asarray(np.unique(values, return_inverse=True)[1])


def _cuts(table: Table, times: HostArray, series: HostArray, options: ForecastOptions) -> HostArray:
    """Return the first times of the validation and the test part, which all series share."""
    assert options.horizon
    count, horizon = max(1, len(np.unique(series))), options.horizon
    steps, least = len(times) / count, horizon + (options.window or 2) + MIN_WINDOWS // count
    if (longest := np.bincount(series, minlength=1).max()) < least:
        window = f" and a window of {options.window}" if options.window else ""
        raise DataError(
            f"{table.source} is too short: {'the longest series' if count > 1 else 'it'} has "
            f"{counted(longest, 'row')} with a target, and a horizon of {horizon}{window} takes "
            f"at least {least}"
        )
    usual = min(max(HELD_HORIZONS * horizon, HELD_STEPS / count), HELD_SHARE * steps)
    tenths = 1 if options.test is None else 2  # the test part's goes to validation
    usual, held = np.ceil(max(usual, tenths * DEFAULT_SHARE * steps, horizon)), []
    for name in ("validation", "test"):
        share = getattr(options, f"{name}_share")
        if getattr(options, name) is not None or options.validation is not None:
            held.append(0.0)
        elif share is not None:
            held.append(share * steps)
        elif steps - sum(held) - usual >= least + horizon / 2:
            held.append(usual)
        else:
            held.append(0.0)
            table.note(f"too few rows to hold out a {name} part")
    firsts = len(times) - np.round(np.array([sum(held), held[1]]) * count).astype(int)
    ordered = np.append(np.sort(times), np.inf)
    if firsts[0] < 1 or ordered[firsts[0]] == ordered[0]:
        raise DataError(f"{table.source} has too few different times to leave any to train on")
    return np.asarray(ordered[firsts])


def _fit_inputs(
    sheet: Sheet,
    names: Sequence[str],
    rows: HostArray,
    named: dict[str, list[str]],
    verdicts: dict[str, str],
    role: str,
) -> list[Input]:
    inputs: list[Input] = []
    for name in names:
        is_free = role == "past" and not any(name in named[kind] for kind in _KINDS)
        found = _fit_input(sheet, name, rows, named, is_free)
        if isinstance(found, str) and role == "known":
            raise DataError(f"{sheet.table.source}: {name!r} cannot be a known column: {found}")
        if isinstance(found, str):
            verdicts[name] = f"left out: {found}"
            continue
        inputs.append(found)
        kind = "number" if isinstance(found, Number) else f"category: {listing(found.levels)}"
        verdicts[name] = f"{role} input, {kind}"
    return inputs


def _fit_input(
    sheet: Sheet, name: str, rows: HostArray, named: dict[str, list[str]], is_free: bool
) -> Input | str:
    """Return the column's feature, or the reason why it has none."""
    column: kinds.Typed
    unit = "" if name in named["categorical"] else sheet.unit(name, name in named["numeric"])
    if name in named["categorical"]:
        column = sheet.texts(name)
    elif unit or name in named["numeric"]:
        column = sheet.numbers(name, unit)
    else:
        column = sheet.typed(name)
    if isinstance(column, kinds.Dates | kinds.Durations):
        return "it holds other times"
    is_text = isinstance(column, Texts)
    own = column.codes[rows] if isinstance(column, Texts) else column[rows]
    if not len(present := own[own >= 0 if is_text else ~np.isnan(own)]):
        return "it is empty in the training rows"
    is_constant = not np.ptp(present) and (not is_text or len(present) == len(own))
    if is_constant and name not in named["known"]:
        return "it is constant in the training rows"
    if is_free and not unit and _is_identifier(sheet, name, rows):
        return f"it looks like an identifier (--{'categorical' if is_text else 'numeric'} keeps it)"
    if isinstance(column, Texts):
        is_kept = name in named["categorical"]
        texts = column if is_kept else kinds.with_one_spelling(sheet.columns, name, column)
        return Category.fit(name, texts, rows)
    return Number.fit(name, present, unit)


def _is_identifier(sheet: Sheet, name: str, rows: HostArray) -> bool:
    called = "index" if sheet.table.has_names and name == numbered(0) else name
    column = sheet.typed(name)
    assert isinstance(column, Texts | np.ndarray)
    values = column if isinstance(column, Texts) else column[rows]
    return kinds.is_identifier(called, values, rows, rows, FIRST_RECIPE)
