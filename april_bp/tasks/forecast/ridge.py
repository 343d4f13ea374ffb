"""Ridge regression from a row's inputs to its horizon. The nets learn what it leaves.

Its weights shrink towards a classical forecast, the prior. A penalty for each group of inputs is
chosen on validation rows. All of that needs only the sums X'X and X'Y. Each further fit weighs a
row by 1 / (the last fit's error), which leads from the squared error towards the absolute.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.tasks.forecast.framing import Framing
from april_bp.tasks.forecast.smoothing import smoothers
from april_bp.tasks.forecast.windows import Sample

MAX_WORK = 2e10  # multiply-adds, for the sums of one part; further rows would change little
MIN_ROWS_PER_INPUT = 20
PENALTIES = tuple(10.0 ** np.arange(2, -6, -1))  # for each row; the first all but drops a group
USUAL_PENALTY = 0.01
PRIOR_ROWS = 100  # as a rule the prior weighs as much as so many rows
# The best classical forecasts are averaged, as judged at so many steps.
PRIORS, PRIOR_STEPS = 5, 100
FITS = 3
ERROR_ROWS = 2000  # so many tell the mean error
LEAST_ERROR = 0.2  # of the mean; it is added to each row's, so that no weight is very large
SEARCH_ORDER = ("window", "level", "clock", "known", "past", "window")
# Smaller shares of the validation error are luck: for a penalty, and for a target's own weights.
LEAST_GAIN, LEAST_OWN_GAIN = 0.005, 0.1
LUCK = 0.2  # the same for one horizon of validation rows; it shrinks with the root of their number
MAX_OWN = 32  # so many targets may have weights of their own
WIDEST = 20  # scales; farther values are outliers, which would decide the fit alone


class Pilot(NamedTuple):
    """An earlier fit, whose errors weigh the rows."""

    weights: HostArray
    floor: float = 0.0

    def errors(self, x: HostArray, y: HostArray, targets: HostArray) -> HostArray:
        """Return (rows, 1) root mean squares over the horizon, plus the floor."""
        squares = (y - ridge_outputs(self.weights, x, targets)) ** 2
        return np.asarray(np.sqrt(squares.mean(axis=1, keepdims=True)) + self.floor)


class Sums(NamedTuple):
    """Weighted means over the rows, where X ends in a column of ones."""

    xx: HostArray
    xy: HostArray
    yy: float
    rows: int

    @classmethod
    def of(cls, sample: Sample, pilot: Pilot | None) -> "Sums":
        width, horizon = sample.windows.framing.width + 1, sample.windows.framing.horizon
        xx, xy, yy, total = np.zeros((width, width)), np.zeros((width, horizon)), 0.0, 0.0
        for inputs, y, targets in _examples(sample):
            weights = 1 / pilot.errors(inputs, y, targets) if pilot else np.ones((len(y), 1))
            x = np.hstack([inputs, np.ones((len(y), 1))])
            size = np.maximum(np.abs(x).max(axis=1), np.abs(y).max(axis=1))[:, None]
            x, y = (each * (np.minimum(1, WIDEST / size) * np.sqrt(weights)) for each in (x, y))
            xx, xy, yy = xx + x.T @ x, xy + x.T @ y, yy + float(np.vdot(y, y))
            total += float(weights.sum())
        total = total or 1.0
        return cls(xx / total, xy / total, yy / total, max(1, len(sample.rows)))

    def solved(self, prior: HostArray, penalties: HostArray) -> HostArray:
        """W = prior + (X'X + diag(penalties))^-1 X'(Y - X prior)"""
        change = np.linalg.solve(self.xx + np.diag(penalties), self.xy - self.xx @ prior)
        return np.asarray(prior + change)

    def error(self, weights: HostArray) -> float:
        return self.yy + float(np.vdot(weights, self.xx @ weights - 2 * self.xy))


def fit_ridge(train: Sample, validation: Sample | None) -> HostArray:
    """Return (1 or targets, inputs + 1, horizon) weights."""
    weights = _fit(train, validation, None)
    for _ in range(FITS - 1):
        errors = [Pilot(weights).errors(*each) for each in _examples(train.at_most(ERROR_ROWS))]
        floor = LEAST_ERROR * float(np.vstack(errors).mean()) or 1.0
        weights = _fit(train, validation, Pilot(weights, floor))
    return weights


def _examples(sample: Sample) -> Iterator[tuple[HostArray, HostArray, HostArray]]:
    """Yield some rows' inputs, their outputs, and the targets that they belong to."""
    windows = sample.windows
    for part in windows.in_parts(sample.rows):
        cut = windows.cut(part)
        yield cut.x, cut.outputs_for(windows.future(part, is_filled=True)), part % windows.targets


def _fit(train: Sample, validation: Sample | None, pilot: Pilot | None) -> HostArray:
    framing, targets = train.windows.framing, train.windows.targets
    work = framing.width * (framing.width + framing.horizon)
    most = max(int(MAX_WORK / work), MIN_ROWS_PER_INPUT * framing.width)
    fitted = Sums.of(train.at_most(most), pilot)
    penalty = max(USUAL_PENALTY, PRIOR_ROWS / fitted.rows)
    usual = dict.fromkeys([*framing.groups, "intercept"], penalty)
    if not validation:
        penalties = _spread(framing, usual | {"past": max(1.0, penalty)})
        return fitted.solved(_prior(framing, [fitted]), penalties)[None]
    shared = _search(framing, fitted, Sums.of(validation.at_most(most), pilot), usual)
    if not 1 < targets <= MAX_OWN:
        return shared[None]
    own = []
    for target in range(targets):
        fitted, judge = (
            Sums.of(each.of(target).at_most(most), pilot) for each in (train, validation)
        )
        tried = (fitted.solved(shared, np.full(len(shared), penalty)) for penalty in PENALTIES)
        best = min(tried, key=judge.error)
        own.append(best if _gains(judge, best, shared, LEAST_OWN_GAIN) else shared)
    return np.stack(own)


def ridge_outputs(weights: HostArray, x: HostArray, targets: HostArray) -> HostArray:
    """Return (rows, horizon) for the inputs of rows that belong to these targets."""
    outputs = np.empty((len(x), weights.shape[2]))
    for target, own in enumerate(weights):
        chosen = targets % len(weights) == target
        outputs[chosen] = x[chosen] @ own[:-1] + own[-1]
    return outputs


def _search(framing: Framing, fitted: Sums, judge: Sums, usual: dict[str, float]) -> HostArray:
    """Try one group's penalty after another. Other columns stay out until they help."""
    prior = _prior(framing, [fitted, judge])
    gain = max(LEAST_GAIN, LUCK * np.sqrt(framing.horizon / judge.rows))
    chosen = usual | dict.fromkeys(("past", "known"), PENALTIES[0])
    best = fitted.solved(prior, _spread(framing, chosen))
    for group in filter(framing.groups.get, SEARCH_ORDER):
        for penalty in PENALTIES:
            weights = fitted.solved(prior, _spread(framing, chosen | {group: penalty}))
            if _gains(judge, weights, best, gain):
                best, chosen[group] = weights, penalty
    return best


def _gains(judge: Sums, new: HostArray, old: HostArray, share: float) -> bool:
    return judge.error(new) < (1 - share) * judge.error(old)


def _prior(framing: Framing, parts: Sequence[Sums]) -> HostArray:
    window, steps = framing.window, slice(None, None, framing.horizon // PRIOR_STEPS + 1)
    parts = [
        each._replace(xx=each.xx[:window, :window], xy=each.xy[:window, steps]) for each in parts
    ]

    def error(weights: HostArray) -> float:
        return sum(each.error(weights[:, steps]) for each in parts)

    best = heapq.nsmallest(PRIORS, smoothers(window, framing.season, framing.horizon), error)
    return np.pad(sum(best) / len(best), ((0, framing.width + 1 - window), (0, 0)))


def _spread(framing: Framing, penalties: Mapping[str, float]) -> HostArray:
    """Return each input's penalty, and the intercept's."""
    widths = framing.groups | {"intercept": 1}
    return np.repeat([penalties[name] for name in widths], list(widths.values()))
