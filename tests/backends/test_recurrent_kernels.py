"""The recurrent layers' own kernels: CUDA's emulated on a CPU and compiled, and the native ones."""

import ctypes
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from april_bp.backends.cuda import recurrent, sources
from april_bp.backends.native import backend as native
from april_bp.backends.numpy_backend import NumpyBackend
from april_bp.backends.recurrence import Cells
from tests.nvrtc import compiled
from tests.recurrent_cases import CASES, FULL_CASE, SMALL_CASES, STACKED
from tests.trajectories import assert_follows_reference, reference

H100_SHARED_BYTES = 232_448
CALLER = """
template <class... Argument>
void call(void (*function)(Argument...), const long* words) {
  std::apply(function, std::tuple<Argument...>{Argument(*words++)...});
}
#define EXPORT(name) extern "C" int run_##name(int blocks, int floats, const long* words) { \\
  kernel = [=] { call(name, words); }; \\
  return launch(blocks, kThreads, 1, floats); }
"""


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """Stands in for loading a program on a GPU."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")

    @cache
    def load(program):
        folder, header = tmp_path_factory.mktemp("scan"), Path(__file__).with_name("cuda_on_cpu.h")
        source = program.source.removeprefix(sources.hardware_source())
        names = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)", source)
        exports = "".join(f"EXPORT({name})\n" for name in names)
        (folder / "scan.cpp").write_text(f'#include "{header}"\n{source}{CALLER}{exports}')
        command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "scan.cpp"]
        subprocess.run([*command, "-o", "scan.so"], cwd=folder, check=True)
        library = ctypes.CDLL(str(folder / "scan.so"))

        def launch(name, blocks, *arguments):
            words = [each if isinstance(each, int) else each.ctypes.data for each in arguments]
            packed = (ctypes.c_long * len(words))(*words)
            assert library[f"run_{name}"](blocks, program.shared_bytes // 4, packed) == 0, "stuck"

        return launch

    return load


@pytest.mark.parametrize(
    ("case", "shared_bytes"),
    [(SMALL_CASES[1], H100_SHARED_BYTES), (FULL_CASE, H100_SHARED_BYTES), (STACKED, 0)],
    ids=["resident", "spilled", "stepwise"],
)
def test_emulated_scans_follow_the_reference(case, shared_bytes, emulated, monkeypatch):
    def recurrence(backend, cells, lengths, trains):
        scan = recurrent.make_scan(backend, cells, lengths, shared_bytes, emulated)
        assert isinstance(scan, recurrent.ResidentScan) == bool(shared_bytes)
        for buffer in (scan.sums, scan.state_deltas, scan.states, scan.saved):
            buffer.fill(float("nan"))
        return scan

    reference(case)
    monkeypatch.setattr(NumpyBackend, "recurrence", recurrence)
    assert_follows_reference(case, "numpy")


@pytest.mark.parametrize(("cuda", "architecture"), [(12, 60), (13, 90)])
def test_the_cuda_source_compiles(cuda, architecture):
    gru, lstm = Cells("gru", 3, 7, 5, is_inner=True), Cells("lstm", 3, 16, 5, is_inner=False)
    for program in (*map(recurrent.resident_program, (gru, lstm)), recurrent.stepwise_program(gru)):
        assert compiled(program.source, cuda, architecture)


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_every_instruction_set_follows_the_reference(instruction_set, monkeypatch):
    monkeypatch.setenv("APRIL_BP_SIMD", instruction_set)
    monkeypatch.setattr(native, "SCAN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(native, "SEQUENCES_PER_THREAD", 1)
    for number, case in enumerate(CASES):
        assert_follows_reference(case, "native", threads=1 + number % 3)
