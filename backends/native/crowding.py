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
# More threads are tried again soon, since a crowd is often just a BLAS's threads, which spin for a
# moment after their last call. Each try that finds the crowd still there lengthens the wait.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.1, 3.0


def _clocks() -> tuple[float, float, float]:
    return perf_counter(), thread_time(), getrusage(RUSAGE_SELF).ru_nivcsw


class Crowding:
    def __init__(self, most_threads: int) -> None:
        self.threads = self._most = most_threads
        self._elapsed = self._ran = self._preemptions = 0.0
        self._wait, self._retry_at = FIRST_WAIT_SECONDS, 0.0

    def start(self) -> None:
        self._started = _clocks()
        self.retry_if_due(self._started[0])

    def finish(self) -> None:
        ended = _clocks()
        self.observe(ended[0], *(b - a for a, b in zip(self._started, ended, strict=True)))

    def retry_if_due(self, now: float) -> None:
        if self.threads < self._most and now >= self._retry_at:
            self.threads, self._retry_at = min(2 * self.threads, self._most), now + self._wait

    def observe(self, now: float, elapsed: float, ran: float, preemptions: float) -> None:
        self._elapsed += elapsed
        self._ran += ran
        self._preemptions += preemptions
        if self._elapsed < JUDGED_SECONDS:
            return
        is_crowded = (
            self._ran < CROWDED_SHARE * self._elapsed
            and self._preemptions > CROWDED_PREEMPTIONS * self._elapsed
        )
        if is_crowded and self.threads > 1:
            self.threads, self._retry_at = self.threads // 2, now + self._wait
            self._wait = min(4 * self._wait, LONGEST_WAIT_SECONDS)
        elif not is_crowded and self.threads == self._most:
            self._wait = FIRST_WAIT_SECONDS
        self._elapsed = self._ran = self._preemptions = 0.0
