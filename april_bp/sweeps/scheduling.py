"""Decides how many trials run at once and where, and keeps the pools fed."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Protocol

from april_bp.backends.cuda.choice import free_gpus, gpu_states
from april_bp.backends.sharing import NETS_ON_A_GPU
from april_bp.core import charts, checks
from april_bp.core.errors import BackendError, SettingError
from april_bp.core.interrupts import HeldSignals
from april_bp.core.machine import usable_cores
from april_bp.datasets import Splits
from april_bp.sweeps.folder import Folder
from april_bp.sweeps.jobs import Job
from april_bp.sweeps.processes import PoolSize, ProcessPool
from april_bp.sweeps.progress import Progress
from april_bp.sweeps.trial_runner import RowsAlone
from april_bp.sweeps.trials import Outcome
from april_bp.tasks.base import Prepared

POLL_SECONDS = 0.2
# A GPU's long trials mostly wait for it, and its short ones for Python. So one place in so many
# goes to the shortest that are left.
SHORT_ONE_IN = 4
TRIALS_ON_A_GPU = NETS_ON_A_GPU * SHORT_ONE_IN // (SHORT_ONE_IN - 1)
# Trials that were killed or lacked memory get two more rounds, each with less company.
ROUNDS: tuple[Callable[[int], int], ...] = (lambda n: n, lambda n: -(-n // 2), lambda n: 1)


class Pool(Protocol):
    def has_room(self) -> bool: ...
    def submit(self, job: Job) -> None: ...

    def collect(self, seconds: float) -> list[Outcome]:
        """Wait at most so long for news, and return the outcomes that came."""

    def shares_done(self) -> dict[str, float]:
        """Tell how far the running jobs have come, where that is known."""

    def close(self) -> None:
        """Stop the running jobs, which save their checkpoints."""


@dataclass(frozen=True)
class Resources:
    workers: int | None
    max_gpus: int | None
    scheduler: str | None
    checkpoint_interval: float | None

    def __post_init__(self) -> None:
        for name in ("workers", "max_gpus"):
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name), minimum=1)
        if self.checkpoint_interval is not None:
            checks.real_number("checkpoint_interval", self.checkpoint_interval)
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler):
            raise SettingError(f"scheduler must be an address, not {self.scheduler!r}")
        if self.scheduler and self.max_gpus:
            raise SettingError("max_gpus is for this machine; a cluster's workers have their own")


def cpu_pool_size(jobs: Sequence[Job], workers: int | None) -> PoolSize:
    """Fit processes times threads to the cores. Processes come first: they wait for no barrier."""
    cores = usable_cores()
    asked = max(job.values["threads"] or 1 for job in jobs)
    processes = min(workers or max(1, cores // asked), len(jobs))
    return PoolSize(processes, trials_each=1, most_threads=max(asked, cores // processes))


def gpu_pool_size(jobs: Sequence[Job], workers: int | None, max_gpus: int | None) -> PoolSize:
    """Give each free GPU a process. That claims one by itself, as any run does."""
    free = len(free_gpus()) if jobs[0].values["device"] == "auto" else 1
    processes = max(1, min(free, max_gpus or free, len(jobs)))
    return PoolSize(processes, min(workers or TRIALS_ON_A_GPU, -(-len(jobs) // processes)), 1)


class _Queue(deque[Job]):
    """The jobs that wait, longest first."""

    def __init__(self, jobs: Sequence[Job], mixes: bool) -> None:
        super().__init__(jobs)
        self._mixes, self._short = mixes, set[str]()

    def take(self, running: Collection[str]) -> Job:
        self._short.intersection_update(running)
        if self._mixes and len(self._short) < (len(running) + 1) // SHORT_ONE_IN:
            self._short.add(self[-1].id)
            return self.pop()
        return self.popleft()


class Scheduler:
    def __init__(self, data: Prepared, folder: Folder, resources: Resources) -> None:
        self._data, self._folder, self._resources = data, folder, resources

    def divide(self, jobs: Sequence[Job]) -> dict[str, list[Job]]:
        """Group jobs by where they run, longest first. A backend that is missing is refused."""
        places: dict[str, list[Job]] = {}
        for job in sorted(jobs, key=lambda job: -job.cost):
            if self._resources.scheduler:
                place = "cluster"
            else:
                place = "gpu" if job.backend() == "cupy" else "cpu"
            places.setdefault(place, []).append(job)
        if "gpu" in places:
            places["gpu"] = _for_gpus(places["gpu"])
        return places

    def cores(self, places: dict[str, list[Job]]) -> int:
        """Count the cores of this machine that the jobs keep busy."""
        if "cpu" not in places:
            return 1
        size = cpu_pool_size(places["cpu"], self._resources.workers)
        return size.processes * (places["cpu"][0].values["threads"] or size.most_threads)

    def run(self, places: dict[str, list[Job]], progress: Progress, signals: HeldSignals) -> None:
        """Store an outcome for every job, or return early if a signal comes."""
        for place, jobs in places.items():
            for thinned in ROUNDS:
                if jobs and not signals.pending:
                    with closing(self._open(place, jobs, thinned)) as pool:
                        queue = _Queue(jobs, mixes=place == "gpu")
                        jobs = self._feed(pool, queue, progress, signals, thinned is ROUNDS[-1])

    def _open(self, place: str, jobs: list[Job], thinned: Callable[[int], int]) -> Pool:
        resources = self._resources
        shared = (self._as_sent(jobs), self._folder.checkpoints, resources.checkpoint_interval)
        if resources.scheduler:
            from april_bp.sweeps.cluster import ClusterPool

            most = resources.workers if thinned is ROUNDS[0] else thinned(len(jobs))
            return ClusterPool(resources.scheduler, most, *shared)
        if place == "cpu":
            size = cpu_pool_size(jobs, thinned(cpu_pool_size(jobs, resources.workers).processes))
            return ProcessPool(size, *shared)

        size = gpu_pool_size(jobs, resources.workers, resources.max_gpus)
        return ProcessPool(replace(size, trials_each=thinned(size.trials_each)), *shared)

    def _as_sent(self, jobs: Sequence[Job]) -> Prepared:
        """Convert the inputs to float32 here, or each worker would make a copy of its own."""
        whole = splits = self._data.splits
        if all(job.values["precision"] != "float64" for job in jobs):
            splits = Splits(*(part and part._in_float32() for part in vars(whole).values()))
        members = [splits if own is whole else own for own in self._data.members]
        return RowsAlone(splits, members=members, start=self._data.start)

    def _feed(
        self, pool: Pool, waiting: _Queue, progress: Progress, signals: HeldSignals, is_last: bool
    ) -> list[Job]:
        """Run the jobs, and return those that deserve another round."""
        again = []
        running: dict[str, Job] = {}
        while (waiting or running) and not signals.pending:
            outcomes = pool.collect(POLL_SECONDS) if running else []
            ended = [(running.pop(outcome.trial.id), outcome) for outcome in outcomes]
            while waiting and pool.has_room():  # before the disk is waited for
                job = waiting.take(running)
                running[job.id] = job
                pool.submit(job)
            charts.preload()  # for the report, while the workers start
            for job, outcome in ended:
                if outcome.may_pass_later and not is_last:
                    again.append(job)
                else:
                    self._folder.store(outcome)
                    progress.report(job, outcome.trial)
            shares = pool.shares_done().items()
            progress.move_to(sum(running[name].cost * share for name, share in shares))
        return again


def _for_gpus(jobs: list[Job]) -> list[Job]:
    device, waits = jobs[0].values["device"], jobs[0].values["wait_for_gpu"]
    if isinstance(device, int) and 0 < (count := len(gpu_states())) <= device:
        raise BackendError(f"there is no GPU {device}; this machine's are 0 to {count - 1}")
    if waits and device == "auto" and free_gpus():
        # A GPU that this process holds is free to us, but a worker would wait for it for ever.
        return [replace(job, values=job.values | {"wait_for_gpu": False}) for job in jobs]
    return jobs
