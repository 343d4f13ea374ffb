"""Checks a case's series, and then times them in turns.

Each library has a process of its own: their thread pools and CUDA contexts do not meet, and one
that crashes or hangs takes no other with it.
"""

import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from . import work, worker
from .work import Case, Series

PATIENCE_SECONDS = 400  # for one call to a worker, which may have to compile
CLEARLY_SLOWER = (1.6, 1.2)  # such a thread count of a peer is dropped after one round, or two


class Worker:
    def __init__(self, series: Series) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, context, worker.start, (series,))
        self._pid = self._pool.submit(os.getpid)
        self.submit = self._pool.submit

    def stop(self) -> None:
        with suppress(BrokenProcessPool, ProcessLookupError):
            self._pool.submit(int)  # raises if the process has died, and its id is no longer ours
            os.kill(self._pid.result(), signal.SIGKILL)
        self._pool.shutdown(cancel_futures=True)


class Workers:
    """Starts processes as series need them."""

    def __init__(self) -> None:
        self._running: dict[object, list[Worker]] = {}

    @staticmethod
    def _key(series: Series) -> object:
        return series.library, series.graphs, series.cores, series.instruction_set, series.copies

    def _of(self, series: Series) -> list[Worker]:
        if (key := self._key(series)) not in self._running:
            self._running[key] = [Worker(series) for _ in range(series.copies)]
        return self._running[key]

    def start(self, field: Sequence[Series]) -> None:
        for series in field:  # so that they come up at the same time
            self._of(series)

    def call(self, series: Series, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call a function in each of the series' processes at once."""
        futures = [each.submit(function, *arguments) for each in self._of(series)]
        try:
            return [future.result(PATIENCE_SECONDS) for future in futures]
        except (BrokenProcessPool, TimeoutError):
            for each in self._running.pop(self._key(series)):
                each.stop()
            raise

    def stop(self) -> None:
        while self._running:
            for each in self._running.popitem()[1]:
                each.stop()


@dataclass
class Entry:
    """One series in one case."""

    series: Series
    samples: list[float] = field(default_factory=list)
    execution: str = ""
    share: float = 1.0
    deviation: float | None = None
    failure: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples) if self.samples else float("inf")

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure, self.samples = f"{type(error).__name__}: {error}"[:500], []

    def record(self) -> dict[str, Any]:
        if self.failure:
            return {"library": self.series.library, "failure": self.failure}
        threads = self.series.threads if self.series.library != "april_bp" else None
        return {
            "library": self.series.library,
            "median": float(f"{self.median:.5g}"),
            "samples": [float(f"{sample:.4g}") for sample in self.samples],
            "execution": self.execution,
            "best_threads": threads,
            "share_timed": round(self.share, 4),
            "deviation": self.deviation and float(f"{self.deviation:.2g}"),
        }


def changed(case: Case, series: Series) -> Case:
    return replace(case, **dict(series.changes))


def check(case: Case, series: Series, answer: tuple[Case, list[work.Array]]) -> float:
    deviation = work.deviation(*answer)
    if not deviation <= work.allowed_deviation(case, series):
        raise ArithmeticError(f"its result is off the float64 reference by {deviation:.2g}")
    return deviation


def race(workers: Workers, case: Case, field: Sequence[Series], rounds: int) -> list[Entry]:
    """Return the fastest entry of each name."""
    entries = [Entry(series) for series in field]
    workers.start(field)
    for entry in entries:
        series, own_case = entry.series, changed(case, entry.series)
        with entry.recording_failure():
            if answer := workers.call(series, worker.answer, own_case, series)[0]:
                entry.deviation = check(own_case, series, answer)
                worker.settle()  # the reference ran on this process's BLAS
            entry.execution, entry.share = workers.call(series, worker.enter, own_case, series)[0]

    running = entries
    for turn in range(rounds):
        running = [entry for entry in running if not entry.failure]
        for entry in running[:: -1 if turn % 2 else 1]:  # so that a drift favours no one
            with entry.recording_failure():
                entry.samples.append(
                    max(workers.call(entry.series, worker.time_once, entry.series))
                )
        if turn < len(CLEARLY_SLOWER):
            best, factor = _fastest(running), CLEARLY_SLOWER[turn]
            running = [e for e in running if e.median <= factor * best[e.series.name].median]

    for entry in entries:
        if not entry.failure:
            with suppress(BrokenProcessPool):
                workers.call(entry.series, worker.leave)
    return list(_fastest(entries).values())


@contextmanager
def busy(processes: int) -> Iterator[None]:
    """Keep so many processes spinning. Each also ends with its parent."""
    spin = "import os; parent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"
    crowd = [subprocess.Popen([sys.executable, "-S", "-c", spin]) for _ in range(processes)]
    try:
        yield
    finally:
        for process in crowd:
            process.kill()
            process.wait()


def weigh(case: Case, field: Sequence[Series]) -> list[Entry]:
    """Measure each series' peak memory, in a new process."""
    entries = [Entry(series) for series in field]
    for entry in entries:
        workers = Workers()
        try:
            with entry.recording_failure():
                entry.samples = workers.call(
                    entry.series, worker.peak_megabytes, case, entry.series
                )
        finally:
            workers.stop()
    return entries


def _fastest(entries: Sequence[Entry]) -> dict[str, Entry]:
    names = dict.fromkeys(entry.series.name for entry in entries)
    return {
        name: min((e for e in entries if e.series.name == name), key=lambda entry: entry.median)
        for name in names
    }
