"""The three studies run in their quick mode, each on what the one before it found."""

import json
import shutil
import subprocess
import sys

import pytest

from experiments import publish
from tests import CHECKOUT

ROOT = CHECKOUT


def study(name, *arguments, status=0):
    command = [sys.executable, "-m", f"experiments.study_{name}", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def stored_runs(folder, name):
    (path,) = folder.glob(f"study-{name}-*.json")
    return json.loads(path.read_text())["runs"]


def reported(folder, name, *figures):
    study(name, "report", "--out", folder)
    for figure in figures:
        assert (folder / f"study-{name}-{figure}.png").read_bytes().startswith(b"\x89PNG")
    return (folder / f"study-{name}.md").read_text()


@pytest.fixture(scope="module", params=["native", pytest.param("cupy", marks=pytest.mark.gpu)])
def series(request):
    return request.param


@pytest.fixture(scope="module")
def grid_folder(series, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    study("parameters", "run", "--quick", "--out", folder, "--backend", series, "--workers", "1")
    return folder


@pytest.fixture
def folder(grid_folder, tmp_path):
    return shutil.copytree(grid_folder, tmp_path / "results")


@pytest.fixture
def best(folder, series):
    trials = stored_runs(folder, "parameters")[f"grid on {series}"]["trials"]
    return min(trials[:12], key=lambda trial: trial["validation_error"])


def test_the_parameter_study(folder, series, best):
    study("parameters", "run", "--quick", "--out", folder, "--backend", series, "--part", "bunches")
    runs = stored_runs(folder, "parameters")
    grid, lone = (runs[f"{part} on {series}"]["trials"] for part in ("grid", "bunches"))
    assert [trial["bunch_size"] for trial in grid] == [32] * 12 + [256] * 12
    assert {trial["status"] for trial in grid + lone} == {"finished"}
    assert all(trial["execution"].startswith(series) for trial in grid + lone)
    assert best["validation_error"] < 0.2 < grid[12]["validation_error"]
    assert lone[0]["validation_error"] == pytest.approx(grid[7]["validation_error"], abs=0.003)
    text = reported(folder, "parameters", "grid", "bunches")
    assert f"| 32 | {best['validation_error']:.2%} | {best['test_error']:.2%} |" in text


def test_the_topology_study(folder, series, best):
    study("topologies", "run", "--quick", "--out", folder, "--backend", series, "--workers", "1")
    run = stored_runs(folder, "topologies")[f"grid on {series}"]
    assert run["rates"] == [best["learning_rate"], best["momentum"], best["weight_decay"]]
    first, *_, last = run["trials"]
    assert first["topology"] == "64 inputs 32 tanh 10 softmax"
    assert last["topology"] == "64 inputs 64 tanh 32 tanh 10 softmax"
    text = reported(folder, "topologies", "errors")
    assert f"{last['validation_error']:.2%} / {last['test_error']:.2%} |\n" in text


def test_the_parallelism_study(folder, series):
    study("parallelism", "run", "--quick", "--out", folder, "--backend", series, "--epochs", "1")
    timings = stored_runs(folder, "parallelism")[f"grid on {series}"]["timings"]
    assert (timings[0]["runs"], timings[0]["threads"]) == (1, 1)
    assert all(each["execution"].startswith(series) for each in timings)
    assert "| 1 thread each |" in reported(folder, "parallelism", "times")


def test_a_later_study_does_not_guess_the_first_ones_result(tmp_path):
    done = study("topologies", "run", "--quick", "--out", tmp_path, status=1)
    assert "holds no grid of the parameter study" in done.stderr


def test_the_manual_shows_the_stored_results():
    tables, _ = publish.tables_and_plots()
    for path in publish.PAGES:
        page = path.read_text(encoding="utf-8")
        assert "<!-- end -->" in page
        assert page == publish.filled(page, tables), "run python -m experiments.publish"
