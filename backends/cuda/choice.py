"""Chooses a GPU that no other process uses. Nothing here needs CuPy or starts CUDA.

Two runs that start together see the same GPU as idle, so a run also holds a file lock for its
GPU until it ends. The lock is shared, so that a GPU stays taken until its last run has ended.
"""

import fcntl
import logging
import os
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from april_bp.core.errors import BackendError
from april_bp.core.machine import format_bytes

from ..base import UnusableGpuError
from .driver import Reading, explain_missing_cuda, has_context, read_gpus, visible_gpus

__all__ = [
    "GpuState",
    "check_any_usable",
    "claim_gpu",
    "explain_crowding",
    "explain_missing_cuda",
    "free_gpus",
    "gpu_states",
]

# Not TMPDIR, which often differs from user to user and from job to job.
LOCK_FOLDER = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())
POLL_SECONDS = 1.0
QUEUE_SECONDS = 10.0  # choosing takes far less, so whoever takes longer is stuck

# In a container the list of processes can be empty, and then only these tell that a GPU is in use.
# An idle GPU has a few megabytes in use, or a few hundred if it draws a desktop.
IDLE_MEMORY = 1 << 30
IDLE_UTILIZATION = 20  # percent

logger = logging.getLogger("april_bp")

_choosing = threading.Lock()
_claimed: dict[str, int | None] = {}  # UUID -> the descriptor that holds its lock


@dataclass(frozen=True)
class GpuState:
    """A GPU that CUDA can see. Its `reading` has None for what the driver does not tell."""

    reading: Reading
    busy_because: str | None  # None: no other process is using it

    def __str__(self) -> str:
        gpu = self.reading
        parts = [f"busy ({self.busy_because})" if self.busy_because else "free"]
        if gpu.memory_used is not None and gpu.memory_total is not None:
            parts.append(f"{format_bytes(gpu.memory_used)} of {format_bytes(gpu.memory_total)}")
        if gpu.utilization is not None:
            parts.append(f"{gpu.utilization}% load")
        return f"{gpu.name}: {', '.join(parts)}"


