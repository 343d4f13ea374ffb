"""Dates and times as people write them, turned into seconds since 1970."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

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


def parse_dates(texts: Sequence[str], order: str) -> HostArray:
    """Return float64 seconds, with NaN for what is no date. A time without a zone counts as UTC.

    `order`, "dmy" or "mdy", is for dates that neither start with the year nor name the month.
    """
    return np.array([_seconds(text, order) for text in texts], np.float64)


def _seconds(text: str, order: str) -> float:
    try:
        moment = datetime.fromisoformat(text) if _ISO.match(text) else None
    except ValueError:
        moment = None
    try:
        moment = moment or _written(text.lower(), order)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return np.nan


def _written(text: str, order: str) -> datetime:
    found = _WRITTEN.fullmatch(text)
    if not found:
        raise ValueError(text)
    first, mark, second, third, hour, minute, seconds, half = found.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first in _MONTHS or (order == "mdy" and mark != "." and second not in _MONTHS):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if len(year) not in (2, 4):
        raise ValueError(text)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    whole, micro = divmod(round(float(seconds or 0) * 10**6), 10**6)
    date = century + int(year), int(_MONTHS.get(month, month)), int(day)
    return datetime(*date, hours, int(minute or 0), whole, micro)
