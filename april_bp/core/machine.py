"""The cores and memory that this process may really use, container limits included."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from april_bp.core.errors import TooLargeError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield this process's control group and its ancestors, each of which can set a limit."""
    for line in _words(CGROUP_MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):  # version 2, or version 1
            folder = Path(group.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / part for part in (folder, *folder.parents))


@cache
def _core_quota() -> float:
    quota = math.inf
    for folder in _cgroup_folders("cpu"):
        words = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():  # no limit reads "max" or "-1"
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def usable_cores() -> int:
    """Count the cores that the affinity mask and the control group's quota leave us."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(cores or 1, _core_quota())))


@cache
def memory_limit() -> int:
    """Return the bytes of physical memory, or the control group's limit where that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroup_folders("memory"):
        words = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def format_bytes(count: int) -> str:
    """Write a size as people read it, such as `1.5 GB`."""
    if count >= 10**18:
        return "over 1,000,000 TB"
    for unit, size in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} bytes"


def require_memory(needed: int, purpose: str) -> None:
    """Refuse, before it is allocated, what could never fit into this machine's memory."""
    if needed > memory_limit():
        raise TooLargeError(
            f"{purpose} needs {format_bytes(needed)} of memory, "
            f"but this machine has {format_bytes(memory_limit())}"
        )
