"""What a column of numbers held in training, and whether other values are like that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray

# In spans of training's range: a value lies outside beyond MARGIN, and far outside beyond FAR.
MARGIN, FAR = 0.25, 3
LEAST_SHARE = 0.1  # of the smallest size in a column of one sign; less lies outside too
OUTSIDE_SHARE = 0.1  # of the rows, which no long tail explains
MIN_DISTINCT = 10  # values, to judge their usual size by
SAMPLED = 20_000  # values, from which quantiles are taken


class Profile(NamedTuple):
    rows: int
    low: float
    high: float
    small: float  # the 5% and 95% quantiles of the sizes of the values other than 0
    large: float
    symbol: str  # the percent or currency sign that the numbers were written with

    @classmethod
    def of(cls, present: HostArray, symbol: str) -> Profile:
        sizes = _sizes(present)
        tail = len(sizes) // 20
        small, large = sizes[[tail, -1 - tail]].tolist() if len(sizes) else (0, 0)
        return cls(len(present), float(present.min()), float(present.max()), small, large, symbol)

    def joined(self, present: HostArray) -> Profile:
        """Return the profile after training on these values too."""
        new = Profile.of(present, self.symbol)
        return self._replace(
            rows=self.rows + new.rows,
            low=min(self.low, new.low),
            high=max(self.high, new.high),
            small=min(self.small or new.small, new.small or self.small),
            large=max(self.large, new.large),
        )

    def widened(self, spans: float) -> tuple[float, float]:
        margin = spans * (self.high - self.low or max(abs(self.high), 1))
        return self.low - margin, self.high + margin

    def usual_range(self) -> tuple[float, float]:
        low, high = self.widened(MARGIN)
        if self.low >= 0:
            low = max(low, self.low * LEAST_SHARE)
        elif self.high < 0:
            high = min(high, self.high * LEAST_SHARE)
        return low, high

    def difference(
        self, values: HostArray, symbol: str, shown: Callable[[float], str]
    ) -> tuple[int, str] | None:
        """If the values are unlike training's, return a row that shows it, and say how."""
        if not (count := len(values) - int(np.isnan(values).sum())):
            return None
        values = values.astype(np.float64, copy=False)
        if symbol != self.symbol and self._could_mislead(values, symbol):
            now, then = (f"with {each}" if each else "plain" for each in (symbol, self.symbol))
            return int(np.isnan(values).argmin()), f"is written {now}, but was {then} in training"
        if (rows := self._outside(values, count)).size:
            span = f"{shown(self.low)} to {shown(self.high)}"
            share = f"{len(rows):,} of {count:,} values"
            return int(rows[0]), f"has {share} well outside training's range of {span}"
        if count >= MIN_DISTINCT and self.large and len(sizes := _sizes(values)):
            usual = sizes[len(sizes) // 2]
            is_usual = self.small / 2 <= usual <= self.large * 2
            if not is_usual and len(np.unique(sizes)) >= MIN_DISTINCT:
                span = f"{shown(self.small)} to {shown(self.large)}"
                how = "smaller" if usual < self.small else "larger"
                row = int(np.argmax(np.abs(values) == usual))
                return row, f"has much {how} values than training's usual {span}"
        return None

    def _could_mislead(self, values: HostArray, symbol: str) -> bool:
        """Two currencies do. A percent sign does if the values would be usual with it undone."""
        if "%" not in (symbol, self.symbol) or (symbol and self.symbol):
            return bool(symbol and self.symbol)
        sizes = _sizes(values) * (100 if symbol else 0.01)
        return bool(len(sizes) and self.small <= sizes[len(sizes) // 2] <= self.large)

    def _outside(self, values: HostArray, count: int) -> HostArray:
        """Return the rows outside the range, unless they are as few as a long tail would give."""
        low, high = self.usual_range()
        rows = np.flatnonzero((values < low) | (values > high))
        # Of values like training's, 2 in `rows` lie beyond its extremes.
        if len(rows) >= min(OUTSIDE_SHARE * count, 3 + 6 * count / self.rows):
            return rows
        low, high = self.widened(FAR)
        return rows[(values[rows] < low) | (values[rows] > high)]


def sample(values: HostArray) -> HostArray:
    return values[:: len(values) // SAMPLED | 1]


def _sizes(values: HostArray) -> HostArray:
    sizes = np.abs(sample(values))
    return np.sort(sizes[sizes > 0])
