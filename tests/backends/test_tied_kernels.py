"""The CUDA kernels of a tied output, emulated on a CPU and compiled. tests/nn has the GPU's."""

import numpy as np
import pytest
from scipy.special import logsumexp

from april_bp.backends.cuda import tied
from april_bp.backends.cuda.tiling import THREADS
from april_bp.backends.numpy_backend import NumpyBackend
from april_bp.backends.plan import TiedOutput
from tests.backends.emulator import Emulator
from tests.nvrtc import compiled
from tests.trajectories import OPTIMIZERS, Case, assert_close, assert_follows_reference

CASES = [
    Case("3 inputs 70x20 embedding 37 tanh 70 tied", None, OPTIMIZERS["adamw"], 18, 21, 1,
         labels=True, weighted=True, dropout=0.2),
    Case("2 inputs 300x131 embedding 300/270 tied", None, bunch_size=3, rows=3, epochs=1,
         labels=True),
]  # fmt: skip


@pytest.fixture(scope="module", params=[tied.FOR_FEW, tied.FOR_MANY], ids=["few", "many"])
def tiling(request):
    return request.param


@pytest.fixture(scope="module")
def emulator(tiling, tmp_path_factory):
    return Emulator(tied.tied_source(tiling), tmp_path_factory.mktemp("kernels"))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_emulated_step_follows_the_reference(case, tiling, emulator, monkeypatch):
    def fused_epoch(backend, plan):
        return None if backend.dtype == np.float64 else tied.TiedEpoch(backend, plan, emulator)

    monkeypatch.setattr(NumpyBackend, "fused_epoch", fused_epoch)
    monkeypatch.setattr(tied, "tiling_for", lambda shape: tiling)
    assert_follows_reference(case, "numpy", path="fused")


def test_the_emulated_sum_over_more_words_than_a_block_holds(emulator):
    random, backend = np.random.default_rng(0), CASES[0].trainer("numpy")._loop.backend
    h, table, bias = (random.standard_normal(n, np.float32) for n in [(3, 4), (20_000, 4), 20_000])
    softmax = tied.GpuSoftmax(backend, TiedOutput(20_000, 4, ()), emulator)
    log_totals, likeliest = softmax.normalize(h, table, bias)
    assert_close(log_totals, logsumexp(h @ table.T + bias, axis=1), 1e-5)
    assert_close(likeliest, (h @ table.T + bias).argmax(axis=1), 0)


@pytest.mark.parametrize(
    ("cuda", "architecture", "sizes"), [(12, 60, tied.FOR_FEW), (13, 90, tied.FOR_MANY)]
)
def test_the_source_compiles_within_its_shared_memory(cuda, architecture, sizes):
    assert compiled(tied.tied_source(sizes), cuda, architecture)
    assert all(THREADS * 4 <= tile.shared_bytes <= tied.SHARED_BYTES for tile in sizes[:3])
