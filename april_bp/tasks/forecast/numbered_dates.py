"""Dates that are written as one number: 20240131, Unix time, or a spreadsheet's count of days."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.tables.cycles import DAY

# The pairs of digits that may follow a year, each with its least and largest value.
PAIRS = {"month": (1, 12), "day": (1, 31), "hour": (0, 24), "minute": (0, 59), "second": (0, 60)}
YEARS = 1500, 2200
# 202405 may be a month, so only a column's name tells these. Each has its base and largest value.
PERIODS = {"week": (100, 53), "quarter": (10, 4)}
UNIX_TIMES = 1e8, 1e10  # seconds, from 1973 to 2286
SERIAL_DAYS, SERIAL_EPOCH = (20_000, 80_000), 25_569  # from 1954 on; and 1970's number


def date_parts(values: HostArray, may_count_days: bool) -> dict[str, HostArray] | None:
    """Return the year and what follows it, or only `second`s since 1970. None for other numbers."""
    if not len(present := values[~np.isnan(values)]):
        return None
    low, high = present.min(), present.max()
    if YEARS[0] <= low and high < YEARS[1]:  # 2024.01
        return _digits((100 * values).round(6), 1)
    for pairs in range(1, len(PAIRS) + 1):
        is_as_long = YEARS[0] <= low / 100**pairs and high / 100**pairs < YEARS[1]
        if is_as_long and (parts := _digits(values, pairs)):
            return parts
    for ticks in (1, 1e3, 1e6, 1e9):  # in a second
        if UNIX_TIMES[0] <= low / ticks and high / ticks < UNIX_TIMES[1]:
            return {"second": values / ticks}
    if (
        SERIAL_DAYS[0] <= low
        and high < SERIAL_DAYS[1]
        and (may_count_days or _has_minutes(present))
    ):
        return {"second": ((values - SERIAL_EPOCH) * DAY).round()}
    return None


def period_parts(values: HostArray, period: str) -> dict[str, HostArray] | None:
    """Return the year and the week of 202452, or the quarter of 20244. None for other numbers."""
    base, largest = PERIODS[period]
    years, numbers = divmod(values, base)
    is_right = (YEARS[0] <= years) & (years < YEARS[1]) & np.isin(numbers, range(1, largest + 1))
    is_all = is_right.any() and (is_right | np.isnan(values)).all()
    return {"year": years, period: numbers} if is_all else None


def _has_minutes(days: HostArray) -> bool:
    """Whether the fractions are whole minutes of a day, and no round decimals."""
    minutes, thousandths = (np.abs(n * days - (n * days).round()).max() for n in (1440, 1000))
    return bool(minutes < 0.01 < thousandths)


def _digits(values: HostArray, pairs: int) -> dict[str, HostArray] | None:
    parts = {}
    for name, (low, high) in reversed([*PAIRS.items()][:pairs]):
        values, part = divmod(values, 100)
        if ((part < low) | (part > high) | (part % 1 > 0)).any():
            return None
        parts[name] = part
    return {"year": values, **parts}
