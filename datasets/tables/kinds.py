"""Decides what a column is: numbers, dates, categories, or an identifier that teaches nothing."""

import re
from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray

from ..readers.options import DATE_ORDERS
from ..readers.table import counted, quoted
from . import notation
from .columns import Column, Columns, Texts
from .dates import parse_dates
from .features import FEW_LEVELS, level_key
from .totals import is_total_word

STRAY_SHARE = 0.05  # so little text among numbers is a mistake, and not a kind of category
MANY_NUMBERS, FEW_TEXTS = 20, 3  # distinct ones; the same holds for so few texts among so many
DISTINCT_SHARE = 0.95  # of an identifier's values
MIN_IDENTIFIED_ROWS = 8
MAX_ROW_NUMBER = 10**8  # Unix times are larger
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "key", "no", "nr", "index", "idx", "row", "unnamed"}
_TIME_WORDS = {"year", "month", "week", "day", "date", "time", "timestamp", "hour", "age", "t"}
_MEASURE = re.compile(r"[-+\u2212]?[\d.,]*\d\s?((?:[^\W\d]|°)(?:[^\W\d]|[/.]){0,11}[23]?)")


class Dates(NamedTuple):
    seconds: HostArray
    order: str | None  # None where the dates read the same in both


def typed(columns: Columns, name: str, column: Column, advice: str) -> HostArray | Dates | Texts:
    """Return a column as what it is. A few texts among numbers or dates are an error."""
    if not isinstance(column, Texts):
        return columns.numbers(name, column)
    if not column.origin.startswith(("boolean", "category")):
        texts = column.cleaned(columns.missing_numbers)
        if len(texts.levels) and not notation.has_codes(texts.levels):
            is_number = ~np.isnan(columns.parse(name, texts))
            if _has_only_strays(texts, is_number):
                return columns.numbers(name, texts, advice)
            if _looks_like_dates(texts):
                return as_dates(columns, name, texts, columns.options.date_order, advice)
            if texts.counts()[is_number].sum() * 2 > len(columns):
                row = int(texts.spread(~is_number, False).argmax())
                columns.table.note(
                    f"the column {name!r} is not taken for numbers, because of texts such as "
                    f"{quoted(texts.text_at(row))} ({columns.place(row)})"
                )
    texts = column.cleaned(columns.missing_texts)
    refuse_totals(columns, name, texts)
    return texts


def shared_unit(columns: Columns, column: Column, is_numeric: bool) -> str:
    """Return the kg of a column of texts such as 12.5 kg, or "". A few such texts are levels."""
    if not isinstance(column, Texts) or column.origin.startswith("category"):
        return ""
    levels, unit = column.cleaned(columns.missing_numbers).levels, ""
    for level in levels if is_numeric or len(levels) > FEW_LEVELS else ():
        found = _MEASURE.fullmatch(level.as_py())
        if not found or unit not in ("", found[1]):
            return ""
        unit = found[1]
    return unit


def as_dates(
    columns: Columns, name: str, column: Texts, order: str | None, advice: str = ""
) -> Dates:
    """Read dates in the one order that fits them all; if both fit and differ, in `order`."""
    texts = column.cleaned(columns.missing_numbers)
    levels = texts.levels.to_pylist()
    orders = [columns.options.date_order] if columns.options.date_order else DATE_ORDERS
    readings = {each: parse_dates(levels, each) for each in orders}
    failures = {each: int(np.isnan(seconds).sum()) for each, seconds in readings.items()}
    best = min(failures, key=lambda each: (failures[each], each != order))
    if failures[best]:
        row = int(texts.spread(np.isnan(readings[best]), False).argmax())
        problem = f"{quoted(texts.text_at(row))} is not a date, but the column {name!r} holds dates"
        raise columns.error(row, problem + advice)
    differs = np.any([seconds != readings[best] for seconds in readings.values()], axis=0)
    if differs.any() and order is None and not any(failures.values()):
        row = int(texts.spread(differs, False).argmax())
        raise columns.error(
            row,
            f"the date {quoted(texts.text_at(row))}, in the column {name!r}, could start with its "
            "day or its month; say which with --date-order dmy or --date-order mdy",
        )
    return Dates(texts.spread(readings[best], np.nan), best if differs.any() else order)


def with_one_spelling(columns: Columns, name: str, texts: Texts) -> Texts:
    """Merge Paris, paris and PARIS into the commonest of them. Single letters keep their case."""
    levels = texts.levels.to_pylist()
    commonest: dict[str, int] = {}
    chosen = np.arange(len(levels))
    for at in np.argsort(-texts.counts(), kind="stable").tolist():
        if isinstance(key := level_key(levels[at]), str) and len(key) > 1:
            chosen[at] = commonest.setdefault(key, at)
    merged = np.flatnonzero(chosen != np.arange(len(levels)))
    if not len(merged):
        return texts
    columns.table.note(
        f"{name!r}: merged {counted(len(merged), 'other spelling')}, such as "
        f"{quoted(levels[merged[0]])} into {quoted(levels[chosen[merged[0]]])} "
        "(--categorical keeps them apart)"
    )
    return Texts(texts.levels.take(chosen), texts.codes, texts.origin).cleaned(())


def refuse_totals(columns: Columns, name: str, texts: Texts) -> None:
    """A spreadsheet's last row often sums the others, and would pass for a record."""
    last = len(columns) - 1
    if texts.codes[last] >= 0 and texts.counts()[texts.codes[last]] == 1:
        text = texts.text_at(last)
        if is_total_word(text):
            raise columns.error(
                last,
                f"{quoted(text)} looks like a row of totals; delete it, or pass the column "
                f"{name!r} to --categorical or --ignore",
            )


def is_identifier(name: str, column: HostArray | Texts, training_rows: HostArray) -> bool:
    """Text that hardly ever repeats; or distinct whole numbers, named as a key or counting rows."""
    if isinstance(column, Texts):
        counts = column.counts(training_rows)
        present = counts.sum()
        return bool(np.count_nonzero(counts) >= DISTINCT_SHARE * present >= MIN_IDENTIFIED_ROWS)
    if (column[:100] % 1 > 0).any():
        return False
    column = column[~np.isnan(column)]
    if len(column) < MIN_IDENTIFIED_ROWS:
        return False
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_named = bool(_IDENTIFIER_WORDS & set(words[-1:] + words[:1]) - {"no"}) or words[-1:] == [
        "no"
    ]
    counts_rows = column.max() < MAX_ROW_NUMBER and np.ptp(column) < 1.1 * len(column)
    if not (is_named or (counts_rows and not _TIME_WORDS & set(words))):
        return False
    return bool((column % 1 == 0).all()) and len(np.unique(column)) == len(column)


def _has_only_strays(texts: Texts, fits: HostArray) -> bool:
    counts = texts.counts()
    good, bad = counts[fits].sum(), counts[~fits].sum()
    has_few_texts = fits.sum() > MANY_NUMBERS and (~fits).sum() <= FEW_TEXTS
    return bool(good > bad and (bad <= max(2, STRAY_SHARE * (good + bad)) or has_few_texts))


def _looks_like_dates(texts: Texts) -> bool:
    sample = texts.levels[:200].to_pylist()
    failures = min(np.isnan(parse_dates(sample, order)).sum() for order in DATE_ORDERS)
    return bool(failures <= len(sample) // 5)
