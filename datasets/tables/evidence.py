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
MAX_SERIES = 3  # targets or commonest classes, which stand for all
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
            is_typed = f"{codes[-1]:.4g}" == f"{codes[-1]:.7g}"  # a logarithm of 1/2 is not
            stands_out = is_measured and is_typed and (is_heap or gap > span / 5)
            is_apart = is_common and (gap > span or stands_out)
        else:
            is_apart = is_measured and gap > 2 * abs(float(rest[-1]) - near)
        if is_apart:
            return list(codes)
    return []


def is_ordered(values: HostArray) -> bool:
    """Whether a column rises from row to row, or falls."""
    rises, falls = _steps(values)
    return max(rises, falls) >= ORDERED_SHARE * (rises + falls) > 0


def falling_share(values: HostArray) -> float:
    """Of the steps at which an ordered column changes."""
    rises, falls = _steps(values)
    return falls / (rises + falls)


def _steps(values: HostArray) -> tuple[int, int]:
    present = values[~np.isnan(values)]
    return int((present[1:] > present[:-1]).sum()), int((present[1:] < present[:-1]).sum())


def has_alike_neighbours(answers: HostArray) -> bool:
    """Whether answers in this order resemble those beside them, well beyond chance."""
    if (rows := len(answers)) < MIN_RELATED_ROWS:
        return False
    series = _centered(answers)
    total = (series**2).sum(axis=0)
    next_door = (series[1:] * series[:-1]).sum(axis=0)
    between = sum(block.sum(axis=0) ** 2 / len(block) for block in np.array_split(series, 10))
    return bool(
        (next_door > total * max(0.2, 4 / np.sqrt(rows))).any()
        or (between > total * max(0.1, 30 / rows)).any()
    )


def explains(inputs: HostArray, answers: HostArray) -> bool:
    """Whether a linear fit to the (rows, k) inputs explains the answers, well beyond chance."""
    series, (rows, k) = _centered(answers), inputs.shape
    inputs = inputs - inputs.mean(axis=0, dtype=np.float64)
    fitted = inputs @ np.linalg.lstsq(inputs, series, rcond=1e-6)[0]
    # By chance, rows * R2 is chi-squared, with a mean of k and a variance of 2k.
    chance = (k + 4 * np.sqrt(2 * k)) / rows
    return bool(((fitted**2).sum(axis=0) > chance * (series**2).sum(axis=0)).any())


def _centered(answers: HostArray) -> HostArray:
    """Turn (rows,) class numbers or (rows, columns) values into a few columns with a mean of 0."""
    if answers.ndim == 1:
        answers = answers[:, None] == np.argsort(-np.bincount(answers), kind="stable")[:MAX_SERIES]
    series = answers[:, :MAX_SERIES].astype(np.float64)
    return np.asarray(series - series.mean(axis=0))
