"""Framing: the window, clock and scales that suit some series, fitted on their training part."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import DataError
from april_bp.datasets.tables.cycles import DAY, cycle
from april_bp.tasks.forecast.frequency import HALF_MONTH, WEEK, YEAR, Frequency
from april_bp.tasks.forecast.grid import Grid
from april_bp.tasks.forecast.records import Records, Schema

HORIZONS_A_WINDOW = 3.5
MIN_WINDOW, LONGEST_SEASON, MAX_WINDOW = 24, 400, 1024  # steps
MAX_WINDOW_SHARE = 0.75  # of a series; the more series there are, the fewer rows each must give
PAST_INPUTS = 96  # shared among the other columns, as their latest values
KNOWN_INPUTS = 384  # the same for the known columns, over the horizon
MAX_INPUTS = 4096
MAX_NAMED = 64  # so many series or targets get an input each, which says whose window it is
# A cycle of the calendar, its length, and how many of those it takes to learn it.
CYCLES = {"hour": (DAY, 3), "weekday": (WEEK, 6), "season": (YEAR, 1.9)}
MIN_RETURNS, MAX_DRIFT = 8, 0.25  # of a steady level: crossings of its mean, and deviations
WILDEST = 5  # a window counts in the scale as at most so many times the median one
MIN_ZERO_SHARE = 0.01
SEASON_CORRELATION = 0.3


@dataclass(frozen=True)
class Framing:
    schema: Schema
    frequency: Frequency
    horizon: int
    window: int
    season: int  # steps; 1 where there is none
    lags: int  # of each past input
    known_stride: int  # known inputs are read at every so many steps of the horizon
    cycles: Sequence[str]
    names: Sequence[Sequence[str]]  # of the series in training
    named: int  # the series that have an input of their own: all, or none
    scales: Sequence[Sequence[float]]  # [series][target]; 0 where each window has its own
    levels: Sequence[Sequence[Sequence[float]]]  # [series][target]: their mean and deviation
    has_floor: Sequence[bool]  # whether each target stops at zero, as counts do
    effects: Sequence[Sequence[float]]  # [known input][target], in scales

    @classmethod
    def fit(
        cls, schema: Schema, records: Records, horizon: int, window: int | None
    ) -> tuple["Framing", Grid]:
        """Also return the records' grid."""
        frequency = Frequency.of(records.stamps, records.series, schema.timing.is_calendar)
        if frequency is None:
            raise DataError(f"{records.table.source} has no series with two different times")
        seasons = frequency.seasons or _found_seasons(records)
        lengths = np.bincount(records.series[~np.isnan(records.targets).all(axis=1)])
        steps = int(np.median(np.repeat(lengths, lengths)))  # of a typical row's series
        window = window or _usual_window(seasons, horizon, steps, int((lengths >= steps).sum()))
        season = min((each for each in seasons if each <= max(steps // 2, window)), default=1)
        grid = Grid.of(records, frequency, window + horizon)
        wall = grid.stamps(frequency, np.arange(len(grid))).wall
        cycles = [
            name
            for name, (length, repeats) in CYCLES.items()
            if frequency.seconds and frequency.seconds < length and np.ptp(wall) >= repeats * length
        ]
        lags = int(np.clip(PAST_INPUTS // max(1, grid.past.shape[1]), 1, window))
        stride = horizon * grid.known.shape[1] // KNOWN_INPUTS + 1
        scales, levels = _scales_and_levels(grid, window)
        zeros = (grid.values == 0).mean(axis=0)
        has_floor = (zeros >= MIN_ZERO_SHARE) & ~(grid.values < 0).any(axis=0)
        names = grid.names[: len(scales)]
        framing = cls(
            *(schema, frequency, horizon, window, season, lags, stride, cycles, names),
            named=len(names) if 1 < len(names) <= MAX_NAMED else 0,
            scales=scales.tolist(),
            levels=levels.tolist(),
            has_floor=has_floor.tolist(),
            effects=_effects(grid, scales).tolist(),
        )
        if framing.width > MAX_INPUTS:
            raise DataError(
                f"{records.table.source}: the window and the other columns make {framing.width:,} "
                f"inputs, and the limit is {MAX_INPUTS:,}; leave columns out with --ignore"
            )
        return framing, grid

    @cached_property
    def groups(self) -> dict[str, int]:
        """The widths of a row's kinds of input, in their order."""
        targets = len(self.schema.targets)
        return {
            "window": self.window,
            "level": int(np.any(np.array(self.levels)[..., 1])),
            "clock": sum(cycle(name).table.shape[1] for name in self.cycles),
            "names": self.named + targets * (1 < targets <= MAX_NAMED),
            "past": self.lags * sum(each.width for each in self.schema.past),
            "known": (self.horizon // self.known_stride + 1) * len(self.effects),
        }

    @property
    def width(self) -> int:
        return sum(self.groups.values())

    def grid(self, records: Records) -> Grid:
        return Grid.of(records, self.frequency, self.window + self.horizon)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Framing":
        schema, frequency = Schema.from_json(stored["schema"]), Frequency(**stored["frequency"])
        framing = cls(**{**stored, "schema": schema, "frequency": frequency})
        framing._check()
        return framing

    def _check(self) -> None:
        """What `fit` cannot give raises ValueError or TypeError."""
        step, series, targets = self.frequency, len(self.names), len(self.schema.targets)
        for count in (self.horizon, self.window, self.season, self.lags, self.known_stride):
            checks.whole_number("a number of steps", count, 1)
        for count in (self.named, step.day, *step.open_slots):
            checks.whole_number("a count", count)
        checks.whole_number("the lead", step.lead, -HALF_MONTH, HALF_MONTH)
        checks.real_number("the step", step.step, positive=True)
        arrays = [np.array(each) for each in (self.scales, self.levels, self.effects, step.phase)]
        known = sum(each.width for each in self.schema.known)
        shapes = [(series, targets), (series, targets, 2), (known, targets) if known else (0,), ()]
        if [each.shape for each in arrays if np.isfinite(each).all()] != shapes:
            raise ValueError("its scales do not fit its columns")
        if self.named not in (0, series) or len(self.has_floor) != targets:
            raise ValueError("its series or targets are malformed")


def _usual_window(seasons: Sequence[int], horizon: int, steps: int, series: int) -> int:
    """Whole seasons that cover some horizons, as far as series of so many steps can spare them."""
    wanted = min(max(HORIZONS_A_WINDOW * horizon, MIN_WINDOW), MAX_WINDOW)
    most = max(2, int((steps - horizon) * min(series / (series + 1), MAX_WINDOW_SHARE)))
    season = max((each for each in seasons if each <= min(most, LONGEST_SEASON)), default=1)
    return int(min(-(-wanted // season), most // season) * season)


def _found_seasons(records: Records) -> list[int]:
    """Where the calendar gives no season, seek one in the longest series, or in its changes."""
    rows = np.flatnonzero(records.series == np.bincount(records.series).argmax())
    values = records.targets[rows[np.argsort(records.stamps.instants[rows], kind="stable")], 0]
    values = values[~np.isnan(values)][-100 * LONGEST_SEASON :]
    return _autocorrelation_peak(values) or _autocorrelation_peak(np.diff(values))


def _autocorrelation_peak(values: HostArray) -> list[int]:
    if (longest := min(LONGEST_SEASON, len(values) // 3)) < 4 or not np.ptp(values):
        return []
    steps = np.linspace(-1, 1, len(values))
    values = values / np.abs(values).max()
    values = values - np.polyval(np.polyfit(steps, values, 1), steps)
    spectrum = np.abs(np.fft.rfft(values, 2 * len(values))) ** 2
    correlation = np.fft.irfft(spectrum)[: longest + 1] / max(values @ values, 1e-12)
    # A season is a rise after a fall. Mere persistence only falls.
    rise = correlation - np.minimum.accumulate(correlation)
    best = int(np.argmax(np.where(rise > SEASON_CORRELATION, correlation, -1)))
    return [best] if 1 < best < longest and correlation[best] > SEASON_CORRELATION else []


def _scales_and_levels(grid: Grid, window: int) -> tuple[HostArray, HostArray]:
    """Return how far values typically lie from their window's level, and where the levels lie.

    Levels that drift get a deviation of 0, which hides them: later ones would be new to the net.
    """
    scales = np.zeros((grid.series.max() + 1, grid.values.shape[1]))
    levels = np.zeros((*scales.shape, 2))
    ends = grid.series_ends() + 1
    for start, end in zip([0, *ends], ends, strict=False):
        if count := (end - start) // window:
            blocks = grid.values[end - count * window : end].reshape(count, window, -1)
            variances = np.nan_to_num((blocks - blocks[:, :1]).var(axis=1))
            usual = np.median(variances, axis=0)
            variances = np.minimum(variances, np.where(usual, WILDEST**2 * usual, np.inf))
            scales[grid.series[start]] = np.sqrt(variances.mean(axis=0))
            means = np.nan_to_num(blocks.mean(axis=1))
            mean, deviation = means.mean(axis=0), means.std(axis=0)
            returns = np.diff(means > mean, axis=0).sum(axis=0)
            drift = np.abs(means[count // 2 :].mean(axis=0) - mean)
            is_steady = (returns >= MIN_RETURNS) & (drift <= MAX_DRIFT * deviation)
            levels[grid.series[start]] = np.column_stack([mean, deviation * is_steady])
    return scales, levels


def _effects(grid: Grid, scales: HostArray) -> HostArray:
    """Return (known inputs, targets): how much a change in each moves the target at that step.

    One number for all steps is learned from far fewer rows than a weight for each pair of steps.
    """
    steps, effects = np.arange(1, len(grid)), np.zeros((grid.known.shape[1], scales.shape[1]))
    for target in range(scales.shape[1] if len(effects) else 0):
        scale = scales[grid.series[steps], target]
        is_pair = (grid.seen[steps, target] == steps) & (grid.seen[steps - 1, target] == steps - 1)
        kept = steps[is_used := is_pair & (scale > 0) & (grid.first[steps] < steps)]
        x = (grid.known[kept] - grid.known[kept - 1]).astype(np.float64)
        y = (grid.values[kept, target] - grid.values[kept - 1, target]) / scale[is_used]
        effects[:, target] = np.linalg.solve(x.T @ x + np.eye(len(effects)), x.T @ y)
    return effects
