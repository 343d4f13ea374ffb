"""The choice of a GPU, on NVML's answers played back, with real locks and real processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from april_bp.backends.cuda import choice, driver
from april_bp.core.errors import BackendError
from tests import CHECKOUT
from tests.backends.played_back_nvml import MB, MPS_PID, PlayedBackNvml, gpu, recorded


@pytest.fixture
def start_run(tmp_path):
    """Return a function that starts a process, which claims a GPU and keeps it."""
    code = (
        "import sys, pathlib; sys.modules['pynvml'] = None\n"
        "from april_bp.backends.cuda import choice\n"
        "choice.LOCK_FOLDER = pathlib.Path(sys.argv[1])\n"
        "print(choice.claim_gpu(sys.argv[2:], 'auto', False), flush=True); sys.stdin.read()"
    )
    runs = []

    def start(uuids):
        command = [sys.executable, "-c", code, str(tmp_path), *uuids]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        runs.append(subprocess.Popen(command, cwd=CHECKOUT, **pipes))
        return runs[-1]

    yield start
    for run in runs:
        with run:
            run.kill()


def test_the_choice_among_recorded_h200s(machine):
    uuids = machine(recorded("training", 0), recorded("idle", 1), recorded("training", 2))
    busy, idle, _ = driver.read_gpus()
    assert (busy.processes, busy.utilization, busy.memory_used) == ((625, 624), 88, 2092826624)
    assert (idle.name, idle.processes, idle.memory_used) == ("NVIDIA H200", (), 0)
    assert choice.free_gpus() == [uuids[1]]
    assert choice.claim_gpu(uuids, "auto", False) == 1


@pytest.mark.parametrize(
    "busy",
    [
        gpu(0, used=600 * MB, pids=[4242]),
        gpu(0, used=30_000 * MB),  # a container hides the processes
        gpu(0, load=97, ComputeRunningProcesses=None),
        gpu(0, pids=[4242], MemoryInfo=None, UtilizationRates=None),
        gpu(0, pids=[os.getpid(), 4242]),
    ],
)
def test_auto_passes_over_a_busy_gpu(machine, busy, caplog):
    uuids = machine(busy, gpu(1), gpu(2))
    assert choice.free_gpus() == uuids[1:]
    assert choice.claim_gpu(uuids, "auto", wait=False) == 1
    assert not caplog.records


@pytest.mark.parametrize(
    "free",
    [
        gpu(0, used=620 * MB),  # an old driver counts its own reserve
        gpu(0, used=2_000 * MB, load=30, DisplayActive=1),
        gpu(0, used=30_000 * MB, load=100, pids=[os.getpid()]),
        gpu(0, MemoryInfo=None, UtilizationRates=None, ComputeRunningProcesses=None, Name=None),
    ],
)
def test_a_gpu_that_no_one_else_computes_on_is_free(machine, free):
    assert choice.claim_gpu(machine(free, gpu(1)), "auto", wait=False) == 0


def test_our_own_context_under_a_foreign_id_is_no_other_user(machine, monkeypatch):
    uuids = machine(gpu(0, used=5_000 * MB, pids=[4242]), gpu(1, pids=[4242, 4243]))
    monkeypatch.setattr(choice, "has_context", lambda uuid: True)
    assert choice.free_gpus() == uuids[:1]


def test_gpus_are_matched_by_uuid_and_not_by_index(machine):
    uuids = machine(gpu(0), gpu(1, pids=[4242]), None, gpu(3))  # one has fallen off the bus
    assert choice.claim_gpu([uuids[1], uuids[2]], "auto", wait=False) == 1


def test_a_process_keeps_its_gpu_in_every_thread(machine):
    uuids = machine(gpu(0, pids=[4242]), gpu(1), gpu(2))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: choice.claim_gpu(uuids, "auto", False), range(8))) == {1}
    machine(gpu(0), gpu(1, used=9_000 * MB, load=100, pids=[777]), gpu(2))
    assert choice.claim_gpu(uuids, 2, wait=False) == 2
    assert choice.claim_gpu(uuids, "auto", wait=True) == 1
    assert choice.free_gpus() == uuids


def test_with_all_busy_the_least_loaded_that_has_room_is_shared(machine, caplog):
    uuids = machine(
        gpu(0, load=95, pids=[1]), gpu(1, used=81_000 * MB, pids=[2]), gpu(2, load=40, pids=[3, 4])
    )
    assert choice.claim_gpu(uuids, "auto", wait=False) == 2
    assert "GPU 2: 2 other processes use it). Sharing GPU 2" in caplog.text


def test_a_number_takes_that_gpu_even_if_it_is_busy(machine, caplog):
    assert choice.claim_gpu(machine(gpu(0), gpu(1, pids=[4242])), 1, wait=False) == 1
    assert "Sharing GPU 1" in caplog.text


@pytest.mark.parametrize(("device", "expected"), [("auto", 1), (0, 0)])
def test_waiting_ends_when_a_gpu_comes_free(machine, monkeypatch, caplog, device, expected):
    both_busy = gpu(0, pids=[1]), gpu(1, pids=[2])
    later = iter([both_busy, (gpu(0, pids=[1]), gpu(1)), (gpu(0), gpu(1))])
    clock = SimpleNamespace(sleep=lambda _: machine(*next(later)), monotonic=lambda: 0)
    monkeypatch.setattr(choice, "time", clock)
    assert choice.claim_gpu(machine(*both_busy), device, wait=True) == expected
    assert len(list(later)) == expected
    assert caplog.text.count("Waiting") == 1


def test_a_gpu_that_does_not_exist_is_refused(machine):
    with pytest.raises(BackendError, match="no GPU 2; choose from auto, 0, 1"):
        choice.claim_gpu(machine(gpu(0), gpu(1)), 2, wait=False)
    with pytest.raises(BackendError, match="CUDA sees no GPU"):
        choice.claim_gpu([], "auto", wait=True)


def test_runs_that_start_together_take_different_gpus_until_they_die(machine, start_run):
    uuids = machine(gpu(0), gpu(1), gpu(2))
    runs = {int(run.stdout.readline()): run for run in [start_run(uuids) for _ in range(3)]}
    assert sorted(runs) == [0, 1, 2]
    assert {state.busy_because for state in choice.gpu_states()} == {"another april_bp run has it"}
    runs[1].kill()
    runs[1].wait()
    assert choice.free_gpus() == [uuids[1]]


def test_a_shared_gpu_stays_taken_until_its_last_run_ends(machine, start_run):
    uuids = machine(gpu(0))
    runs = [start_run(uuids) for _ in range(2)]
    assert [int(run.stdout.readline()) for run in runs] == [0, 0]
    for run in runs:
        assert choice.free_gpus() == []
        run.kill()
        run.wait()
    assert choice.free_gpus() == uuids


def test_without_a_place_for_locks_nvml_alone_decides(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "LOCK_FOLDER", tmp_path / "missing")
    assert choice.claim_gpu(machine(gpu(0, pids=[1]), gpu(1)), "auto", wait=True) == 1


@pytest.mark.parametrize("nvml", [None, PlayedBackNvml(None)], ids=["no library", "no driver"])
def test_without_nvml_a_gpu_can_still_be_claimed(machine, monkeypatch, nvml):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert choice.gpu_states() == []
    assert choice.claim_gpu([gpu(0)["UUID"]], "auto", wait=True) == 0


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        ("", []),
        ("-1", []),
        ("2, 0", [2, 0]),
        ("1,7,0", [1]),
        ("GPU-2f3c,GPU-0", [2, 0]),
        (gpu(1)["UUID"], [1]),
        ("GPU-", []),
        ("NoDevFiles", []),
    ],
)
def test_the_mask_is_honoured(machine, monkeypatch, mask, visible):
    uuids = machine(gpu(0), gpu(1), gpu(2))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    assert choice.free_gpus() == [uuids[index] for index in visible]


def test_among_unlike_gpus_only_cuda_knows_what_a_number_means(machine, monkeypatch):
    uuids = machine(gpu(0, Name="NVIDIA T400"), gpu(1))
    monkeypatch.setattr(driver, "_ask_cuda_in_a_child", lambda: [uuids[1][4:]])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    assert choice.free_gpus() == uuids[1:]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert choice.free_gpus() == uuids[:1]


def test_mig_slices_are_gpus_of_their_own(machine, monkeypatch):
    slices = [
        gpu(0, pids=[4242], UUID="MIG-aaaa", UtilizationRates=None),
        None,
        gpu(0, UUID="MIG-bbbb", UtilizationRates=None),
    ]
    machine(gpu(0, MigMode=[1, 1], MaxMigDeviceCount=3, slices=slices))
    assert choice.free_gpus() == ["MIG-bbbb"]
    assert choice.claim_gpu(["GPU-aaaa", "GPU-bbbb"], "auto", wait=False) == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-aaaa")
    assert choice.free_gpus() == []


def test_a_state_reads_as_one_line(machine):
    machine(gpu(0, used=2 * 10**9, load=55, pids=[1]), gpu(1, MemoryInfo=None))
    assert list(map(str, choice.gpu_states())) == [
        "NVIDIA H100 80GB HBM3: busy (another process uses it), 2.0 GB of 85.5 GB, 55% load",
        "NVIDIA H100 80GB HBM3: free, 0% load",
    ]


@pytest.mark.gpu
def test_the_real_driver_agrees_with_cuda():
    import cupy

    pytest.importorskip("pynvml")
    cupy.zeros(1).get()
    states = choice.gpu_states()
    assert len(states) == cupy.cuda.runtime.getDeviceCount()
    assert all(0 < state.reading.memory_used < state.reading.memory_total for state in states)
    assert any(driver.has_context(state.reading.uuid) for state in states)
    assert {state.reading.uuid[4:] for state in states} == set(driver._ask_cuda_in_a_child())
    assert driver.driver_cuda_version() == cupy.cuda.runtime.driverGetVersion() // 1000


def test_a_name_that_is_no_text_is_left_out(machine):
    machine(gpu(0, Name=b"\xf8\x95\xa0"))
    assert [str(state)[:16] for state in choice.gpu_states()] == ["NVIDIA GPU: free"]


def test_an_mps_server_counts_only_by_its_clients(machine):
    clients = [SimpleNamespace(pid=4242)]
    uuids = machine(
        gpu(0, pids=[MPS_PID], MPSComputeRunningProcesses=clients), gpu(1, pids=[MPS_PID])
    )
    assert choice.free_gpus() == uuids[1:]
