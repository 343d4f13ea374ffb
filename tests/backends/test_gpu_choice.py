"""The choice of a GPU, on NVML's answers played back, with real locks and real processes."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from unittest import mock

import pytest

import april_bp as ab
from april_bp.backends import registry
from april_bp.backends.cuda import choice, compiler, driver
from april_bp.backends.sharing import sharing
from april_bp.core.errors import BackendError, TooLargeError
from tests import CHECKOUT, DATA

MB = 1 << 20

MPS_PID = 77


class NvmlError(Exception):
    pass


def gpu(number, used=4 * MB, load=0, pids=(), **answers):
    """Return made-up answers like an H100's. A query whose answer is None fails."""
    return {
        "UUID": f"GPU-{number}f3c9d2e-5a71-4b08-9c6d-0e1f2a3b4c5d",
        "Name": "NVIDIA H100 80GB HBM3",
        "MemoryInfo": SimpleNamespace(used=used, total=81559 * MB),
        "UtilizationRates": SimpleNamespace(gpu=load),
        "ComputeRunningProcesses": [SimpleNamespace(pid=pid) for pid in pids],
        **answers,
    }


def recorded(state, number):
    """Return a real H200's answers, idle or under two training processes, under a new UUID."""
    text = (DATA / "nvml-h200.json").read_text()
    states = json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))
    return vars(getattr(states, state)) | {"UUID": gpu(number)["UUID"]}


