"""A pool of worker processes on this machine, which all map one copy of the data.

They are new interpreters. A fork could not use CUDA, and multiprocessing's spawn would run the
user's script again.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import BinaryIO

from april_bp.core.errors import BackendError, StorageError
from april_bp.sweeps.jobs import Job
from april_bp.sweeps.trials import Outcome, setback
from april_bp.sweeps.worker import SAVING_SECONDS, Briefing
from april_bp.tasks.base import Prepared

ALIGNMENT = 64  # bytes: a cache line
THREAD_LIMITS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
# Ctrl-C reaches the whole process group, but it is the sweep that tells a worker to stop.
START = """\
import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
import json, sys; sys.path[:] = json.loads(sys.argv[2])
from april_bp.sweeps.worker import serve; serve(int(sys.argv[1]))"""


@dataclass(frozen=True)
class PoolSize:
    processes: int
    trials_each: int  # at once, in threads: more than one on a GPU
    most_threads: int  # of the CPU, for each trial


class _Worker:
    def __init__(self, briefing: Briefing) -> None:
        self.jobs: dict[str, Job] = {}
        self.shares_done: dict[str, float] | None = None  # None until it has started
        self.connection, theirs = Pipe()
        with theirs:
            path = json.dumps(list(map(str, sys.path)))
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", START, str(theirs.fileno()), path],
                pass_fds=(theirs.fileno(), briefing.data_file),
                stdin=subprocess.DEVNULL,
                env=os.environ | dict.fromkeys(THREAD_LIMITS, str(briefing.most_threads)),
            )
        self.send(briefing)

    def send(self, message: object) -> None:
        with suppress(OSError):  # a death shows as the end of what it sends
            self.connection.send(message)

    def end(self) -> int:
        self.connection.close()
        try:
            return self.process.wait(SAVING_SECONDS + 1)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


class ProcessPool:
    def __init__(
        self, size: PoolSize, data: Prepared, checkpoints: Path, checkpoint_interval: float | None
    ) -> None:
        self._size = size
        self._workers: list[_Worker] = []
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(data, protocol=5, buffer_callback=buffers.append)
        self._data_file, spans = _shared_file(buffers)
        self._briefing = Briefing(
            pickled,
            self._data_file.fileno(),
            spans,
            checkpoints,
            checkpoint_interval,
            size.trials_each,
            size.most_threads,
        )

    def has_room(self) -> bool:
        running = sum(len(worker.jobs) for worker in self._workers)
        return running < self._size.processes * self._size.trials_each

    def submit(self, job: Job) -> None:
        if len(self._workers) < self._size.processes:
            self._workers.append(_Worker(self._briefing))
        worker = min(self._workers, key=lambda each: len(each.jobs))
        worker.jobs[job.id] = job
        worker.send(job)

    def collect(self, seconds: float) -> list[Outcome]:
        outcomes = []
        ready = wait([worker.connection for worker in self._workers], seconds)
        for worker in [each for each in self._workers if each.connection in ready]:
            try:
                message = worker.connection.recv()
            except (EOFError, OSError):
                outcomes += self._bury(worker)
                continue
            if isinstance(message, Outcome):
                del worker.jobs[message.trial.id]
                outcomes.append(message)
            else:
                worker.shares_done = message
        return outcomes

    def shares_done(self) -> dict[str, float]:
        return {
            name: share
            for worker in self._workers
            for name, share in (worker.shares_done or {}).items()
            if name in worker.jobs
        }

    def close(self) -> None:
        for worker in self._workers:
            worker.connection.close()  # first for all, so that they save at the same time
        for worker in self._workers:
            worker.end()
        self._data_file.close()

    def _bury(self, worker: _Worker) -> list[Outcome]:
        self._workers.remove(worker)
        status = worker.end()
        if status > 0 and worker.shares_done is None:
            raise BackendError(f"a worker process could not start, and ended with status {status}")
        reason = f"its worker ended with status {status}"
        if status < 0:
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            reason = f"its worker was killed by signal {-status}{hint}"
        return [setback(job.id, job.values, reason) for job in worker.jobs.values()]


def _shared_file(buffers: list[pickle.PickleBuffer]) -> tuple[BinaryIO, list[slice]]:
    """Write the buffers to a file without a name, which no kind of death can leave behind."""
    has_memfd = hasattr(os, "memfd_create")
    file = open(os.memfd_create("april_bp data"), "wb") if has_memfd else tempfile.TemporaryFile()  # noqa: SIM115
    spans = []
    try:
        for buffer in buffers:
            start = file.seek(-(-file.tell() // ALIGNMENT) * ALIGNMENT)
            spans.append(slice(start, start + file.write(buffer.raw())))
        file.flush()
    except OSError as error:
        with suppress(OSError):
            file.close()
        raise StorageError(f"cannot share the data with the workers: {error.strerror}") from error
    return file, spans
