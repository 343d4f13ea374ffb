"""Intervals around predicted values, from the errors on held-out rows: split conformal prediction.

An error is divided by the usual size of errors near its prediction, so that the interval for a
dear house can be wider than that for a cheap one. Each end is a quantile of those scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import SettingError

COVERAGE = 0.9
MOST_SCORES = 399  # that are kept, which is enough for a coverage of 99.5%
MOST_KNOTS, ROWS_PER_KNOT = 8, 100
LEAST_SIZE = 0.05  # of the errors near a knot, as a share of the size of all


@dataclass(frozen=True)
class Spread:
    """How one target's values lie around their predictions, on the net's scale."""

    knots: Sequence[float]  # ascending predictions
    sizes: Sequence[float]  # the mean absolute error near each
    scores: Sequence[float]  # n ascending errors / size; a new row falls into n + 1 gaps alike

    @classmethod
    def fit(cls, outputs: HostArray, errors: HostArray) -> Self:
        """Both are (rows,). An error is the true value less the output."""
        count = min(MOST_KNOTS, max(1, len(outputs) // ROWS_PER_KNOT))
        bins = np.array_split(np.argsort(outputs, kind="stable"), count)
        least = LEAST_SIZE * np.abs(errors).mean() + 1e-30
        knots = [float(outputs[rows].mean()) for rows in bins]
        sizes = [float(max(np.abs(errors[rows]).mean(), least)) for rows in bins]
        levels = _levels(min(len(errors), MOST_SCORES))
        scores = np.quantile(errors / np.interp(outputs, knots, sizes), levels, method="weibull")
        return cls(knots, sizes, [float(f"{score:.5g}") for score in scores])

    @property
    def most_coverage(self) -> float:
        return (len(self.scores) - 1) / (len(self.scores) + 1)

    def bounds(self, outputs: HostArray, coverage: float) -> HostArray:
        """Return the (2, rows) lower and upper ends."""
        tails = [(1 - coverage) / 2, (1 + coverage) / 2]
        ends = np.interp(tails, _levels(len(self.scores)), self.scores)
        return np.asarray(outputs + np.outer(ends, np.interp(outputs, self.knots, self.sizes)))


def interval_bounds(spreads: Sequence[Spread], outputs: HostArray, coverage: float) -> HostArray:
    """Return the (2, rows, targets) ends around (rows, targets) outputs."""
    coverage = checks.real_number("coverage", coverage, positive=True, below=1)
    if coverage > (most := spreads[0].most_coverage):
        is_capped = len(spreads[0].scores) == MOST_SCORES
        raise SettingError(
            f"this model's intervals cover at most {int(1000 * most) / 1000:g}, not {coverage:g}"
            + f": its training held out only {len(spreads[0].scores)} rows" * (not is_capped)
        )
    pairs = zip(spreads, outputs.T, strict=True)
    return np.stack([spread.bounds(column, coverage) for spread, column in pairs], axis=2)


def _levels(count: int) -> HostArray:
    return np.arange(1, count + 1) / (count + 1)
