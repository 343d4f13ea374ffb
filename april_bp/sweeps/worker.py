"""A local worker process. It gets a Briefing and then jobs, and ends when its connection does.

So a worker never outlives its sweep, even one that was killed.
"""

import mmap
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from april_bp.sweeps.jobs import Job
from april_bp.sweeps.trial_runner import TrialRunner

PROGRESS_SECONDS = 0.25
SAVING_SECONDS = 20.0  # at most, for the checkpoints of a worker that was told to stop


@dataclass(frozen=True)
class Briefing:
    data: bytes  # the pickled data, without its arrays' contents
    data_file: int  # the descriptor of the file that has those
    spans: list[slice]  # where each lies in it
    checkpoints: Path
    checkpoint_interval: float | None
    trials_at_once: int
    most_threads: int


def serve(descriptor: int) -> None:
    """Send back each job's Outcome, and now and then a dict of how far each job has come."""
    connection, sending, terminated = Connection(descriptor), threading.Lock(), threading.Event()

    def send(message: object) -> None:
        with sending, suppress(OSError):
            connection.send(message)

    def work(job: Job) -> None:
        send(runner.run(job))

    try:
        briefing: Briefing = connection.recv()
    except (EOFError, OSError):
        return
    runner = _runner(briefing)
    runner.take_over_warnings()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    send({})  # tells that the start went well
    threads = ThreadPoolExecutor(briefing.trials_at_once)
    with suppress(EOFError, OSError):
        while not terminated.is_set():
            if connection.poll(PROGRESS_SECONDS):
                threads.submit(work, connection.recv())
            else:
                send(runner.shares_done())
    runner.stop()
    deadline = time.monotonic() + SAVING_SECONDS
    while runner.is_training and time.monotonic() < deadline:
        time.sleep(0.005)
    os._exit(0)  # without waiting for a thread that waits for a GPU, and has nothing to save


def _runner(briefing: Briefing) -> TrialRunner:
    shared = memoryview(mmap.mmap(briefing.data_file, 0, access=mmap.ACCESS_READ))
    return TrialRunner(
        pickle.loads(briefing.data, buffers=[shared[span] for span in briefing.spans]),
        briefing.checkpoints,
        briefing.checkpoint_interval,
        most_threads=briefing.most_threads,
        shares_gpu=briefing.trials_at_once > 1,
    )
