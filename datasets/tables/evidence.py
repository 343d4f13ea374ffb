"""Signs in a column's values: codes that stand for a gap, order, and a bearing on the target."""

import re

import numpy as np

from april_bp.backends.memory import HostArray

from .profiles import sample

MAX_CODES = 3  # at one end of a column, such as 997, 998 and 999
MIN_CODE_ROWS, MIN_CODE_SHARE = 3, 0.01
MIN_MEASURED = 10  # distinct values, beside which any number may be a code
ORDERED_SHARE = 0.9  # of the steps; several series may follow each other
MIN_RELATED_ROWS = 40
_NINES = re.compile(r"-9|-?9+[6-9](?:\.9+|0+)?")


def missing_codes(values: HostArray) -> list[float]:
    """Return numbers such as -9999: repeated, at an end of the column, and apart from the rest."""
    ordered = np.sort(sample(values))
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    if len(ordered) < MIN_MEASURED or (ordered[0] < ordered[1] and ordered[-2] < ordered[-1]):
        return []
    distinct, counts = np.unique(ordered, return_counts=True)
    return _codes_at_start(distinct, counts) + _codes_at_start(distinct[::-1], counts[::-1])


def _codes_at_start(distinct: HostArray, counts: HostArray) -> list[float]:
    for count in range(1, min(MAX_CODES, len(distinct) - 2) + 1):
        codes, rest = distinct[:count].tolist(), distinct[count:]
        if not codes[-1] or counts[count - 1] < 2:
            break
        near = float(rest[0])
        # The other end may hold codes too, so the span leaves it out.
        far = float(rest[-1 - min(MAX_CODES, len(rest) // MIN_MEASURED)])
        gap, span, rows = abs(near - codes[-1]), abs(far - near), counts[:count].sum()
        is_common = rows >= max(MIN_CODE_ROWS, MIN_CODE_SHARE * counts.sum())
        is_measured = is_common and len(rest) >= MIN_MEASURED
        is_heap = rows > 3 * counts[count : count + 3].max()
        if all(_NINES.fullmatch(f"{code:.7g}") for code in codes):
            is_apart = gap > span or (is_measured and gap > span / (20 if is_heap else 5))
        elif codes[-1] < 0 <= near and count == 1:  # the only negative number
            is_apart = is_common and (gap > span or (is_measured and (is_heap or gap > span / 5)))
        else:
            is_apart = is_measured and gap > 2 * abs(float(rest[-1]) - near)
        if is_apart:
            return list(codes)
    return []


def is_ordered(values: HostArray) -> bool:
    """Whether a column rises from row to row, or falls."""
    present = values[~np.isnan(values)]
    rises, falls = (present[1:] > present[:-1]).sum(), (present[1:] < present[:-1]).sum()
    return bool(max(rises, falls) >= ORDERED_SHARE * (rises + falls) > 0)


def has_alike_neighbours(answers: HostArray) -> bool:
    """Whether answers in this order resemble those beside them, well beyond chance.

    `answers` is (rows,) class numbers or (rows, columns) values, of which the first counts.
    """
    if (rows := len(answers)) < MIN_RELATED_ROWS:
        return False
    series = answers[:, 0] if answers.ndim == 2 else answers == np.bincount(answers).argmax()
    centered = series - series.mean(dtype=np.float64)
    total = centered @ centered
    blocks = np.array_split(centered, 10)
    next_door = centered[1:] @ centered[:-1]
    between_blocks = sum(block.sum() ** 2 / len(block) for block in blocks)
    return bool(
        next_door > total * max(0.2, 4 / np.sqrt(rows))
        or between_blocks > total * max(0.1, 30 / rows)
    )
