"""Cuts a grid into the rows that the net reads, a few at a time.

A row belongs to one target of one series, at an origin: the last step that the forecast may see.
Its inputs are [window | its level | clock, whose window it is | past inputs | known inputs].
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from april_bp.backends.memory import HostArray
from april_bp.datasets.tables.cycles import cycle
from april_bp.datasets.tables.features import Number
from april_bp.tasks.forecast.framing import Framing
from april_bp.tasks.forecast.grid import Grid
from april_bp.tasks.forecast.records import series_key

CUT_AT_ONCE = 1 << 19  # values
MIN_SEEN_SHARE = 0.5  # of a horizon's values, for it to be learned from
PAST_GAIN = 0.3  # other columns start quieter than the target, or the net learns them by heart
FARTHEST = 1e6  # scales from the level, which keeps every input finite in float32


class Cut(NamedTuple):
    """A forecast is level + scale * outputs."""

    x: HostArray  # (rows, inputs) float32
    level: HostArray  # (rows, 1), or (rows, horizon) with the effects of known inputs
    scale: HostArray  # (rows, 1)
    window: int

    @property
    def roughness(self) -> HostArray:
        """(rows, 1): the mean size of each window's second differences, in scales."""
        bends = np.abs(np.diff(self.x[:, : self.window], 2))
        return np.asarray(bends.sum(axis=1, keepdims=True) / max(1, self.window - 2))

    def outputs_for(self, values: HostArray) -> HostArray:
        outputs = (values - self.level) / np.where(self.scale > 0, self.scale, np.inf)
        return np.asarray(np.clip(outputs, -FARTHEST, FARTHEST))


