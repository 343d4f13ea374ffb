"""Dates and times as people write them, turned into seconds since 1970."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile

import numpy as np
from dateutil import parser

from april_bp.backends.memory import HostArray

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3])
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_WRITTEN = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9}),?\2 ?(\d{1,4})"
    r"(?:,?[ t](\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(am|pm)?)?",
    re.ASCII,
)
# The rest is left to dateutil, which would find a date in nearly any number.
_YEAR = re.compile(r"(?<![\d.])(?:1[89]|2[01])\d\d(?!\d|\.\d+$)|\.\d{4} |^\d{8}T\d{4}")
_DAY_AND_MONTH = re.compile(r"(?<![\d:])(\d\d?)([-/.])(\d\d?)\2\d{4}")
_SHORT = re.compile(r"(\d\d)[-/.]\d\d[-/.](\d\d)(?!\d)")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- /](\d{4})")
_MONTH = re.compile(r"(1[5-9]\d\d|2[01]\d\d)[-/M](\d\d)")
_SHEET_MONTH = re.compile(r"([A-Za-z]{3})-(\d\d)")  # Jan-24; a spreadsheet writes a day as 24-Jan
_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d)")
_RESPELLINGS = (
    (re.compile(r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]"), r"\1-\2-\3 "),
    # Server logs and SAS
    (re.compile(r"^\[?(\d\d)/?([A-Za-z]{3})/?(\d{4}):([^]]*)]?$"), r"\1 \2 \3 \4"),
    (re.compile(r"^(\d{4}):(\d\d):(\d\d) "), r"\1-\2-\3 "),  # EXIF
    # An offset says it all: JavaScript, Java and Go add the zone's name. dateutil would take
    # GMT+2 as POSIX does, for two hours behind.
    (re.compile(r"([-+]\d\d:?\d\d)(?: \(.*\)|\[.*]| [A-Z]{3,4})$"), r"\1"),
    (re.compile(r"(?:GMT|UTC) ?(?=[-+]\d)"), ""),
)
# Those of RFC 2822. Other names are ambiguous, and count as UTC.
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_LONGEST = 96  # characters


def parse_dates(texts: Sequence[str], order: str, any_spelling: bool = True) -> HostArray:
    """Return float64 seconds, with NaN for what is no date. A time without a zone counts as UTC.

    `order`, "dmy" or "mdy", is for dates that neither start with the year nor name the month.
    Without `any_spelling`, only ISO 8601 and a day, month and year with a plain time are dates.
    """
    return np.array([_seconds(text, order, any_spelling) for text in texts], np.float64)


def may_start_with_years(texts: Sequence[str]) -> bool:
    """Whether dates such as 24-03-17 end in what varies as days do, and start with few numbers."""
    found = [*takewhile(bool, map(_SHORT.match, texts))]
    if len(found) < len(texts):
        return False
    firsts, lasts = ({int(each[at]) for each in found if each} for at in (1, 2))
    could_be_swapped = len(lasts) > 10 and min(lasts) >= 1 and max(lasts) <= 31
    return could_be_swapped and min(firsts) > 12 and 2 * len(firsts) < len(lasts)


def _seconds(text: str, order: str, any_spelling: bool) -> float:
    try:
        moment = datetime.fromisoformat(text) if _ISO.match(text) else None
    except ValueError:
        moment = None
    try:
        if not moment and (found := _WRITTEN.fullmatch(text.lower())):
            moment = _written(found, order)
        elif not moment and any_spelling and len(text) <= _LONGEST:
            moment = _spelled_otherwise(text, order)
        if not moment:
            return np.nan
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, ArithmeticError):
        return np.nan


def _spelled_otherwise(text: str, order: str) -> datetime | None:
    """Read RFC 2822, ctime, 1st of May 2024, 2024-05 and the like. It needs a year and a month."""
    if found := _QUARTER.fullmatch(text):
        return datetime(int(found[1] or found[4]), 3 * int(found[2] or found[3]) - 2, 1)
    if found := _MONTH.fullmatch(text):
        return datetime(int(found[1]), int(found[2]), 1)
    if found := _WEEK.fullmatch(text):
        return datetime.fromisocalendar(int(found[1]), int(found[2]), 1)
    if (found := _SHEET_MONTH.fullmatch(text)) and found[1].lower() in _MONTHS:
        return datetime.strptime(f"{_MONTHS[found[1].lower()]} {found[2]}", "%m %y")
    for spelling, plain in _RESPELLINGS:
        text = spelling.sub(plain, text)
    if not _YEAR.search(text):
        return None
    numbers = _DAY_AND_MONTH.search(text)
    day_first = bool(numbers and (order == "dmy" or numbers[2] == "."))

    read = partial(parser.parse, text, dayfirst=day_first, tzinfos=_offset)
    moment: datetime = read(default=datetime(1, 1, 1))
    has_month = moment.month > 1 or read(default=datetime(1, 3, 1)).month == 1
    is_swapped = numbers and moment.day != int(numbers[1 if day_first else 3])
    return moment if 1800 <= moment.year < 2200 and has_month and not is_swapped else None


def _offset(zone: str | None, seconds: int | None) -> int:
    return seconds or 3600 * _ZONES.get(zone or "", 0)


def _written(found: re.Match[str], order: str) -> datetime:
    first, mark, second, third, hour, minute, seconds, half = found.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first in _MONTHS or (order == "mdy" and mark != "." and second not in _MONTHS):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if len(year) not in (2, 4):
        raise ValueError(found[0])
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    whole, micro = divmod(round(float(seconds or 0) * 10**6), 10**6)
    date = century + int(year), int(_MONTHS.get(month, month)), int(day)
    return datetime(*date, hours, int(minute or 0), whole, micro)
