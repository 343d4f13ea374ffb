"""How a classifier's outputs become classes, and where between two classes to draw the line."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.datasets.tables.targets import Classes, Flags
from april_bp.nn.objective import decide, probabilities

Rule = Callable[[HostArray, HostArray, float, float], HostArray]


def _f1(hits: HostArray, alarms: HostArray, yes: float, no: float) -> HostArray:
    if yes > no:  # the rarer class is the one that is looked for
        hits, alarms, yes = no - alarms, yes - hits, no
    return np.asarray(2 * hits / (hits + alarms + yes))


# What a threshold maximises, from the right and the false yeses, and the rows of either class.
THRESHOLD_RULES: dict[str, Rule] = {
    "f1": _f1,
    "balanced": lambda hits, alarms, yes, no: hits / yes - alarms / no,
    "error": lambda hits, alarms, yes, no: hits - alarms,
}


def checked_threshold(given: str | float) -> str | float:
    """Return a rule's name, or a probability."""
    if isinstance(given, str) and given.lower() in THRESHOLD_RULES:
        return given.lower()
    with suppress(TypeError, ValueError):
        if 0 < float(given) < 1:
            return float(given)
    raise SettingError(
        f"threshold must be {', '.join(THRESHOLD_RULES)} or a probability between 0 and 1, "
        f"not {given!r}"
    )


def decisions(target: Classes | Flags, outputs: HostArray) -> HostArray:
    """Return (rows,) class numbers, or a (rows, targets) 0 or 1 for each of several flags."""
    if not target.thresholds:
        return decide(outputs, exclusive=isinstance(target, Classes))
    is_yes = yes_probabilities(target, outputs) > np.array(target.thresholds, np.float32)
    return np.asarray(is_yes[:, 0] if isinstance(target, Classes) else is_yes, np.int64)


def yes_probabilities(target: Classes | Flags, outputs: HostArray) -> HostArray:
    """Return (rows, 1) for the second of two classes, or (rows, targets)."""
    if isinstance(target, Flags):
        return probabilities(outputs, exclusive=False)
    return probabilities(outputs, exclusive=True)[:, 1:]


def best_threshold(
    rule: str, shares: HostArray, is_yes: HostArray, weights: HostArray | None
) -> float | None:
    """Cut midway between two of the (rows,) probabilities. None if the rows cannot tell where."""
    levels, level_of_row = np.unique(shares.astype(np.float32), return_inverse=True)
    weights = np.ones(len(shares)) if weights is None else weights
    yeses, nos = (np.bincount(level_of_row, weights * each) for each in (is_yes, ~is_yes))
    yes, no = yeses.sum(), nos.sum()
    if len(levels) < 2 or not (yes and no):
        return None
    scores = THRESHOLD_RULES[rule](yes - yeses.cumsum()[:-1], no - nos.cumsum()[:-1], yes, no)
    low, high = levels[scores.argmax() :][:2]
    return float(min((low + high) / 2, np.nextafter(high, low)))
