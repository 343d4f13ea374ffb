"""The benchmark runs, its peers do our arithmetic, and its report says what was measured."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from experiments.harness import race, report, results, suites, work, worker
from experiments.harness.work import Case, Rates, Series
from tests import CHECKOUT

ROOT = CHECKOUT
# Momentum and decay are large here, so that a peer that gets either wrong is far off.
TINY = Case("tiny", "train", (9, 7, 5, 3), 8, "dense", 128, (Rates(0.05, 0.5, 0.01),))


def benchmark(*arguments):
    command = [sys.executable, ROOT / "experiments" / "benchmark.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def answer_of(library, case, **options):
    """Run a library's contestant in a process of its own, as the benchmark does."""
    series, workers = Series(library, library, **options), race.Workers()
    try:
        return series, workers.call(series, worker.answer, case, series)[0]
    finally:
        workers.stop()


def require(library):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")


@pytest.mark.parametrize("library", ["april_bp", "sklearn", "torch", "jax"])
def test_each_library_does_the_references_arithmetic(library):
    require(library)
    series, (case, weights) = answer_of(library, TINY)
    assert case == TINY
    assert race.check(TINY, series, (case, weights)) < 2e-5
    with pytest.raises(ArithmeticError, match="off the float64 reference"):
        race.check(TINY, series, (TINY.without_decay(), weights))


@pytest.mark.parametrize("library", ["april_bp", "jax"])
def test_twelve_nets_each_get_their_own_rates(library):
    require(library)
    twelve = replace(TINY, rates=work.STUDY_RATES, rows=400)
    series, answer = answer_of(library, twelve)
    assert len(answer[1]) == 12 * 6
    assert race.check(twelve, series, answer) < 2e-5


def test_nan_fails_the_check():
    weights = [array.copy() for array in work.reference(TINY)]
    weights[-1][0] = np.nan
    with pytest.raises(ArithmeticError, match="nan"):
        race.check(TINY, Series("ours"), (TINY, weights))


def test_a_series_that_fails_takes_no_other_with_it():
    field = [Series("broken", backend="missing"), Series("fine", seconds=0.001)]
    workers = race.Workers()
    try:
        with pytest.raises(race.BrokenProcessPool):
            workers.call(field[1], os._exit, 1)
        broken, fine = race.race(workers, TINY, field, rounds=3)
    finally:
        workers.stop()
    assert "unknown backend 'missing'" in broken.record()["failure"]
    assert len(fine.samples) == 3
    assert "fused" in fine.execution


def test_quick_runs_merge_into_one_file_and_are_reported(tmp_path):
    for selection in (["--no-peers"], ["--suite", "mnist", "predict", "--series", "scikit*"]):
        done = benchmark("run", "--quick", "--out", tmp_path, *selection)
        assert done.returncode == 0, done.stdout + done.stderr
    (path,) = tmp_path.iterdir()
    stored = json.loads(path.read_text())
    assert stored["machine"]["versions"]["numpy"] == np.__version__
    assert list(stored["suites"]) == list(suites.cpu_suites(2))
    records = stored["suites"]["mnist"]["cases"]["bunch 1"]
    assert {"native", "numpy", "scipy", "scikit-learn"} <= set(records)
    assert all(
        each["samples"] == [pytest.approx(each["median"], rel=1e-3)] for each in records.values()
    )
    assert all(0 < each["deviation"] < 2e-4 for each in records.values())

    assert benchmark("report", "--out", tmp_path).returncode == 0
    assert (
        "x\N{DAGGER}** |" in path.with_suffix(".md").read_text()
    )  # the peer was timed in another run
    assert (tmp_path / f"{path.stem}-mnist.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
def test_the_gpu_suites_run(tmp_path):
    done = benchmark("run", "--gpu", "--quick", "--no-peers", "--out", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    (path,) = tmp_path.iterdir()
    assert list(results.read(path)["suites"]) == list(suites.gpu_suites())


def test_a_selection_that_matches_nothing_is_refused(tmp_path):
    done = benchmark("run", "--quick", "--out", tmp_path, "--suite", "minst")
    assert done.returncode == 1
    assert "Nothing matches" in done.stderr


@pytest.mark.parametrize("text", ['{"format_version": 1, "suites', "[]", '{"format_version": 2}'])
def test_a_foreign_result_file_is_refused(tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(SystemExit, match=r"results\.json is"):
        results.read(tmp_path / "results.json")


def test_the_table_shows_losses_as_well_as_wins():
    def record(library, median, run="first"):
        return {"library": library, "median": median, "run": run}

    cases = {
        "win": {"ours": record("april_bp", 0.5), "A": record("jax", 1), "B": record("torch", 6)},
        "loss": {
            "ours": record("april_bp", 0.004),
            "A": {"library": "jax", "failure": "crashed"},
            "B": record("torch", 0.003, "second"),
        },
    }
    suite = {"unit": "seconds", "series": ["ours", "A", "B"], "cases": cases}
    assert report.suite_table(suite, report.with_total(suite)).splitlines()[2:] == [
        "| win | 500 ms | 1 s (2.00x) | 6 s (12x) | **2.00x** |",
        "| loss | 4 ms | did not run | 3 ms (0.75x\N{DAGGER}) | **0.75x\N{DAGGER}** |",
        "| all 2 bunch sizes | 504 ms |  | 6 s (12x\N{DAGGER}) | **12x\N{DAGGER}** |",
    ]
