"""Cores and memory as control groups limit them, on made-up cgroup files."""

import os

import pytest

from april_bp.core import machine
from april_bp.core.errors import TooLargeError

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
VERSION_1 = "4:memory:/job\n3:cpuset:/other\n2:cpu,cpuacct:/job\n"


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Return a function that puts this process into a control group, on a 16-core machine."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")

    def forget():
        machine._core_quota.cache_clear()
        machine.memory_limit.cache_clear()

    def join(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    forget()
    yield join
    forget()


def version_1_quota(quota):
    folder = "cpu,cpuacct/job"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/", {"cpu.max": "damaged"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", {"a/c/cpu.max": "100000 100000"}, 16),
        ("0::/host/path/not/mounted", {"cpu.max": "200000 100000"}, 2),
        (VERSION_1, version_1_quota(500000), 5),
        (VERSION_1, version_1_quota(-1), 16),
    ],
)
def test_cores_follow_the_quota(cgroup, membership, files, cores):
    cgroup(membership, files)
    assert machine.usable_cores() == cores


def test_cores_follow_a_changed_affinity(cgroup, monkeypatch):
    cgroup("0::/", {"cpu.max": "400000 100000"})
    assert machine.usable_cores() == 4
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 9})
    assert machine.usable_cores() == 2


def test_a_machine_without_control_groups_has_no_limits(cgroup):
    assert (machine.usable_cores(), machine.memory_limit()) == (16, PHYSICAL)


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": "max"}, PHYSICAL),
        ("0::/a/b", {"a/b/memory.max": 9000, "a/memory.max": 5000}, 5000),
        (VERSION_1, {"memory/job/memory.limit_in_bytes": 7000}, 7000),
        (VERSION_1, {"memory/job/memory.limit_in_bytes": 9223372036854771712}, PHYSICAL),
    ],
)
def test_memory_follows_the_limit(cgroup, membership, files, limit):
    cgroup(membership, files)
    assert machine.memory_limit() == limit


def test_too_much_memory_is_refused_with_both_sizes(cgroup):
    cgroup("0::/", {"memory.max": 2 * 10**6})
    machine.require_memory(2 * 10**6, "a net")
    with pytest.raises(TooLargeError, match=r"a net needs 1\.5 GB .* has 2\.0 MB"):
        machine.require_memory(15 * 10**8, "a net")
