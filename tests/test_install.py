"""The package as pip builds it from a git URL, installed as a wheel outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.util import find_spec

import pytest

from experiments.harness.serving import serving
from tests import CHECKOUT
from tests.command_line import wait_until

FOLDERS = {"april_bp": "april_bp", "backends": "april_bp/backends", "datasets": "april_bp/datasets"}
FILES = ("setup.cfg", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md")
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def call(*command, cwd, **variables):
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def sources(repository):
    """Yield the path of each file of the package, and the path that it is installed under."""
    for name in call("git", "ls-files", *FOLDERS, cwd=repository).split():
        folder, _, rest = name.partition("/")
        if not (repository / name).is_symlink():
            yield name, f"{FOLDERS[folder]}/{rest}"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout as it is now, uncommitted changes included."""
    # Looked for and not imported: pip and setuptools do not get on in one process.
    if not (all(map(find_spec, ("pip", "pybind11", "setuptools"))) and shutil.which("git")):
        pytest.skip("needs pip, pybind11, setuptools and git")
    copy = tmp_path_factory.mktemp("repository")
    built = shutil.ignore_patterns("__pycache__", "*.so")
    for folder in FOLDERS:
        shutil.copytree(CHECKOUT / folder, copy / folder, symlinks=True, ignore=built)
    for name in FILES:
        shutil.copy(CHECKOUT / name, copy)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init",), ("add", "."), ("commit", "--message", "The package")):
        call("git", *author, *command, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


def test_a_wheel_from_a_git_url_is_whole_and_trains_on_native(repository, tmp_path):
    call(*PIP, "wheel", *OFFLINE, f"git+{repository.as_uri()}", cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    assert {name.split("/")[0] for name in packed if ".dist-info" not in name} == {"april_bp"}
    needed = {
        installed
        for name, installed in sources(repository)
        if not (name.startswith("backends/native/") and name.endswith((".h", ".cpp")))
    }
    assert not needed - packed

    site = tmp_path / "site"
    call(*PIP, "install", *OFFLINE, "--target", site, wheel, cwd=tmp_path)
    where = "from april_bp.backends.native import _kernels; print(_kernels.__file__)"
    assert str(site) in call(sys.executable, "-c", where, cwd=tmp_path, PYTHONPATH=str(site))
    command = (site / "bin" / "april-bp", "train", "digits", "--json")
    result = json.loads(call(*command, cwd=tmp_path, PYTHONPATH=str(site)))
    assert (result["backend"], result["path"]) == ("native", "fused")
    assert result["test_error"] <= 0.04

    httpx, _ = pytest.importorskip("httpx"), pytest.importorskip("starlette")
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    (tmp_path / "work").mkdir()
    with (
        serving(tmp_path / "work", program=command[:1], **outside) as server,
        httpx.Client(params={"token": server.token}, trust_env=False, timeout=120) as client,
    ):
        assert "Leon Sorokin" in client.get(f"{server.origin}/vendor/uPlot.LICENSE").text
        form = {"command": "train", "arguments": {"data": "xor"}}
        run = client.post(f"{server.origin}/api/start", json=form).json()
        wait_until((server.folder / run / "history.csv").exists)


def test_the_source_archive_holds_all_that_a_build_needs(repository, tmp_path):
    build = f"from setuptools import build_meta; build_meta.build_sdist({str(tmp_path)!r})"
    call(sys.executable, "-c", build, cwd=repository)
    [path] = tmp_path.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    assert not {*FILES, *(name for name, _ in sources(repository))} - packed
