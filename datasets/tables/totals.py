"""Tells a spreadsheet's last row of totals from a record."""

from collections.abc import Iterable, Sequence

import numpy as np

from april_bp.backends.memory import HostArray

TOTAL_WORDS = {"total", "totals", "grand total", "sum"}
MEAN_WORDS = {"average", "mean", "avg"}
MIN_SUMMED_ROWS = 5  # of totals that no word announces; fewer rows can add up by chance
ROUNDING = 1e-3  # a file holds the cells as they were shown


def is_total_word(text: str) -> bool:
    return _word(text) in TOTAL_WORDS


def ends_in_totals(last: Sequence[str], numbers: Iterable[HostArray]) -> bool:
    """`last` is the last row's cells, and `numbers` the table's columns of numbers.

    After a word such as Total, one right sum is proof. Without it, the row must have an empty cell
    and two numbers or more, each of which is its column's sum. Average is also a common level, so
    after it every number must be its column's mean.
    """
    filled = [cell for cell in last if cell.strip()]
    columns = [column for column in numbers if np.isfinite(column[-1])]
    if any(map(is_total_word, filled)):
        is_bare = len(filled) == 1 and len(last) > 2  # its formulas have no saved values
        return is_bare or any(map(_ends_in_sum, columns))
    if columns and MEAN_WORDS.intersection(map(_word, filled)) and all(map(_ends_in_mean, columns)):
        return True
    has_enough = len(columns) > 1 and len(columns[0]) > MIN_SUMMED_ROWS
    return has_enough and len(filled) < len(last) and all(map(_ends_in_sum, columns))


def _word(text: str) -> str:
    return text.strip().casefold().rstrip(":")


def _ends_in_mean(column: HostArray) -> bool:
    return _ends_in_sum(column, max(1, int(np.isfinite(column[:-1]).sum())))


def _ends_in_sum(column: HostArray, divisor: int = 1) -> bool:
    above, last = column[:-1], column[-1]
    with np.errstate(all="ignore"):
        is_sum = abs(np.nansum(above) / divisor - last) < ROUNDING * abs(last)
    return bool(is_sum and last not in above)
