"""A dense stack's chain of kernels: emulated on a CPU, planned, compiled, and on a GPU."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.cuda import dense_tiling
from april_bp.backends.cuda.cublas import BF16
from april_bp.backends.cuda.dense import DenseEpoch
from april_bp.backends.cuda.dense_tiling import choose_tiling, dense_source
from april_bp.backends.numpy_backend import NumpyBackend
from april_bp.core.errors import BackendError, TooLargeError
from tests import trajectory_cases
from tests.backend_params import require_backend
from tests.backends.emulator import Emulator
from tests.backends.gpus import H100, RTX_3060, planned
from tests.nvrtc import compiled
from tests.trajectories import (
    OPTIMIZERS,
    TOLERANCE,
    Case,
    arrays_of,
    assert_follows_reference,
    assert_same_bits,
    train,
)
from tests.trajectory_cases import STANDARD

TILINGS = {
    **{f"warps-{name}": each for name, each in dense_tiling.BY_WARPS.items()},
    **{f"threads-{name}": each for name, each in dense_tiling.BY_THREADS.items()},
    **{f"cublas-{name}": each for name, each in dense_tiling.BY_CUBLAS.items()},
    "warpgroups": dense_tiling.BY_WARPGROUPS,
}
CASES = {
    "all": Case("13 inputs 270 tanh 9 silu 3 softmax", None, OPTIMIZERS["adamw"], 35, 77, 1,
                labels=True, weighted=True, dropout=0.2, input_noise=0.1, label_smoothing=0.1),
    "no head": Case("200 inputs 8 gelu 35 linear", "mse", OPTIMIZERS["nesterov"], 4, 6, 1,
                    sliding=2),
    "one layer": Case("1100 inputs 2 logistic", rows=9, epochs=1),
    "table": Case("5 inputs 2x30x6 embedding 300 tanh 4 softmax", bunch_size=9, rows=12, epochs=1),
}  # fmt: skip
WIDE = Case(
    "515 inputs 2050 tanh 1024 silu 10 softmax", None, ab.SGD(0.002), 270, 1900, 1, labels=True
)
TOLERANCES = {"float32": TOLERANCE, "tf32": 0.016, "bf16": 0.08}


def plan_of(topology, bunch_size):
    return Case(topology, bunch_size=bunch_size).plan()


def with_bf16(gemm):
    def widened(matrix):
        return (matrix.astype(np.uint32) << 16).view(np.float32) if matrix.dtype == BF16 else matrix

    return lambda backend, a, b, out, **more: gemm(backend, widened(a), widened(b), out, **more)


@pytest.mark.parametrize(
    ("tiling", "case"),
    [
        *((tiling, "all") for tiling in TILINGS if tiling not in ("warps-small", "warps-medium")),
        ("warps-small", "table"),
        ("warps-medium", "one layer"),
        ("warpgroups", "no head"),
        ("cublas-tf32", "no head"),
    ],
)
def test_the_emulated_step_follows_the_reference(tiling, case, tmp_path, monkeypatch):
    tiling = TILINGS[tiling]

    def fused_epoch(backend, plan):
        if backend.dtype == np.float64:
            return None
        emulator = Emulator(dense_source(plan, tiling, H100), tmp_path)
        return DenseEpoch(backend, plan, emulator, tiling, H100)

    monkeypatch.setattr(NumpyBackend, "fused_epoch", fused_epoch)
    monkeypatch.setattr(NumpyBackend, "gemm", with_bf16(NumpyBackend.gemm))
    tolerance = TOLERANCES["bf16" if tiling.precision == "bf16" else "float32"]
    assert_follows_reference(CASES[case], "numpy", path="fused", tolerance=tolerance)


@pytest.mark.parametrize(
    ("tiling", "case", "cuda", "architecture"),
    [
        ("threads-small", "table", 12, 60),
        ("cublas-bf16", "no head", 13, 120),
        ("warps-large", "all", 13, 90),
        ("warpgroups", "all", 12, "90a"),
    ],
)
def test_the_source_compiles(tiling, case, cuda, architecture):
    assert compiled(dense_source(CASES[case].plan(), TILINGS[tiling], H100), cuda, architecture)


@pytest.mark.parametrize(
    ("topology", "bunch_size", "precision", "limits", "nets", "expected"),
    [
        (STANDARD, 1024, "float32", H100, 1, "warps-lone"),
        (STANDARD, 1024, "float32", H100, 12, "warps-large"),
        (STANDARD, 256, "float32", H100, 12, "warps-medium"),
        (STANDARD, 96, "float32", H100, 12, "warps-medium"),
        (STANDARD, 1024, "float32", replace(H100, name="NVIDIA H20"), 12, "threads-large"),
        (STANDARD, 256, "tf32", replace(RTX_3060, generation=7), 1, "threads-small"),
        (STANDARD, 256, "float32", RTX_3060, 1, "threads-small"),
        (WIDE.topology, 1024, "tf32", H100, 1, "cublas-tf32"),
        (WIDE.topology, 1024, "bf16", H100, 1, "warpgroups"),
        (WIDE.topology, 1024, "bf16", RTX_3060, 1, "cublas-bf16"),
        ("100000 inputs 64 relu 2 softmax", 32, "float32", H100, 1, None),  # two deep tiles
    ],
)
def test_the_planner_s_choice(topology, bunch_size, precision, limits, nets, expected):
    plan = plan_of(topology, bunch_size)
    assert choose_tiling(plan, precision, limits, nets)[0] == TILINGS.get(expected)
    assert planned(plan, limits, nets > 1) is None


def test_a_gpu_with_little_shared_memory_gets_what_fits():
    plan, small = (
        plan_of("784 inputs 2048 relu 10 softmax", 64),
        replace(RTX_3060, shared_bytes=49_152),
    )
    tiling, _ = choose_tiling(plan, "tf32", small, 1)
    assert "#define HEAD 0" in dense_source(plan, tiling, small)
    assert "#define HEAD 1" in dense_source(plan, tiling, H100)
    assert choose_tiling(plan_of(STANDARD, 256), "float32", small, 1)[0] is None


def test_a_cpu_backend_refuses_bf16():
    with pytest.raises(BackendError, match="bf16 or tf32 needs cupy"):
        WIDE.trainer("native", precision="bf16")


def assert_follows_on_a_gpu(case, tiling, monkeypatch):
    limits = CASES["all"].trainer(require_backend("cupy"))._loop.backend.side.limits
    if tiling.startswith("warp") and not limits.has_warpgroups:
        pytest.skip("needs Hopper")
    precision, chosen = TILINGS[tiling].precision, (TILINGS[tiling], 0)
    monkeypatch.setattr("april_bp.backends.cuda.backend.choose_tiling", lambda *_: chosen)
    run = assert_follows_reference(
        case, "cupy", path="fused", tolerance=TOLERANCES[precision], precision=precision
    )
    assert isinstance(run.trainer._loop.prepare(case.data()._inputs(np.dtype("f4"))), DenseEpoch)
    assert precision in run.trainer.execution.library.lower()


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("case", [*CASES.values(), WIDE], ids=[*CASES, "wide"])
def test_a_gpu_follows_the_reference(case, tiling, monkeypatch):
    assert_follows_on_a_gpu(case, tiling, monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize("case", trajectory_cases.CASES, ids=str)
def test_every_sort_of_net_follows_the_reference(case, monkeypatch):
    assert_follows_on_a_gpu(case, "warps-small", monkeypatch)


@pytest.mark.gpu
def test_bf16_resumes_to_the_same_bits_and_not_in_float32(tmp_path):
    require_backend("cupy")
    case, path = replace(WIDE, epochs=3, dropout=0.1), tmp_path / "checkpoint"
    case.trainer("cupy", precision="bf16").fit(case.data(), epochs=1, checkpoint=path)
    with pytest.raises(ab.AprilError, match="precision"):
        case.trainer("cupy").fit(case.data(), epochs=3, checkpoint=path, resume=True)
    resumed = case.trainer("cupy", precision="bf16")
    resumed.fit(case.data(), epochs=3, checkpoint=path, resume=True)
    assert "bf16" in resumed.execution.library
    assert_same_bits(arrays_of(resumed.net), train(case, "cupy", precision="bf16").weights)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("steps", [1, 7])
def test_the_bits_do_not_depend_on_the_stretches(precision, steps, monkeypatch):
    case = replace(WIDE, bunch_size=40, input_noise=0.1, epochs=2)
    whole = train(case, require_backend("cupy"), precision=precision)
    monkeypatch.setattr("april_bp.training.loop.Loop.stretch_steps", steps)
    cut = train(case, "cupy", precision=precision)
    assert cut.losses == whole.losses
    assert_same_bits(cut.weights, whole.weights)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TOLERANCES)
def test_nothing_of_a_divergence_stays_in_the_matrices(precision):
    trainer = WIDE.trainer(require_backend("cupy"), precision=precision)
    trainer.optimizer = ab.SGD(1e30)
    with pytest.raises(ab.DivergedError):
        trainer.train_epoch(WIDE.data())
    trainer.optimizer = WIDE.optimizer
    trainer.train_epoch(WIDE.data())
    assert_same_bits(arrays_of(trainer.net), train(WIDE, "cupy", precision=precision).weights)


@pytest.mark.gpu
def test_without_room_for_its_matrices_the_wrapper_trains(monkeypatch, caplog):
    refusal = mock.Mock(side_effect=TooLargeError("GPU 0 is out of memory"))
    monkeypatch.setattr("april_bp.backends.cuda.dense.Matrices", refusal)
    assert_follows_reference(WIDE, require_backend("cupy"), path="graph")
    assert "out of memory. Trying cuBLAS" in caplog.text


@pytest.mark.gpu
def test_an_older_gpu_refuses_bf16(monkeypatch):
    require_backend("cupy")
    monkeypatch.setattr(WIDE.trainer("cupy")._loop.backend.side, "generation", 7)
    with pytest.raises(BackendError, match=r"compute capability 8\.0"):
        WIDE.trainer("cupy", precision="bf16")


@pytest.mark.gpu
def test_a_sweep_runs_in_bf16(tmp_path):
    require_backend("cupy")
    grid, settings = {"precision": ["bf16", "float32"]}, {"hidden": [2048, 2048], "epochs": 5}
    results = ab.sweep(
        "digits", grid, out=tmp_path, backend="cupy", learning_rate=0.001, **settings
    )
    first, second = (trial.validation_error for trial in results.ranked)
    assert second - first < 0.03
