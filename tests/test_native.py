"""What only the native backend has: instruction sets, threads and C++ to sanitize."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.formulas import ACTIVATIONS, activated
from april_bp.backends.native import backend as native
from april_bp.backends.native.backend import instruction_sets
from april_bp.backends.native.crowding import Crowding
from tests.trajectories import assert_close, assert_follows_reference, assert_same_bits, train
from tests.trajectory_cases import CASES, EVERYTHING

TESTS = Path(__file__).parent
slow_build = pytest.mark.skipif(
    os.environ.get("APRIL_BP_SANITIZE") != "1", reason="compiles for minutes: make sanitize"
)


@pytest.fixture(params=instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("APRIL_BP_SIMD", request.param)
    return request.param


def test_every_instruction_set_follows_the_reference(instruction_set):
    for number, case in enumerate(CASES):
        run = assert_follows_reference(case, "native", path="fused", threads=1 + number % 2)
        assert run.trainer.execution.library.endswith(instruction_set)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_from_tiny_to_huge(instruction_set, activation):
    sizes = np.concatenate([np.geomspace(1e-20, 1e30, 400), np.linspace(0, 100, 4001)])
    z = np.concatenate([sizes, -sizes]).astype(np.float32)[:, None]
    net = ab.MLP(f"1 inputs 1 {activation}")
    net.set_weights([([[1]], [0])])
    expected = activated(activation, z.astype(np.float64))
    # GELU's gate is good to 2e-7 of 1, and not of its own size.
    floor = 3e-7 * np.abs(z) if activation == "gelu" else 2e-36
    assert_close(net.forward(z, backend="native"), expected, 1e-6 * np.abs(expected) + floor)


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="reads /proc")
def test_the_instruction_sets_are_those_of_the_processor():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    expected = ["avx512"] * ("avx512dq" in flags) + ["avx2"] * ("avx2" in flags) + ["baseline"]
    assert instruction_sets() == expected


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("APRIL_BP_SIMD", "mmx")
    with pytest.raises(ValueError, match=r"APRIL_BP_SIMD is 'mmx'.*baseline"):
        ab.Trainer(ab.MLP("2 inputs 1 linear"), backend="native")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """Build and run native_driver.cpp, and return the numbers that it prints."""

    @cache
    def numbers(instruction_set, *flags, compiler="g++", runner=()):
        if not all(map(shutil.which, (compiler, *runner[:1]))):
            pytest.skip(f"needs {compiler} {' '.join(runner[:1])}")
        program = tmp_path_factory.mktemp("driver") / "driver"
        sources = [
            TESTS / "native_driver.cpp",
            TESTS.parent / f"backends/native/kernels_{instruction_set}.cpp",
        ]
        options = ["-std=c++17", "-O1", "-pthread", "-Wall", "-Wextra", "-Werror", *flags]
        subprocess.run(
            [compiler, *options, f"-DISA={instruction_set}", *sources, "-o", program], check=True
        )
        result = subprocess.run([*runner, program], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return np.array(result.stdout.split(), float)

    return numbers


def assert_agrees(numbers, driver):
    expected = driver("baseline")
    assert_close(numbers, expected, 1e-4 * np.abs(expected) + 1e-5)


@slow_build
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_kernels_are_clean_under_a_sanitizer(driver, instruction_set, sanitizer):
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    runner = ("setarch", "-R") if sys.platform == "linux" else ()
    assert_agrees(driver(instruction_set, f"-fsanitize={sanitizer}", runner=runner), driver)


@slow_build
def test_clang_builds_the_same_kernels(driver):
    assert_agrees(driver(instruction_sets()[0], compiler="clang++"), driver)


@slow_build
def test_neon_agrees_under_emulation(driver):
    arm = {"compiler": "aarch64-linux-gnu-g++", "runner": ("qemu-aarch64",)}
    assert_agrees(driver("baseline", "-static", **arm), driver)


def test_fewer_threads_than_workers_give_the_same_bits(monkeypatch):
    case = replace(EVERYTHING, topology="70 inputs 256 gelu 192 relu 5 softmax", input_noise=0.0)
    runs = []
    for cores in (4, 3, 1):
        monkeypatch.setattr(native, "usable_cores", lambda cores=cores: cores)
        runs.append(train(case, "native", threads=4).weights)
    assert_same_bits(runs[1], runs[0])
    assert_same_bits(runs[2], runs[0])


def test_threads_give_way_on_crowded_cores_and_come_back():
    crowding, counts = Crowding(4), []
    uneven, too_short, crowded, calm = (1, 0.3, 2), (0.01, 0, 9), (1, 0.5, 200), (4, 4, 10)
    for stretch in (uneven, too_short, crowded, crowded, crowded, calm, calm, calm):
        crowding.observe(*stretch)
        counts.append(crowding.threads)
    assert counts == [4, 4, 2, 1, 1, 2, 4, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_the_callers_affinity_is_left_as_it_was():
    before = os.sched_getaffinity(0)
    train(EVERYTHING, "native", threads=2)
    assert os.sched_getaffinity(0) == before
