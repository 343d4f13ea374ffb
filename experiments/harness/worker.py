"""What runs inside a worker process. The functions here are called from the main one."""

import math
import os
import resource
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from .contestant import Contestant
from .work import Array, Case, Series

MIN_BUNCHES = 8  # in a timing, so that the cost of the call itself is not scaled up with them

_entered: dict[Series, Contestant] = {}


def start(series: Series) -> None:
    """Set what libraries read once, when they are imported."""
    if series.cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: series.cores])
    os.environ["JAX_PLATFORMS"] = "cuda" if series.on_gpu else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if series.on_gpu:  # there JAX takes 10 to 100 s to compile a case
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "april_bp", "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache.expanduser()))
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # nor is it written


def _kind(case: Case, series: Series) -> type[Contestant]:
    kind = import_module(f".with_{series.library}", __package__).TASKS[case.task]
    _set_threads(series)
    return kind


def _set_threads(series: Series) -> None:
    if series.threads and series.library == "sklearn":
        threadpool_limits(series.threads, user_api="blas")
    elif series.threads and series.library == "torch":
        sys.modules["torch"].set_num_threads(series.threads)


def answer(case: Case, series: Series) -> tuple[Case, list[Array]] | None:
    return _kind(case, series).answer(case, series)


def enter(case: Case, series: Series) -> tuple[str, float]:
    """Set up and warm up a contestant that takes about `series.seconds`.

    Return what it runs on, and its share of the case's work.
    """
    kind, is_training = _kind(case, series), case.task == "train"
    steps, most = (MIN_BUNCHES, case.steps + 1) if is_training else (1, 10**6)
    if series.seconds == math.inf:
        steps = most
    growth = math.inf
    while True:
        contestant = _entered[series] = kind(case, series, steps)
        warm_up = _seconds(contestant)
        went_as_foreseen = growth < 16 and warm_up > 0.7 * series.seconds
        if kind.has_fixed_steps or steps >= most or went_as_foreseen:
            break
        growth = series.seconds / _seconds(contestant)
        if growth < 1.4:
            break
        # A much shorter run says too little about a long one, so one in between is tried first.
        steps = int(steps * (growth if growth < 16 else growth / 8)) + 1
        steps = most if steps > 0.8 * most else steps
    settle()
    return contestant.execution, contestant.share


def time_once(series: Series) -> float:
    """Return the seconds for the whole case, scaled from the share that was run."""
    _set_threads(series)
    seconds = _seconds(_entered[series]) / _entered[series].share
    settle()
    return seconds


def leave() -> None:
    _entered.clear()


def peak_megabytes(case: Case, series: Series) -> float:
    """Load the data and train in this new process. A GPU's figure leaves out the CUDA context."""
    if series.on_gpu:
        from cupy.cuda.runtime import memGetInfo

        free = memGetInfo()[0]
    contestant = _kind(case, series)(case, series, case.steps + 1)
    contestant.run()
    if series.on_gpu:
        return (free - memGetInfo()[0]) / 1e6
    if sys.platform == "linux":  # there getrusage also counts the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _seconds(contestant: Contestant) -> float:
    started = time.perf_counter()
    contestant.run()
    return time.perf_counter() - started


def settle() -> None:
    """Wait until this process's thread pools stop spinning, so that they slow no one else."""
    for _ in range(40):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return
