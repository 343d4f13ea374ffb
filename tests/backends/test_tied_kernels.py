"""The CUDA kernels of a tied output, emulated on a CPU and compiled. tests/nn has the GPU's."""

import ctypes
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

from april_bp.backends.cuda import sources, tied
from april_bp.backends.cuda.tiling import THREADS
from april_bp.backends.numpy_backend import NumpyBackend
from april_bp.backends.plan import TiedOutput
from tests.nvrtc import compiled
from tests.trajectories import OPTIMIZERS, Case, assert_close, assert_follows_reference

# Makes a kernel's arguments from 8 bytes for each.
CALLER = """
template <class... Types>
int call(void (*function)(Types...), long long* at, int blocks, int bytes) {
  const std::tuple<Types...> arguments{*reinterpret_cast<Types*>(at++)...};
  kernel = [&] { std::apply(function, arguments); };
  return launch(blocks, kThreads, 1, bytes / 4);
}
#define EXPORT(name) \\
  extern "C" int run_##name(long long* at, int blocks, int bytes) { \\
    return call(name, at, blocks, bytes); }
"""
CASES = [
    Case("3 inputs 70x20 embedding 37 tanh 70 tied", None, OPTIMIZERS["adamw"], 18, 21, 1,
         labels=True, weighted=True, dropout=0.2),
    Case("2 inputs 300x131 embedding 300/270 tied", None, bunch_size=3, rows=3, epochs=1,
         labels=True),
]  # fmt: skip


class Emulator:
    """A Queue that runs what is set aside as late as it may."""

    def __init__(self, folder):
        source = tied.tied_source().removeprefix(sources.hardware_source())
        exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"(?m)^KERNEL (\w+)", source))
        header = f'#include "{Path(__file__).with_name("cuda_on_cpu.h")}"\n'
        (folder / "kernel.cpp").write_text(f"{header}{source}{CALLER}{exports}")
        command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "kernel.cpp"]
        subprocess.run([*command, "-o", "kernel.so"], cwd=folder, check=True)
        self._library = ctypes.CDLL(str(folder / "kernel.so"))
        self._waiting, self._is_aside = [], False

    def launch(self, name, blocks, shared_bytes, *arguments):
        if self._is_aside:
            self._waiting.append((name, blocks, shared_bytes, *arguments))
            return
        slots = np.zeros(len(arguments), np.int64)
        for at, value in enumerate(arguments):
            if isinstance(value, float):
                slots.view(np.float32)[2 * at] = value
            else:
                slots[at] = value.ctypes.data if isinstance(value, np.ndarray) else value or 0
        run = self._library[f"run_{name}"]
        assert run(ctypes.c_void_p(slots.ctypes.data), blocks, shared_bytes) == 0, "deadlock"

    @contextmanager
    def aside(self):
        self._is_aside = True
        yield
        self._is_aside = False

    def rejoin(self):
        while self._waiting:
            self.launch(*self._waiting.pop(0))


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")
    return Emulator(tmp_path_factory.mktemp("kernels"))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_emulated_step_follows_the_reference(case, emulator, monkeypatch):
    def fused_epoch(backend, plan):
        return None if backend.dtype == np.float64 else tied.TiedEpoch(backend, plan, emulator)

    monkeypatch.setattr(NumpyBackend, "fused_epoch", fused_epoch)
    assert_follows_reference(case, "numpy", path="fused")


def test_the_emulated_sum_over_more_words_than_a_block_holds(emulator):
    random, backend = np.random.default_rng(0), CASES[0].trainer("numpy")._loop.backend
    h, table, bias = (random.standard_normal(n, np.float32) for n in [(3, 4), (20_000, 4), 20_000])
    softmax = tied.GpuSoftmax(backend, TiedOutput(20_000, 4, ()), emulator)
    log_totals, likeliest = softmax.normalize(h, table, bias)
    assert_close(log_totals, logsumexp(h @ table.T + bias, axis=1), 1e-5)
    assert_close(likeliest, (h @ table.T + bias).argmax(axis=1), 0)


@pytest.mark.parametrize(("cuda", "architecture"), [(12, 60), (13, 90)])
def test_the_source_compiles_within_its_shared_memory(cuda, architecture):
    assert compiled(tied.tied_source(), cuda, architecture)
    assert all(
        THREADS * 4 <= tile.shared_bytes <= tied.SHARED_BYTES for tile in tied.TILES.values()
    )
