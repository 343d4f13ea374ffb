"""Runs the workers on fewer threads while other programs compete for the cores, if that is faster.

Threads that meet every few microseconds only advance while all of them are running. The plan's
workers stay as they are, so this changes the speed and never the result.
"""

import os
from collections.abc import Callable
from resource import RUSAGE_SELF, getrusage
from time import perf_counter, thread_time

JUDGED_SECONDS = 0.1  # several of the scheduler's time slices
# Crowded: the calling thread ran for less than this share of that time, and not merely because
# its part of the work is smaller, since threads were also thrown off their cores this often, or
# the host of a virtual machine took the cores away for the rest of that time.
CROWDED_SHARE = 0.75
CROWDED_PREEMPTIONS = 100  # for each second that it ran
# Where fewer threads have their cores to themselves, more are tried again soon, since a crowd is
# often just a BLAS's threads, which spin for a moment after their last call. Each try that finds
# the crowd still there lengthens the wait.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.1, 3.0


def _clocks() -> tuple[float, float, float]:
    return perf_counter(), thread_time(), getrusage(RUSAGE_SELF).ru_nivcsw


def stolen_seconds() -> float:
    """How long this virtual machine's cores have waited for their host. Only Linux tells."""
    try:
        with open("/proc/stat", "rb") as stat:
            return int(stat.readline().split()[8]) / os.sysconf("SC_CLK_TCK")
    except (OSError, IndexError):
        return 0.0


class Crowding:
    def __init__(self, most_threads: int, stolen: Callable[[], float] = stolen_seconds) -> None:
        self.threads = self._most = most_threads
        self._read_stolen, self._stolen = stolen, stolen()
        self._rows = self._elapsed = self._ran = self._preemptions = 0.0
        self._speeds: dict[int, float] = {}  # rows a second, as last seen on so many threads
        self._wait, self._retry_at = FIRST_WAIT_SECONDS, 0.0

    def start(self) -> None:
        self._started = _clocks()

    def finish(self, rows: int) -> None:
        ended = _clocks()
        self.observe(ended[0], rows, *(b - a for a, b in zip(self._started, ended, strict=True)))

    def observe(
        self, now: float, rows: int, elapsed: float, ran: float, preemptions: float
    ) -> None:
        self._rows += rows
        self._elapsed += elapsed
        self._ran += ran
        self._preemptions += preemptions
        if self._elapsed < JUDGED_SECONDS:
            return
        self._speeds[self.threads] = self._rows / self._elapsed
        before, self._stolen = self._stolen, self._read_stolen()
        if self._ran < CROWDED_SHARE * self._elapsed and (
            self._preemptions > CROWDED_PREEMPTIONS * self._ran
            or self._stolen - before > (1 - CROWDED_SHARE) * self._elapsed
        ):
            self._make_room(now)
        elif self.threads == self._most:
            self._speeds, self._wait = {}, FIRST_WAIT_SECONDS
        elif now >= self._retry_at:
            self.threads = min(2 * self.threads, self._most)
        self._rows = self._elapsed = self._ran = self._preemptions = 0.0

    def _make_room(self, now: float) -> None:
        """Take the fastest count so far. If that is the lowest one tried, try half of it."""
        fastest = max(self._speeds, key=self._speeds.__getitem__)
        self.threads = (
            max(1, fastest // 2) if fastest == min(self._speeds) == self.threads else fastest
        )
        self._retry_at = now + self._wait
        self._wait = min(4 * self._wait, LONGEST_WAIT_SECONDS)
