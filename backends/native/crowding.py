"""Runs the workers on fewer threads while other programs compete for the cores.

Threads that meet every few microseconds only advance while all of them are running. The plan's
workers stay as they are, so this changes the speed and never the result.
"""

from resource import RUSAGE_SELF, getrusage
from time import perf_counter, thread_time

JUDGED_SECONDS = 0.1  # several of the scheduler's time slices
# Crowded: the calling thread ran for less than this share of that time, and not merely because
# its part of the work is smaller, since threads were also thrown off their cores this often.
CROWDED_SHARE = 0.75
CROWDED_PREEMPTIONS = 100  # a second
RETRY_SECONDS = 3.0


def _clocks() -> tuple[float, float, float]:
    return perf_counter(), thread_time(), getrusage(RUSAGE_SELF).ru_nivcsw


class Crowding:
    def __init__(self, most_threads: int) -> None:
        self.threads = self._most = most_threads
        self._elapsed = self._ran = self._preemptions = self._since_change = 0.0

    def start(self) -> None:
        self._started = _clocks()

    def finish(self) -> None:
        self.observe(*(now - then for now, then in zip(_clocks(), self._started, strict=True)))

    def observe(self, elapsed: float, ran: float, preemptions: float) -> None:
        self._elapsed += elapsed
        self._ran += ran
        self._preemptions += preemptions
        self._since_change += elapsed
        if self._elapsed < JUDGED_SECONDS:
            return
        is_crowded = (
            self._ran < CROWDED_SHARE * self._elapsed
            and self._preemptions > CROWDED_PREEMPTIONS * self._elapsed
        )
        if is_crowded and self.threads > 1:
            self.threads, self._since_change = self.threads // 2, 0.0
        elif self._since_change > RETRY_SECONDS:
            self.threads, self._since_change = min(2 * self.threads, self._most), 0.0
        self._elapsed = self._ran = self._preemptions = 0.0
