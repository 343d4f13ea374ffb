"""Tells the user what it took to put their rows on even steps."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.readers.table import counted
from april_bp.datasets.tables.cycles import DAY
from april_bp.tasks.forecast.framing import Framing
from april_bp.tasks.forecast.frequency import HOUR, Frequency
from april_bp.tasks.forecast.grid import Grid
from april_bp.tasks.forecast.records import Records

MANY = 0.2  # of the steps; so many repairs deserve a warning
CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)


def note_repairs(records: Records, grid: Grid, framing: Framing) -> None:
    """`grid` is that of these records."""
    note, frequency = records.table.note, framing.frequency
    is_closed = frequency.positions(records.stamps)[1]
    rows = np.bincount(grid.cells[~is_closed], minlength=len(grid))

    def such_as(steps: HostArray) -> str:
        time = frequency.written(grid.stamps(frequency, steps[:1]))[0]
        return f"such as {time}{grid.called(grid.series[steps[0]])}"

    if (np.diff(grid.cells[np.argsort(records.series, kind="stable")]) < 0).any():
        note("sorted the rows by time")
    if len(np.unique(records.stamps.offsets)) > 1 and (frequency.seconds or 0) < DAY:
        note("the offset from UTC changes, as with daylight saving; the steps stay even")
    if is_closed.any():
        note(f"left out {counted(int(is_closed.sum()), 'row')} at unusual times of the week")
    if len(absent := np.flatnonzero(rows == 0)):
        is_sparse = len(absent) > MANY * len(grid)
        advice = "; if no row means zero, add those rows" * is_sparse
        text = f"filled {counted(len(absent), 'missing step')}, {such_as(absent)}{advice}"
        note(text, is_surprise=is_sparse)
    if len(repeated := np.flatnonzero(rows > 1)):
        is_crowded = len(repeated) > MANY * len(grid)
        advice = "; if they are to be summed or averaged, do that first" * is_crowded
        text = f"kept the first row of {counted(len(repeated), 'repeated time')}"
        note(f"{text}, {such_as(repeated)}{advice}", is_surprise=is_crowded)
    if len(changes := _clock_changes(grid, frequency, np.union1d(absent, repeated))):
        note(f"some of that looks like daylight saving, {such_as(changes)}")
    if len(breaks := np.flatnonzero((np.diff(grid.first) > 0) & (np.diff(grid.series) == 0))):
        note(f"no window spans {counted(len(breaks), 'long gap')} after times {such_as(breaks)}")
    # Rows that follow a series' last target are its future.
    is_past = grid.cells <= grid.seen[grid.series_ends()].max(axis=1)[records.series]
    is_past |= not framing.schema.known
    missing = np.isnan(records.targets[is_past]).sum(axis=0)
    for name, count in zip(framing.schema.targets, missing.tolist(), strict=True):
        if count:
            note(f"{name!r}: {counted(count, 'missing value')}, filled but never scored")
    lacks = np.isnan(records.past).sum(axis=1) + np.isnan(records.known).sum(axis=1)
    if count := int(np.count_nonzero(lacks[is_past])):
        note(f"{counted(count, 'row')} with a missing input, which keeps its last value")
    starts = np.cumsum([0, *(each.width for each in framing.schema.known)])[:-1]
    shares = np.isnan(records.known[is_past][:, starts]).sum(axis=0) / max(1, is_past.sum())
    for each, share in zip(framing.schema.known, shares, strict=True):
        if share > MANY:
            advice = "if that means none, write 0 there"
            text = f"{each.name!r} is empty in {share:.0%} of the rows, and keeps its last value"
            note(f"{text}; {advice}", is_surprise=True)


def _clock_changes(grid: Grid, frequency: Frequency, steps: HostArray) -> HostArray:
    """Return the steps that make up one hour, early on a Sunday of spring or autumn."""
    if not 0 < (frequency.seconds or 0) <= HOUR:
        return steps[:0]
    stamps = grid.stamps(frequency, steps)
    days, seconds = divmod(stamps.wall, DAY)
    months = days.astype("M8[D]").astype("M8[M]").view(np.int64) % 12 + 1
    is_night = (days % 7 == 3) & (seconds < 4 * HOUR) & np.isin(months, CLOCK_CHANGE_MONTHS)
    steps, days = steps[is_night := is_night & np.isnan(stamps.offsets)], days[is_night]
    _, day, counts = np.unique(days + 10**7 * grid.series[steps], False, True, True)
    return np.asarray(steps[counts[day] * frequency.step == HOUR])