def gpu_states() -> list[GpuState]:
    """Describe the GPUs that CUDA_VISIBLE_DEVICES leaves; none if NVML cannot be asked."""
    readings = visible_gpus(read_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    with _in_turn():
        return [GpuState(gpu, _busy_because(gpu)) for gpu in readings]


def free_gpus() -> list[str]:
    """Return the UUIDs of the free GPUs. One of them in CUDA_VISIBLE_DEVICES pins a worker."""
    return [state.reading.uuid for state in gpu_states() if not state.busy_because]


def claim_gpu(
    uuids: Sequence[str], device: int | str, wait: bool, unusable: Mapping[int, str] | None = None
) -> int:
    """Take a GPU until this process ends, and return its place in `uuids`, CUDA's ordinal.

    "auto" keeps to the GPU that this process already has. Otherwise it takes a free one, and if
    there is none it shares the least loaded, or with `wait` waits. A number takes that GPU.
    `unusable` says why some ordinals cannot be taken.
    """
    if not uuids:
        raise BackendError("CUDA sees no GPU; check CUDA_VISIBLE_DEVICES")
    if device == "auto":
        wanted = dict(enumerate(uuids))
    elif isinstance(device, int) and 0 <= device < len(uuids):
        wanted = {device: uuids[device]}
    else:
        choices = ", ".join(map(str, range(len(uuids))))
        raise BackendError(f"there is no GPU {device!r}; choose from auto, {choices}")
    check_any_usable(wanted, unusable := unusable or {})
    wanted = {ordinal: uuid for ordinal, uuid in wanted.items() if ordinal not in unusable}
    with _choosing:
        ordinals = {uuid: ordinal for ordinal, uuid in wanted.items()}
        for uuid in _claimed:
            if uuid in ordinals:
                return ordinals[uuid]
        announce = True
        while (ordinal := _try_to_claim(wanted, wait, announce)) is None:
            announce = False
            time.sleep(POLL_SECONDS)
        return ordinal


def check_any_usable(ordinals: Collection[int], unusable: Mapping[int, str]) -> None:
    if ordinals and all(ordinal in unusable for ordinal in ordinals):
        first = min(ordinals)
        raise UnusableGpuError(f"GPU {first} cannot be used: {unusable[first]}")


def explain_crowding(uuid: str) -> str:
    """Return a clause on what fills a GPU, or nothing where NVML does not tell."""
    for gpu in read_gpus():
        if gpu.uuid[4:] == uuid[4:] and gpu.memory_used is not None and gpu.memory_total:
            sizes = f"{format_bytes(gpu.memory_used)} of {format_bytes(gpu.memory_total)}"
            others = f", and {_processes(len(gpu.processes))}" if gpu.processes else ""
            return f": {sizes} are in use{others}"
    return ""


def _try_to_claim(wanted: dict[int, str], wait: bool, announce: bool) -> int | None:
    with _in_turn():
        # CUDA writes "GPU-" before the UUID of a MIG slice too, where NVML writes "MIG-".
        known = {gpu.uuid[4:]: gpu for gpu in read_gpus()}
        gpus = {ordinal: known.get(uuid[4:], Reading(uuid)) for ordinal, uuid in wanted.items()}
        reasons = {ordinal: _busy_because(gpu) for ordinal, gpu in gpus.items()}
        free = [ordinal for ordinal, reason in reasons.items() if not reason]
        chosen = free[0] if free else min(gpus, key=lambda ordinal: _load(gpus[ordinal]))
        if free or not wait:
            _claimed[wanted[chosen]] = _hold(wanted[chosen][4:])
    if not free and announce:
        busy = "; ".join(f"GPU {ordinal}: {reason}" for ordinal, reason in reasons.items())
        outcome = "Waiting" if wait else f"Sharing GPU {chosen}; --wait-for-gpu would wait"
        logger.warning("No free GPU (%s). %s.", busy, outcome)
    return chosen if free or not wait else None


def _busy_because(gpu: Reading) -> str | None:
    is_ours = any(uuid[4:] == gpu.uuid[4:] for uuid in tuple(_claimed))
    if not is_ours and _is_locked(gpu.uuid[4:]):
        return "another april_bp run has it"
    if is_ours or os.getpid() in gpu.processes or has_context(gpu.uuid):
        # Memory and load may be our own. In a container we are listed under a foreign id.
        count = max(0, len(gpu.processes) - 1)
        return _processes(count) if count else None
    if gpu.processes:
        return _processes(len(gpu.processes))
    if (gpu.memory_used or 0) > IDLE_MEMORY and not gpu.draws_a_display:
        return f"{format_bytes(gpu.memory_used or 0)} of its memory is in use"
    if (gpu.utilization or 0) > IDLE_UTILIZATION and not gpu.draws_a_display:
        return f"its load is {gpu.utilization}%"
    return None


def _processes(count: int) -> str:
    return "another process uses it" if count == 1 else f"{count} other processes use it"


def _load(gpu: Reading) -> tuple[bool, int, int, float]:
    share = (gpu.memory_used or 0) / (gpu.memory_total or 1)
    is_full = share > 0.9  # an idle GPU without room is no use
    return is_full, (gpu.utilization or 0) // 10, len(gpu.processes), share


def _hold(name: str) -> int | None:
    """Return a descriptor that holds the lock, or None if it cannot be had."""
    try:
        return _locked_descriptor(name, fcntl.LOCK_SH)
    except OSError:
        return None


def _is_locked(name: str) -> bool:
    try:
        os.close(_locked_descriptor(name, fcntl.LOCK_EX))
    except OSError as error:
        return isinstance(error, BlockingIOError)  # without lock files, NVML alone decides
    return False


def _locked_descriptor(name: str, mode: int) -> int:
    # filelock has no shared mode, and its files cannot be opened by a second user of /tmp.
    path = LOCK_FOLDER / f"april_bp-gpu-{name}.lock"
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(FileExistsError):
        created = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        os.close(created)
    descriptor = os.open(path, flags)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def _in_turn() -> Iterator[None]:
    """Let one process at a time look and choose, so that no one's look counts as a claim."""
    deadline, descriptor = time.monotonic() + QUEUE_SECONDS, None
    while descriptor is None and time.monotonic() < deadline:
        try:
            descriptor = _locked_descriptor("queue", fcntl.LOCK_EX)
        except BlockingIOError:
            time.sleep(0.01)
        except OSError:
            break
    try:
        yield
    finally:
        if descriptor is not None:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked meanwhile has a copy
            os.close(descriptor)


def _forget_claims() -> None:
    global _choosing
    _choosing = threading.Lock()
    for descriptor in _claimed.values():
        if descriptor is not None:
            os.close(descriptor)
    _claimed.clear()


# A forked child cannot use its parent's GPU, so it must not keep it locked.
os.register_at_fork(after_in_child=_forget_claims)
