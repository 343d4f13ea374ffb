"""The calendar as inputs. Each cycle is a table to look up, in NumPy and in ONNX alike."""

from functools import cache
from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray

from .evidence import explains

DAY = 86_400  # seconds
LEAP_CYCLE = 1461  # days, after which the calendar repeats from 1901 to 2099
# Idle inputs are learned by heart. They need fewer rows each once the target follows any cycle.
ROWS_PER_USEFUL_INPUT, ROWS_PER_INPUT = 5, 100
# Training must span so many days, or the date itself says all that the cycle could.
MIN_DAYS = {"weekday": 7, "hour": 1, "season": 360, "day of month": 90}


class Cycle(NamedTuple):
    """A time's inputs are table[floor(seconds / step) % len(table)]. Saved models rely on these."""

    step: int
    table: HostArray  # (slots, inputs) float32

    def slots(self, seconds: HostArray) -> HostArray:
        return np.asarray(np.floor(seconds / self.step).astype(np.int64) % len(self.table))


@cache
def cycle(name: str) -> Cycle:
    if name == "weekday":
        return Cycle(DAY, np.roll(np.eye(7, dtype=np.float32), 3, axis=1))  # from a Thursday
    if name == "hour":
        return Cycle(300, _waves(np.arange(0, DAY, 300) / DAY, harmonics=3))
    days = np.arange(LEAP_CYCLE).astype("datetime64[D]")
    length = {"season": np.timedelta64(1, "Y"), "day of month": np.timedelta64(1, "M")}[name]
    period = days.astype(f"datetime64[{np.datetime_data(length.dtype)[0]}]")
    start, end = period.astype(days.dtype), (period + length).astype(days.dtype)
    return Cycle(DAY, _waves((days - start) / (end - start), harmonics=2))


def cycles_in(seconds: HostArray, answers: HostArray) -> list[str]:
    """Name the cycles that these training times, none of them missing, can teach."""
    slots = {name: cycle(name).slots(seconds) for name in MIN_DAYS}
    names = [
        name
        for name, days in MIN_DAYS.items()
        if np.ptp(seconds) >= days * DAY
        if np.ptp(cycle(name).table[np.flatnonzero(np.bincount(slots[name]))], axis=0).any()
    ]
    inputs = np.cumsum([cycle(name).table.shape[1] for name in names])
    count = np.count_nonzero(inputs * ROWS_PER_INPUT <= len(seconds))
    if count < len(names) and any(explains(cycle(n).table[slots[n]], answers) for n in names):
        count = np.count_nonzero(inputs * ROWS_PER_USEFUL_INPUT <= len(seconds))
    return names[:count]


def _waves(phases: HostArray, harmonics: int) -> HostArray:
    angles = 2 * np.pi * np.outer(phases, np.arange(1, harmonics + 1))
    # Rounded, so that a run resumes on a machine whose sine differs in the last bit.
    return np.hstack([np.sin(angles), np.cos(angles)]).round(4).astype(np.float32) + np.float32(0)