class Windows:
    """Row number `origin * targets + target` is that target's at that step of the grid."""

    def __init__(self, framing: Framing, grid: Grid) -> None:
        self.framing, self.grid, self.targets = framing, grid, grid.values.shape[1]
        trained = {series_key(name): place for place, name in enumerate(framing.names)}
        self._places = np.array([trained.get(series_key(name), -1) for name in grid.names])
        self._scales = np.vstack([framing.scales, np.zeros(self.targets)])[self._places]
        self._levels = np.vstack([framing.levels, np.zeros((1, self.targets, 2))])[self._places]
        # By target, and with room before the first step, so that every origin has a whole window.
        self._padded = np.pad(grid.values.T, ((0, 0), (framing.window - 1, 0))).copy(order="C")
        self._effects = np.reshape(framing.effects, (-1, self.targets)).T @ grid.known.T
        self._sums = np.cumsum(np.pad(grid.past, ((1, 0), (0, 0))), axis=0, dtype=np.float64)
        self._is_number = np.array(
            [isinstance(each, Number) for each in framing.schema.past for _ in range(each.width)]
        )
        wall = grid.stamps(framing.frequency, np.arange(len(grid)), ahead=1).wall
        self._slots = [cycle(name).slots(wall).astype(np.int16) for name in framing.cycles]

    def origins(self, after: HostArray | int = -1) -> HostArray:
        """Return the steps from `after` on that have a value, a window, and a horizon to score."""
        grid, steps = self.grid, np.arange(len(self.grid))
        seen, ends = grid.seen.max(axis=1), steps + self.framing.horizon
        has_room = (steps - grid.first + 1 >= self.framing.window) & (ends <= grid.last)
        origins = np.flatnonzero(has_room & (seen == steps) & (steps >= after))
        return np.asarray(origins[seen[ends[origins]] > origins])

    def rows(self, origins: HostArray) -> HostArray:
        return np.asarray(origins[:, None] * self.targets + np.arange(self.targets)).reshape(-1)

    def learnable(self, origins: HostArray) -> HostArray:
        """Return the origins' rows that end in a value, and have enough values ahead."""
        is_seen = self.grid.seen == np.arange(len(self.grid))[:, None]
        counts, horizon = np.cumsum(is_seen, axis=0, dtype=np.int32), self.framing.horizon
        has_enough = counts[origins + horizon] - counts[origins] >= MIN_SEEN_SHARE * horizon
        return np.asarray(self.rows(origins)[(is_seen[origins] & has_enough).reshape(-1)])

    def in_parts(self, rows: HostArray) -> Iterator[HostArray]:
        """Yield so few rows at a time that their cut stays small. No part divides an origin."""
        values = self.framing.width + self.framing.horizon
        step = max(256, CUT_AT_ONCE // values) // self.targets + 1
        for start in range(0, len(rows), step * self.targets):
            yield rows[start : start + step * self.targets]

    def history(self, rows: HostArray, start: int, stop: int = 1) -> HostArray:
        """Return the values from `start` to before `stop` steps on, as known at each origin."""
        origins, targets = divmod(rows, self.targets)
        seen = self.grid.seen[origins, targets, None]
        steps = np.minimum(self._steps(origins, start, stop), seen)
        return np.where(steps >= 0, self.grid.values[steps, targets[:, None]], np.nan)

    def future(self, rows: HostArray, is_filled: bool = False) -> HostArray:
        """Return (rows, horizon) values; unless `is_filled`, with NaN where there was none."""
        origins, targets = divmod(rows, self.targets)
        steps = origins[:, None] + np.arange(1, self.framing.horizon + 1), targets[:, None]
        values = self.grid.values[steps]
        return values if is_filled else np.where(self.grid.seen[steps] == steps[0], values, np.nan)

    def cut(self, rows: HostArray) -> Cut:
        (origins, targets), grid, framing = divmod(rows, self.targets), self.grid, self.framing
        x = np.zeros((len(rows), framing.width), np.float32)
        ends = np.cumsum([*framing.groups.values()])
        window, height, clock, names, past, known = np.split(x, ends[:-1], axis=1)
        values = self._windows(rows)
        level = values.mean(axis=1, keepdims=True)
        values -= level
        scale = self._scales[grid.series[origins], targets][:, None]
        if len(own := np.flatnonzero(scale == 0)):  # a series that training did not see move
            scale[own] = values[own].std(axis=1, keepdims=True)
        values /= (divisor := np.where(scale > 0, scale, np.inf))
        if height.size:
            mean, deviation = self._levels[grid.series[origins], targets].T[..., None]
            height[:] = np.nan_to_num((level - mean).clip(-3 * deviation, 3 * deviation) / divisor)
        if known.size:  # their effects come off the window, and go onto the forecast
            steps = self._steps(origins, 1 - framing.window, 1 + framing.horizon)
            effects = self._effects[targets[:, None], steps]
            effects -= effects[:, : framing.window].mean(axis=1, keepdims=True)
            values -= effects[:, : framing.window]
            level = level + scale * effects[:, framing.window :]
            steps = steps[:, framing.window - 1 :: framing.known_stride]
            known[:] = grid.known[steps].reshape(len(rows), -1)
        np.clip(values, -FARTHEST, FARTHEST, out=window)
        window[np.isnan(level[:, 0])] = 0  # no value so far, and so no forecast
        if clock.size:
            pairs = zip(framing.cycles, self._slots, strict=True)
            clock[:] = np.hstack([cycle(name).table[slots[origins]] for name, slots in pairs])
        if framing.named:
            places = self._places[grid.series[origins]]
            names[places >= 0, places[places >= 0]] = 1
        if names.shape[1] > framing.named:
            names[np.arange(len(rows)), framing.named + targets] = 1
        if past.size:  # numbers lose their mean over the window, as the target does
            start = np.maximum(origins + 1 - framing.window, grid.first[origins])
            means = (self._sums[origins + 1] - self._sums[start]) / (origins + 1 - start)[:, None]
            latest = grid.past[self._steps(origins, 1 - framing.lags, 1)]
            latest -= (means * self._is_number).astype(np.float32)[:, None]
            past[:] = PAST_GAIN * latest.reshape(len(rows), -1)
        return Cut(x, level, scale, framing.window)

    def _windows(self, rows: HostArray) -> HostArray:
        """Return the history of a window's length. Most of it can be copied as it lies."""
        origins, targets = divmod(rows, self.targets)
        grid, length = self.grid, self.framing.window
        values = sliding_window_view(self._padded, length, axis=1)[targets, origins]
        is_odd = (grid.seen[origins, targets] < origins) | (origins - grid.first[origins] < length)
        values[is_odd] = self.history(rows[is_odd], 1 - length)
        return np.asarray(values)

    def _steps(self, origins: HostArray, start: int, stop: int) -> HostArray:
        """Return the steps so far from each origin, held within its segment."""
        steps = origins[:, None] + np.arange(start, stop)
        return np.asarray(steps.clip(self.grid.first[origins, None], self.grid.last[origins, None]))


class Sample(NamedTuple):
    """Some rows of windows."""

    windows: Windows
    rows: HostArray

    def of(self, target: int) -> "Sample":
        return Sample(self.windows, self.rows[self.rows % self.windows.targets == target])

    def at_most(self, count: int) -> "Sample":
        """Draw at random, since every nth row could fall in step with a season or a target."""
        if len(self.rows) <= count:
            return self
        drawn = np.random.RandomState(0).permutation(self.rows)[:count]
        return Sample(self.windows, np.sort(drawn))
