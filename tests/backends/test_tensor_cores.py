"""A dense stack in bf16 and TF32: emulated on a CPU, compiled, and on a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.cuda.cublas import BF16
from april_bp.backends.cuda.tensor import FACTOR_TYPES, TensorEpoch, tensor_source
from april_bp.backends.numpy_backend import NumpyBackend
from april_bp.core.errors import BackendError
from tests.backend_params import require_backend
from tests.backends.emulator import Emulator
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

CASES = [
    Case("13 inputs 270 tanh 9 silu 3 softmax", None, OPTIMIZERS["adamw"], 37, 45, 1, labels=True,
         weighted=True, dropout=0.2, input_noise=0.1, label_smoothing=0.1),
    Case("16 inputs 8 gelu 35 linear", "mse", OPTIMIZERS["nesterov"], 4, 9, 1, sliding=2),
    Case("5 inputs 2 logistic", rows=9, epochs=2),
]  # fmt: skip
WIDE = Case(
    "515 inputs 2050 tanh 1024 silu 10 softmax", None, ab.SGD(0.002), 70, 2400, 1, labels=True
)
BF16_TOLERANCE = 0.08


def emulated_gemm(gemm):
    def widened(matrix):
        return (matrix.astype(np.uint32) << 16).view(np.float32) if matrix.dtype == BF16 else matrix

    def mixed(backend, a, b, out, **options):
        sums = np.empty(out.shape, np.float32) if out.dtype == BF16 else out
        gemm(backend, widened(a), widened(b), sums, **options)
        if sums is not out:
            out[...] = (sums.view(np.uint32) + 0x8000) >> 16

    return mixed


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("tf32", TOLERANCE), ("bf16", BF16_TOLERANCE)]
)
def test_the_emulated_step_follows_the_reference(precision, tolerance, tmp_path, monkeypatch):
    emulator = Emulator(tensor_source(precision), tmp_path)

    def fused_epoch(backend, plan):
        is_reference = backend.dtype == np.float64
        return None if is_reference else TensorEpoch(backend, plan, emulator, precision)

    monkeypatch.setattr(NumpyBackend, "fused_epoch", fused_epoch)
    monkeypatch.setattr(NumpyBackend, "gemm", emulated_gemm(NumpyBackend.gemm))
    for case in CASES:
        assert_follows_reference(case, "numpy", path="fused", tolerance=tolerance)


@pytest.mark.parametrize(
    ("precision", "cuda", "architecture"), [("tf32", 12, 60), ("bf16", 13, 90)]
)
def test_the_source_compiles(precision, cuda, architecture):
    assert compiled(tensor_source(precision), cuda, architecture)


def test_a_cpu_backend_refuses_bf16():
    with pytest.raises(BackendError, match="bf16 or tf32 needs cupy"):
        CASES[0].trainer("native", precision="bf16")


@pytest.fixture
def without_resident_kernel(monkeypatch):
    require_backend("cupy")
    monkeypatch.setattr("april_bp.backends.cuda.backend.plan_layout", lambda *_: None)


@pytest.mark.gpu
@pytest.mark.usefixtures("without_resident_kernel")
@pytest.mark.parametrize("precision", FACTOR_TYPES)
@pytest.mark.parametrize("case", [*CASES, WIDE], ids=str)
def test_a_gpu_follows_the_reference(case, precision):
    tolerance = BF16_TOLERANCE / (1 if precision == "bf16" else 5)
    run = assert_follows_reference(
        case, "cupy", path="fused", tolerance=tolerance, precision=precision
    )
    assert precision in run.trainer.execution.library.lower()


@pytest.mark.gpu
def test_bf16_resumes_to_the_same_bits_and_not_in_float32(tmp_path):
    require_backend("cupy")
    case, path = replace(WIDE, epochs=3, dropout=0.1), tmp_path / "checkpoint"
    case.trainer("cupy", precision="bf16").fit(case.data(), epochs=1, checkpoint=path)
    with pytest.raises(ab.AprilError, match="precision"):
        case.trainer("cupy").fit(case.data(), epochs=3, checkpoint=path, resume=True)
    resumed = case.trainer("cupy", precision="bf16")
    resumed.fit(case.data(), epochs=3, checkpoint=path, resume=True)
    assert_same_bits(arrays_of(resumed.net), train(case, "cupy", precision="bf16").weights)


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
