"""The kernels under sanitizers. `make sanitize` runs these."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import CHECKOUT

HERE = Path(__file__).parent
pytestmark = pytest.mark.sanitize


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_the_cpu_kernel_is_clean(sanitizer, tmp_path):
    options = ["-std=c++17", "-O1", "-pthread", "-Wall", "-Wextra", f"-fsanitize={sanitizer}"]
    subprocess.run(["g++", *options, HERE / "driver.cpp", "-o", tmp_path / "driver"], check=True)
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    runner = ("setarch", "-R") if sys.platform == "linux" else ()
    result = subprocess.run([*runner, tmp_path / "driver"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    one, two, five = result.stdout.splitlines()
    assert one == two == five
    assert len(set(one.split())) == 6


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_the_cuda_kernel_is_clean(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    # Without CuPy's pool, each array is an allocation whose ends the sanitizer knows.
    code = "import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())"
    chosen = "(exact and not long) or early or more_neurons"
    tests = ["-q", "-m", "gpu", "-k", chosen, HERE / "test_simulation.py"]
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", "--print-limit=5"]
    result = subprocess.run(
        [*command, sys.executable, "-c", code, *tests], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:]
