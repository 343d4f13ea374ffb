"""Frequency: the even steps of a series, which number its stamps and carry them on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.tables.cycles import DAY
from april_bp.tasks.forecast.times import Stamps

HOUR, WEEK, YEAR = 3600, 7 * DAY, 365.25 * DAY
MONTH = YEAR / 12
NAMED_STEPS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
ROUND_STEPS = np.array(
    [n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 20, 30)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)]
)
REGULAR_SHARE = 0.9  # of the distances between stamps, which a step must divide
MAX_STEPS = 2.0**52  # float64 tells so many apart
MONTH_END, HALF_MONTH = 31, 14
EARLY_SHARE = 1 / 3  # of stamps near a month's end; with so many after it, all mean a month's start
MIN_WEEKS, MIN_CLOSED_SHARE, MIN_OPEN_SHARE = 3, 0.1, 0.7
STRAY_SHARE = 0.1  # of the weeks; a slot that has rows in fewer is closed


@dataclass(frozen=True)
class Frequency:
    """Step number n is at `phase + n * step`, counting only the open slots of each week."""

    unit: str  # of step and phase: second, month, or number where the time is no date
    step: float
    phase: float = 0.0
    open_slots: Sequence[int] = ()  # such as business days; empty if no slot is closed
    day: int = 1  # of the month, for steps of months
    lead: int = 0  # days added to a stamp to find its month, where stamps straddle the months' ends

    @classmethod
    def of(cls, stamps: Stamps, series: HostArray, is_calendar: bool) -> "Frequency | None":
        """Find the step from the distances within each series. None if there is no distance."""
        order = np.lexsort((stamps.instants, series))
        stamps, is_within = stamps[order], np.diff(series[order]) == 0
        distances = np.diff(stamps.instants)[is_within].round(6 if is_calendar else 12)
        if not len(distances := distances[distances > 0]):
            return None
        if is_calendar and np.median(distances) > 0.9 * DAY:
            distances = np.diff(stamps.wall)[is_within]  # a day may have 23 or 25 hours
            distances = distances[distances > 0]
            if _is_monthly(distances):
                step = max(1, _commonest((distances / MONTH).round()))
                return cls("month", step)._with_lead(stamps, is_within).aligned(stamps)
        found = cls("second" if is_calendar else "number", _step(distances, is_calendar))
        return found.aligned(stamps)._with_closed_slots(stamps)

    def aligned(self, stamps: Stamps) -> "Frequency":
        """Shift the steps onto these stamps, such as a week's from Mondays to Thursdays."""
        phases, day = self._times(stamps) % self.step, self.day
        phase, turn = _commonest(phases), np.exp(2j * np.pi * phases / self.step).mean()
        if self.unit == "second" and abs(turn) < 0.99999:  # stamps that jitter
            phase = round(np.angle(turn) / (2 * np.pi) * 12) / 12 % 1 * self.step
        if self.unit == "month":
            days = (stamps.wall // DAY).astype("M8[D]")
            in_month = (days - self._times(stamps).astype("M8[M]")).view(np.int64) + 1
            is_end = in_month.min() > 25 and np.ptp(in_month)
            day = MONTH_END if is_end else max(1, int(_commonest(in_month)))
        if self.open_slots:  # which keep their numbers
            phase -= self.step * np.floor((phase - self.phase) / self.step + 0.5)
        return replace(self, phase=float(phase), day=day)

    def times_from(self, stamps: Stamps, steps: range) -> list[str]:
        """Spell the times so many steps from the last of one series' stamps, which are in order."""
        own, last = self.aligned(stamps), stamps[-1:]
        positions = own.positions(last)[0] + np.array(steps)
        return own.written(own.stamps(positions, last.offsets.repeat(len(steps))))

    @property
    def seconds(self) -> float | None:
        """A step's usual length."""
        return {"second": self.step, "month": self.step * MONTH}.get(self.unit)

    @property
    def seasons(self) -> list[int]:
        """The steps of a day and a week, or else of a year, as far as those have several."""
        if not (step := self.seconds):
            return []
        if step >= WEEK:
            lengths = [round(YEAR / step)]
        elif self.open_slots:
            days = (np.array(self.open_slots) * step + self.phase) // DAY
            lengths = [int(np.bincount(days.astype(int)).max()), len(self.open_slots)]
        else:
            lengths = [round(period / step) for period in (DAY, WEEK) if period % step == 0]
        return [length for length in lengths if length > 1]

    def __str__(self) -> str:
        count, name = self.step, "month"
        if self.unit == "number":
            return f"at steps of {count:g}"
        if self.unit == "second":
            whole = (name for name, length in NAMED_STEPS.items() if self.step % length == 0)
            count /= NAMED_STEPS[name := next(whole, "second")]
        text = f"every {name}" if count == 1 else f"every {count:g} {name}s"
        if self.open_slots:
            text += f", at {len(self.open_slots):,} of a week's {self._slots_a_week:,} steps"
        return text

    def positions(self, stamps: Stamps) -> tuple[HostArray, HostArray]:
        """Return each stamp's step number, and whether its slot is closed: it then has the last."""
        slots = self._slots(stamps)
        if not self.open_slots:
            return slots, np.zeros(len(slots), bool)
        weeks, within = divmod(slots, self._slots_a_week)
        ranks = np.searchsorted(self.open_slots, within, side="right") - 1
        return weeks * len(self.open_slots) + ranks, ~np.isin(within, self.open_slots)

    def stamps(self, positions: HostArray, offsets: HostArray) -> Stamps:
        """Return the times of these step numbers, in zones of these offsets."""
        if self.open_slots:
            weeks, ranks = divmod(positions, len(self.open_slots))
            positions = weeks * self._slots_a_week + np.array(self.open_slots)[ranks]
        times = self.phase + positions * self.step
        if self.unit == "month":
            months = times.astype(np.int64)
            start, end = ((months + n).astype("M8[M]").astype("M8[D]").view(int) for n in (0, 1))
            times = np.minimum(start + self.day - 1, end - 1) * float(DAY)
        return Stamps(times - np.nan_to_num(offsets) * self._follows_the_wall, offsets)

    def written(self, stamps: Stamps) -> list[str]:
        """Spell times in ISO 8601, as finely as the steps need."""
        if self.unit == "number":
            return [f"{value:.12g}" for value in stamps.instants]
        wall = stamps.wall
        unit = "ms" if (wall.round(3) % 1).any() else "s" if (wall % DAY).any() else "D"
        unit = "s" if unit == "D" and (self.seconds or 0) < DAY else unit
        texts = np.datetime_as_string((wall * 1000).round().astype("M8[ms]").astype(f"M8[{unit}]"))
        zones = ["" if unit == "D" else _zone(offset) for offset in stamps.offsets]
        return [text.replace("T", " ") + zone for text, zone in zip(texts, zones, strict=True)]

    @property
    def _slots_a_week(self) -> int:
        return round(WEEK / self.step)

    @property
    def _follows_the_wall(self) -> bool:
        """Days and opening hours keep to the wall clock. Other steps are even in UTC."""
        return bool(self.unit == "month" or self.step >= DAY or self.open_slots)

    def _times(self, stamps: Stamps) -> HostArray:
        if self.unit == "month":
            days: HostArray = (stamps.wall // DAY + self.lead).astype("M8[D]")
            return days.astype("M8[M]").view(np.int64)
        return stamps.wall if self._follows_the_wall else stamps.instants

    def _slots(self, stamps: Stamps) -> HostArray:
        times = self._times(stamps) - self.phase
        if not (farthest := np.abs(times).max()) < MAX_STEPS * self.step:
            raise DataError(
                f"a time of {farthest:g} is too large to count in steps of {self.step:g}"
            )
        return np.floor(times / self.step + 0.5).astype(np.int64)

    def _with_lead(self, stamps: Stamps, is_within: HostArray) -> "Frequency":
        """Part the months at their middle, if more rows are then a step apart."""

        def regular(frequency: Frequency) -> int:
            return int((np.diff(frequency._times(stamps))[is_within] == self.step).sum())

        early = replace(self, lead=HALF_MONTH)
        is_mostly_early = (early._times(stamps) == self._times(stamps)).mean() > EARLY_SHARE
        parted = early if is_mostly_early else replace(self, lead=-HALF_MONTH)
        return parted if regular(parted) > regular(self) else self

    def _with_closed_slots(self, stamps: Stamps) -> "Frequency":
        """Close the times of the week that hardly ever have a row, if the others mostly do."""
        if self.unit != "second" or not 60 <= self.step < WEEK or WEEK % self.step:
            return self
        slots, count = np.unique(replace(self, open_slots=[0])._slots(stamps)), self._slots_a_week
        weeks = min(np.ptp(slots) / count, len(np.unique(slots // count)))
        seen = np.bincount(slots % count, minlength=count)
        is_open = seen > STRAY_SHARE * weeks
        if weeks < MIN_WEEKS or is_open.mean() > 1 - MIN_CLOSED_SHARE or not is_open.any():
            return self
        if seen[is_open].mean() < MIN_OPEN_SHARE * weeks:
            return self
        return replace(self, open_slots=np.flatnonzero(is_open).tolist())


def _is_monthly(distances: HostArray) -> bool:
    """Months vary in length, and steps of 30 days or of 13 weeks do not."""
    is_uneven = distances % _commonest(distances) != 0
    return bool(np.median(distances) > 27 * DAY and is_uneven.mean() > 1 - REGULAR_SHARE)


def _step(distances: HostArray, is_calendar: bool) -> float:
    for step in [_commonest(distances)] + [DAY] * is_calendar:
        steps = distances / step
        if (np.abs(steps - steps.round()) < 1e-6).mean() >= REGULAR_SHARE and steps.max() >= 1:
            return float(step)
    # The stamps jitter, or were rounded.
    typical = np.quantile(distances, 0.5, method="lower")
    step = float(distances[(distances / typical).round() == 1].mean())
    nearest = float(ROUND_STEPS[np.abs(np.log(ROUND_STEPS / step)).argmin()])
    return nearest if is_calendar and abs(nearest / step - 1) < 0.05 else step


def _commonest(values: HostArray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _zone(offset: float) -> str:
    if np.isnan(offset):
        return ""
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
