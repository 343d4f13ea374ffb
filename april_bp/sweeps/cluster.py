"""A pool on a Dask cluster. Each of its workers' threads trains one trial at a time."""

import hashlib
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from april_bp.core.errors import BackendError
from april_bp.sweeps.jobs import Job
from april_bp.sweeps.trial_runner import TrialRunner
from april_bp.sweeps.trials import Outcome, setback
from april_bp.tasks.base import Prepared

try:
    import distributed
except ImportError as error:
    raise BackendError(
        "a scheduler needs Dask: install april_bp's `dask` extra, or `pip install distributed`"
    ) from error

CONNECT_SECONDS = 10
JOBS_FOR_EACH_THREAD = 2  # so that a thread does not wait for the network

logger = logging.getLogger("april_bp")


class Host(distributed.WorkerPlugin):  # type: ignore[misc,unused-ignore]
    """Holds the data on each worker. Scattered data would die with a worker, but the scheduler
    keeps a plugin, and gives it to every worker that joins."""

    def __init__(self, data: Prepared, checkpoints: Path, checkpoint_interval: float | None):
        self._data, self._checkpoints, self._interval = data, checkpoints, checkpoint_interval

    def setup(self, worker: Any) -> None:
        self.runner = TrialRunner(
            self._data,
            self._checkpoints if self._checkpoints.is_dir() else None,  # on a shared file system
            self._interval,
            most_threads=1,
            shares_gpu=worker.state.nthreads > 1,
        )

    def teardown(self, worker: Any) -> None:
        self.runner.stop()


def run_trial(host: str, job: Job) -> Outcome:
    plugin: Any = distributed.get_worker().plugins[host]
    outcome: Outcome = plugin.runner.run(job)
    return outcome


class ClusterPool:
    def __init__(
        self,
        address: str,
        most_trials: int | None,
        data: Prepared,
        checkpoints: Path,
        checkpoint_interval: float | None,
    ) -> None:
        self._address, self._most_trials = address, most_trials
        self._jobs: dict[Any, Job] = {}  # by future
        self._news = threading.Event()
        self._threads: int | None = None
        # Named after the folder, so that a restart replaces the plugin of a sweep that was killed.
        place = f"{socket.gethostname()}:{checkpoints}".encode(errors="replace")
        self._host = f"april_bp-{hashlib.sha256(place).hexdigest()[:16]}"
        with self._explaining("cannot reach"):
            connect: Any = distributed.Client
            self._client = connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
        try:
            with self._explaining("cannot give the data to the workers (have all april_bp?) of"):
                host = Host(data, checkpoints, checkpoint_interval)
                self._client.register_plugin(host, name=self._host)
                self._count_threads()
        except BaseException:
            self.close()
            raise

    def has_room(self) -> bool:
        return len(self._jobs) < (self._most_trials or JOBS_FOR_EACH_THREAD * (self._threads or 1))

    def submit(self, job: Job) -> None:
        with self._explaining("lost"):
            future = self._client.submit(run_trial, self._host, job, pure=False)
            future.add_done_callback(lambda _: self._news.set())
        self._jobs[future] = job

    def collect(self, seconds: float) -> list[Outcome]:
        with self._explaining("lost"):
            self._news.wait(seconds)
            self._news.clear()
            self._count_threads()
            return [self._outcome(future) for future in list(self._jobs) if future.done()]

    def shares_done(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            if self._client.status == "running":
                self._client.cancel(list(self._jobs))
                self._client.unregister_worker_plugin(self._host)
        self._client.close()

    def _count_threads(self) -> None:
        before, self._threads = self._threads, sum(self._client.nthreads().values())
        if self._threads == 0 and before != 0:
            logger.warning("The scheduler at %s has no workers. Waiting for one.", self._address)

    def _outcome(self, future: Any) -> Outcome:
        job = self._jobs.pop(future)
        try:
            outcome: Outcome = future.result()
        except Exception as error:  # Dask has already tried a killed worker's task elsewhere
            return setback(job.id, job.values, f"{type(error).__name__}: {error}")
        return outcome

    @contextmanager
    def _explaining(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask passes on whatever its network and its workers raise
            raise BackendError(
                f"{failure} the Dask scheduler at {self._address}: {error or type(error).__name__}"
            ) from error