class PlayedBackNvml:
    NVMLError = NvmlError
    nvmlMemory_v2 = 0x02000028

    def __init__(self, gpus):
        self.gpus = gpus

    def __getattr__(self, query):
        def answer(*arguments):
            if query in ("nvmlInit", "nvmlShutdown", "nvmlDeviceGetCount"):
                result = None if self.gpus is None else len(self.gpus)
            elif query == "nvmlDeviceGetHandleByIndex":
                result = self.gpus[arguments[0]]
            elif query == "nvmlDeviceGetMigDeviceHandleByIndex":
                result = arguments[0]["slices"][arguments[1]]
            elif query == "nvmlSystemGetProcessName":
                result = {MPS_PID: "/usr/bin/nvidia-cuda-mps-server"}.get(arguments[0])
            else:
                result = arguments[0].get(query.removeprefix("nvmlDeviceGet"))
            if result is None:
                raise NvmlError(query)
            if isinstance(result, bytes):
                return result.decode()
            return result

        if not query.startswith("nvml"):
            raise AttributeError(query)
        return answer


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Return a function that fits this process with GPUs, and gives back their UUIDs."""
    monkeypatch.setattr(choice, "LOCK_FOLDER", tmp_path)
    monkeypatch.setattr(choice, "_claimed", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def fit(*gpus):
        monkeypatch.setitem(sys.modules, "pynvml", PlayedBackNvml(gpus))
        return [answers["UUID"] for answers in gpus if answers]

    yield fit
    choice._forget_claims()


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


@pytest.mark.parametrize(
    ("cuda", "packages", "error", "advice"),
    [
        (None, ["cupy-cuda13x"], "", "no NVIDIA driver"),
        (11, [], "", "runs CUDA 11, but 12 is needed"),
        (12, [], ImportError(), 'CuPy is not installed: `pip install "april_bp[cuda12]"`'),
        (14, [], ImportError(), "april_bp[cuda13]"),
        (13, ["cupy-cuda12x", "cupy-cuda13x"], "", "`pip uninstall cupy-cuda12x cupy-cuda13x`"),
        (12, ["cupy-cuda13x"], "", 'cupy-cuda13x`, and then `pip install "april_bp[cuda12]"`'),
        (13, ["cupy-cuda11x"], "", "cupy-cuda11x does not suit"),
        (13, ["cupy-cuda12x"], OSError("libnvrtc.so.12"), 'so.12): `pip install "april_bp[cuda12]'),
        (13, ["cupy"], RuntimeError("cudaErrorUnknown"), "cannot start (cudaErrorUnknown)"),
    ],
)
def test_missing_cuda_is_explained(machine, monkeypatch, cuda, packages, error, advice):
    monkeypatch.setattr(driver, "driver_cuda_version", lambda: cuda)
    monkeypatch.setattr(driver, "installed_cupy_packages", lambda: packages)
    assert advice in choice.explain_missing_cuda(error)


def test_a_mask_that_hides_every_gpu_is_named(machine, monkeypatch):
    machine(gpu(0))
    monkeypatch.setattr(driver, "driver_cuda_version", lambda: 13)
    monkeypatch.setattr(driver, "installed_cupy_packages", lambda: ["cupy-cuda13x"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert "CUDA_VISIBLE_DEVICES='3'" in choice.explain_missing_cuda("cudaErrorNoDevice")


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


class CudaError(RuntimeError):
    pass


@pytest.fixture
def device(machine):
    """A copy of the module over a stand-in for CuPy, with an H200 that two processes use."""
    uuids = machine(recorded("training", 0))
    cupy = mock.MagicMock()
    cupy.cuda.runtime.CUDARuntimeError = CudaError
    cupy.cuda.runtime.getDevice.return_value = 0
    cupy.cuda.runtime.getDeviceProperties.return_value = {"name": b"NVIDIA H200"}
    spec = find_spec("april_bp.backends.cuda.device")
    module = module_from_spec(spec)
    with mock.patch.dict(sys.modules, {"cupy": cupy, "cupy.cuda": cupy.cuda}):
        spec.loader.exec_module(module)
    module.visible_gpus = lambda: uuids
    return module


@pytest.mark.parametrize(
    "use",
    [lambda gpu: gpu.zeros((3,), "f4"), lambda gpu: gpu.upload(None, None), lambda g: g.module("")],
    ids=["allocating", "queueing", "compiling"],
)
def test_a_gpu_without_room_for_a_context_says_what_fills_it(device, use):
    refusal = CudaError("cudaErrorMemoryAllocation: out of memory")  # as an H200 gave it
    device.runtime.getDevice.return_value = -1
    device.runtime.setDevice.side_effect = refusal
    expected = r"no room for this process: 2.1 GB of 150.8 GB are in use, and 2 other processes"
    with pytest.raises(TooLargeError, match=expected):
        use(device.Gpu(0))


def test_no_stream_is_begun_on_a_gpu_that_refuses_a_context(device):
    device.runtime.free.side_effect = CudaError("cudaErrorMemoryAllocation: out of memory")
    with pytest.raises(TooLargeError, match="no room for this process"):
        device.Gpu(0).upload(None, None)
    device.cupy.cuda.Stream.assert_not_called()  # CuPy cannot delete a half-made one quietly


def test_only_nets_that_share_a_gpu_ask_for_more_queues(request):
    queues = "CUDA_DEVICE_MAX_CONNECTIONS"
    with mock.patch.dict(os.environ):
        os.environ.pop(queues, None)
        request.getfixturevalue("device").Gpu(0).zeros((3,), "f4")  # the import counts too
        assert queues not in os.environ
        with sharing(gpu=True):
            assert os.environ[queues] == "16"
    with mock.patch.dict(os.environ, {queues: "4"}), sharing(gpu=True):
        assert os.environ[queues] == "4"


def test_other_errors_of_cuda_pass_and_the_lane_is_still_waited_for(device):
    gpu = device.Gpu(0)
    with pytest.raises(CudaError, match="IllegalAddress"), gpu.active() as first:
        raise CudaError("cudaErrorIllegalAddress: an illegal memory access was encountered")
    with gpu.active() as second:
        assert second is first
    assert first.stream.synchronize.call_count == 2


def test_a_thread_keeps_its_lane_until_it_ends(device):
    gpu = device.Gpu(0)

    def lane():
        with gpu.active() as own:
            return own

    with ThreadPoolExecutor(1) as other:
        theirs, ours = other.submit(lane).result(), lane()
        assert theirs is not ours
        assert (other.submit(lane).result(), lane()) == (theirs, ours)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(lane).result() is theirs


@pytest.mark.parametrize(("is_in_use", "switches"), [(False, [1]), (True, [1, 0])])
def test_a_run_on_one_gpu_makes_no_context_on_another(device, is_in_use, switches):
    device.visible_gpus = lambda: ["GPU-a", "GPU-b"]
    device.has_context = {"GPU-a": is_in_use}.get
    device.Gpu(1).empty((3,), "f4")
    assert [call.args[0] for call in device.runtime.setDevice.call_args_list] == switches


def test_a_name_that_is_no_text_is_left_out(machine):
    machine(gpu(0, Name=b"\xf8\x95\xa0"))
    assert [str(state)[:16] for state in choice.gpu_states()] == ["NVIDIA GPU: free"]


def test_an_mps_server_counts_only_by_its_clients(machine):
    clients = [SimpleNamespace(pid=4242)]
    uuids = machine(
        gpu(0, pids=[MPS_PID], MPSComputeRunningProcesses=clients), gpu(1, pids=[MPS_PID])
    )
    assert choice.free_gpus() == uuids[1:]


def test_an_old_gpu_is_told_the_extra_that_suits_it(machine, monkeypatch):
    machine(gpu(0, CudaComputeCapability=(7, 0)))
    monkeypatch.setattr(driver, "driver_cuda_version", lambda: 13)
    monkeypatch.setattr(driver, "installed_cupy_packages", list)
    assert "april_bp[cuda12]" in choice.explain_missing_cuda(ImportError())


def nvrtc_13(**failures):
    nvrtc = mock.Mock(**{f"{name}.side_effect": error for name, error in failures.items()})
    nvrtc.getVersion.return_value, nvrtc.getSupportedArchs.return_value = (13, 0), (75, 90, 121)
    return nvrtc


@pytest.mark.parametrize(
    ("capability", "cuda", "package", "failures", "cause"),
    [
        (52, 13, "cupy-cuda13x", {}, "compute capability is 5.2, and april_bp needs 6.0"),
        (
            70,
            13,
            "cupy-cuda13x",
            {},
            'capability 7.0: uninstall CuPy, and `pip install "april_bp[cuda12]"`',
        ),
        (70, 13, "cupy-cuda12x", {}, "CUDA 13's libraries were loaded for cupy-cuda12x"),
        (
            86,
            12,
            "cupy-cuda12x",
            {},
            "too new for the driver, which runs CUDA 12: CUDA 13's libraries",
        ),
        (
            86,
            13,
            "cupy-cuda13x",
            {"getVersion": RuntimeError("no libnvrtc")},
            "lacks a CUDA library (no libnvrtc)",
        ),
        (86, 13, "cupy-cuda13x", {"compileProgram": RuntimeError("no builtins")}, "(no builtins)"),
    ],
)
def test_what_nvrtc_cannot_do_is_explained(
    machine, monkeypatch, capability, cuda, package, failures, cause
):
    for module in (driver, compiler):
        monkeypatch.setattr(module, "driver_cuda_version", lambda: cuda)
    monkeypatch.setattr(driver, "installed_cupy_packages", lambda: [package])
    assert cause in compiler.why_uncompilable(nvrtc_13(**failures), capability)


def test_a_gpu_newer_than_nvrtc_is_usable(monkeypatch):
    monkeypatch.setattr(compiler, "driver_cuda_version", lambda: 14)
    assert compiler.why_uncompilable(nvrtc := nvrtc_13(), 130) is None
    assert nvrtc.compileProgram.call_args.args[1] == ["-arch=compute_121"]


def test_auto_passes_over_a_gpu_that_cannot_be_compiled_for(machine):
    uuids, unusable = machine(gpu(0), gpu(1)), {0: "it is too old"}
    with pytest.raises(BackendError, match="GPU 0 cannot be used: it is too old"):
        choice.claim_gpu(uuids, 0, False, unusable)
    assert choice.claim_gpu(uuids, "auto", False, unusable) == 1


def test_without_a_usable_gpu_auto_warns_and_takes_the_cpu(monkeypatch):
    def backend_class(name, found=registry.backend_class):
        return choice.check_any_usable([0], {0: "it is too old"}) if name == "cupy" else found(name)

    monkeypatch.setattr(registry, "backend_class", backend_class)
    monkeypatch.setattr(registry, "has_gpu", registry.has_gpu.__wrapped__)
    with pytest.warns(
        UserWarning, match="running on the CPU, since GPU 0 cannot be used: it is too old"
    ):
        assert ab.Trainer(ab.MLP("784 inputs 256 linear")).execution.backend == "native"
