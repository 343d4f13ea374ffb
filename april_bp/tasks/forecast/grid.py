"""Grid: records on even steps, one series after another, with their gaps filled.

No value is ever read before its time. Other columns repeat their last value through a gap. A
target's gap is bridged by a straight line, which a window uses only once the gap has closed.
"""

from dataclasses import dataclass

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory
from april_bp.datasets.readers.table import quoted
from april_bp.tasks.forecast.frequency import REGULAR_SHARE, Frequency
from april_bp.tasks.forecast.records import Records
from april_bp.tasks.forecast.times import Stamps

MIN_REGULAR_SHARE = 0.1  # of the distances between stamps, which must be one step
MAX_MISSING_SHARE = 0.9  # of the steps
LATEST_ROWS = 100  # of a series, which show where in a step its stamps lie


@dataclass(frozen=True)
class Grid:
    """A segment is a stretch of one series with no gap longer than a window and a horizon."""

    names: list[tuple[str, ...]]
    cells: HostArray  # (rows,): each record's step, in the records' order
    given: Stamps  # (rows,): their times, as they stand
    # The others have a row for each step.
    series: HostArray
    positions: HostArray  # the frequency's step numbers
    offsets: HostArray  # from UTC, as of the last row
    first: HostArray  # step of its segment
    last: HostArray
    values: HostArray  # (steps, targets) float64; NaN where a series has no value at all
    seen: HostArray  # (steps, targets): the series' last step up to here with a value, or -1
    past: HostArray  # (steps, inputs) float32
    known: HostArray
    is_known: HostArray  # whether the step had a value in each known column

    def __len__(self) -> int:
        return len(self.series)

    @classmethod
    def of(cls, records: Records, frequency: Frequency, longest_gap: int) -> "Grid":
        positions, is_closed = frequency.positions(records.stamps)
        order = np.lexsort((records.stamps.instants, positions, records.series))
        jumps = np.diff(positions[order], prepend=0)
        is_new_series = np.diff(records.series[order], prepend=-1) != 0
        is_start = is_new_series | (jumps > longest_gap)
        ranked = np.cumsum(np.where(is_start, 1, jumps)) - 1
        steps, cells = int(ranked[-1]) + 1, np.empty_like(ranked)
        cells[order] = ranked
        _check_regular(records, order, frequency, np.where(is_new_series, 0, jumps), steps)
        columns = 3 * records.targets.shape[1] + records.past.shape[1] + records.known.shape[1]
        require_memory(8 * steps * (8 + columns), f"a series of {steps:,} steps")

        row = order[np.searchsorted(ranked, np.arange(steps), side="right") - 1]  # its latest
        starts = ranked[is_start]
        segment = np.searchsorted(starts, np.arange(steps), side="right") - 1
        first, last = starts[segment], np.append(starts[1:], steps)[segment] - 1
        series = records.series[row]
        series_start = np.searchsorted(series, series)
        kept = order[~is_closed[order]]
        targets, past, known = (
            _first_values(values[kept], cells[kept], steps)
            for values in (records.targets, records.past, records.known)
        )
        seen = _last_seen(targets, series_start)
        return cls(
            *(records.names, cells, records.stamps, series),
            positions[row] + np.arange(steps) - cells[row],
            *(records.stamps.offsets[row], first, last, _bridged(targets, seen, series), seen),
            *(_carried(past, series_start), _carried(known, series_start)),
            is_known=np.isnan(known).sum(axis=1) == 0,
        )

    def stamps(self, frequency: Frequency, steps: HostArray, ahead: int = 0) -> Stamps:
        return frequency.stamps(self.positions[steps] + ahead, self.offsets[steps])

    def times_from(self, frequency: Frequency, origins: HostArray, steps: range) -> list[str]:
        """Spell the times so many steps from each origin, as its series is stamped itself."""
        order = np.argsort(self.cells, kind="stable")
        starts, ends = np.searchsorted(self.cells[order], [self.first[origins], origins + 1])
        latest = (order[start:end][-LATEST_ROWS:] for start, end in zip(starts, ends, strict=True))
        return [time for rows in latest for time in frequency.times_from(self.given[rows], steps)]

    def series_ends(self) -> HostArray:
        return np.flatnonzero(np.diff(self.series, append=-1))

    def history_at(self, steps: HostArray) -> HostArray:
        """Count the steps from the start of each one's series up to it, long gaps included."""
        starts = np.searchsorted(self.series, self.series[steps])
        return np.asarray(self.positions[steps] - self.positions[starts] + 1)

    def called(self, series: int) -> str:
        """Name a series within a message, if there are names."""
        name = " ".join(map(quoted, self.names[series]))
        return name and f" in the series {name}"


def _check_regular(
    records: Records, order: HostArray, frequency: Frequency, jumps: HostArray, steps: int
) -> None:
    """`jumps` holds each sorted row's steps since the row before it in its series."""
    source = records.table.source
    distances = np.diff(records.stamps.instants[order], prepend=np.inf)
    is_apart = (distances > 0) & (np.diff(records.series[order], prepend=-1) == 0)
    if len(jumps := jumps[is_apart]) > 2:
        # Lost rows lengthen some distances. Another step changes nearly all, and all alike.
        low, high = np.quantile(distances[is_apart], [0.1, 0.9])
        least = REGULAR_SHARE if low == high else MIN_REGULAR_SHARE
        if (jumps == 1).mean() < least or np.median(jumps) == 0:
            own = Frequency.of(records.stamps, records.series, frequency.unit != "number")
            if own and own.step != frequency.step:
                raise DataError(f"{source} has rows {own}, but training has them {frequency}")
    if len(records) < (1 - MAX_MISSING_SHARE) * steps:
        raise DataError(
            f"{source} is too irregular to forecast: with rows {frequency}, {len(records):,} of "
            f"{steps:,} steps have one; resample it, or take its rows as steps by leaving the time "
            "out with --ignore"
        )


def _first_values(values: HostArray, cells: HostArray, steps: int) -> HostArray:
    """Return each step's first row, or NaN. A mean would let a later row change the past."""
    placed = np.full((steps, values.shape[1]), np.nan, values.dtype)
    is_first = np.diff(cells, prepend=-1) > 0
    placed[cells[is_first]] = values[is_first]
    return placed


def _last_seen(values: HostArray, series_start: HostArray) -> HostArray:
    steps = np.arange(len(values), dtype=np.int32)[:, None]
    seen = np.maximum.accumulate(np.where(np.isnan(values), -1, steps), axis=0)
    return np.where(seen >= series_start[:, None], seen, -1)


def _carried(values: HostArray, series_start: HostArray) -> HostArray:
    """Before its first value an input is 0, which is training's mean or no category."""
    if not np.isnan(values).any():
        return values
    seen = _last_seen(values, series_start)
    return np.where(seen >= 0, np.take_along_axis(values, seen, axis=0), np.float32(0))


def _bridged(values: HostArray, seen: HostArray, series: HostArray) -> HostArray:
    """Fill the gaps in place. At a series' ends they take its nearest value."""
    for column, before in zip(values.T, seen.T, strict=True):
        there, gaps = np.flatnonzero(~np.isnan(column)), np.flatnonzero(np.isnan(column))
        if len(there) and len(gaps):
            after = there[np.minimum(np.searchsorted(there, gaps), len(there) - 1)]
            after = np.where(series[after] == series[gaps], after, before[gaps])
            start = np.where(before[gaps] >= 0, before[gaps], after)
            share = (gaps - start) / np.maximum(after - start, 1)
            line = column[start] + share * (column[after] - column[start])
            column[gaps] = np.where(start >= 0, line, np.nan)
    return values
