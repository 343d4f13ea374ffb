"""Sweeps that really train, in worker processes."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.storage import load_tensors
from april_bp.datasets import Splits
from april_bp.runs.run import Run
from april_bp.sweeps import processes, report, scheduling, trial_runner
from april_bp.sweeps.trial_runner import TrialRunner
from april_bp.tasks.base import Prepared
from april_bp.training.history import EpochRecord
from tests import DATA
from tests.command_line import april_bp, contents, start, wait_until
from tests.sweep_tools import checkpoints, jobs, quadrants, stored, table, weights

KEPT = DATA / "sweep-1"
QUICK = {"hidden": 8, "epochs": 4, "learning_rate": 0.1}


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """Drawing takes longer than these sweeps do, and the report has tests of its own."""
    monkeypatch.setattr(report, "page", lambda *_: b"")


@pytest.fixture
def started(monkeypatch):
    """The worker processes, as they are started."""
    workers, popen = [], processes.subprocess.Popen

    def record(*arguments, **keywords):
        workers.append(popen(*arguments, **keywords))
        return workers[-1]

    monkeypatch.setattr(processes.subprocess, "Popen", record)
    return workers


def alone(data, trial):
    given = trial.settings
    net = ab.MLP(given["topology"], seed=given["seed"])
    options = {name: given[name] for name in ("bunch_size", "seed", "backend")}
    trainer = ab.Trainer(net, ab.SGD(given["learning_rate"]), **options)
    history = trainer.fit(data.train, validation=data.validation, epochs=given["epochs"])
    return net, history.best, trainer.evaluate(data.test)


@pytest.mark.parametrize("backend", ["native", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_each_trial_is_that_run_alone_and_the_best_is_kept(tmp_path, backend):
    data, grid = quadrants(), {"bunch_size": [1, 4, 16], "seed": [0, 1]}
    results = ab.sweep(data, grid, out=tmp_path, backend=backend, **QUICK)
    rows = table(tmp_path)
    assert [(row["bunch_size"], row["seed"]) for row in rows] == [
        (size, seed) for size in ("1", "4", "16") for seed in "01"
    ]
    for trial, row in zip(results.trials, rows, strict=True):
        _, best, test = alone(data, trial)
        assert (row["status"], trial.best_epoch) == ("finished", best.epoch)
        assert trial.execution.startswith(backend)
        assert float(row["validation_error"]) == trial.validation_error == best.validation_error
        assert trial.validation_loss == pytest.approx(best.validation_loss, rel=1e-4)
        assert trial.test_loss == pytest.approx(test.loss, rel=1e-4)
    errors = np.reshape([trial.validation_error for trial in results.trials], (3, 2))
    assert results.best.validation_error == errors[errors.mean(axis=1).argmin()].min()
    saved = weights(ab.load(tmp_path / "model.safetensors").net)
    np.testing.assert_allclose(saved, weights(alone(data, results.best)[0]), atol=1e-4)
    np.testing.assert_array_equal(saved, weights(results.model.net))


def test_threads_of_one_worker_give_the_same_trials_as_processes(tmp_path, monkeypatch):
    def losses(folder):
        results = ab.sweep(quadrants(), {"seed": range(8)}, out=tmp_path / folder, **QUICK)
        return [trial.validation_loss for trial in results.trials]

    usual = losses("processes")
    monkeypatch.setattr(scheduling, "cpu_pool_size", lambda *_: processes.PoolSize(2, 3, 1))
    assert losses("threads") == usual
    assert len(set(usual)) == 8


def test_a_grid_grows_and_only_what_is_new_stale_or_damaged_is_trained(tmp_path, started):
    def sweep(sizes, data):
        ab.sweep(data, {"bunch_size": sizes}, out=tmp_path, workers=1, **QUICK)
        return stored(tmp_path), [row["id"] for row in table(tmp_path)]

    first, _ = sweep([4, 8], quadrants())
    assert sweep([8, 4], quadrants())[0] == first
    assert len(started) == 1

    cut, kept = first
    (tmp_path / "trials" / f"{cut}.safetensors").write_bytes(b"cut")
    grown, listed = sweep([2, 4, 8], quadrants())
    assert set(listed) == set(grown) > set(first)
    assert grown[kept] == first[kept]
    assert [row["status"] for row in table(tmp_path)] == ["finished"] * 3

    assert not set(sweep([4], quadrants(shift=0.01))[1]) & set(grown)


def test_a_divergence_is_recorded_and_regression_is_ranked_by_one_measure(tmp_path):
    data = Splits(*(ab.Dataset(p.x, 9 * p.x[:, 0]) for p in vars(quadrants()).values()))
    grid = [{"loss": "mse"}, {"loss": "mae"}, {"learning_rate": 1e6}, {"weight_decay": 0.9}]
    results = ab.sweep(data, grid, out=tmp_path, hidden=8, epochs=2, workers=1)
    rows = table(tmp_path)
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged", "finished"]
    assert "diverged in epoch" in rows[2]["reason"]
    assert ["weight_decay" in row["warning"] for row in rows] == [False, False, False, True]
    squared, absolute = results.trials[:2]
    assert absolute.validation_loss < squared.validation_loss
    assert (results.best, results.ranked_by) == (squared, "validation_rmse")
    errors = results.model.net.forward(data.validation.x)[:, 0] - data.validation.y
    assert squared.validation_rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


@pytest.mark.parametrize(
    ("error", "may_pass_later"),
    [(MemoryError("no room"), True), (ab.AprilError("no room"), False)],
)
def test_a_trials_failure_is_an_outcome_with_its_reason(monkeypatch, error, may_pass_later):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr(Run, "train", fail)
    runner = TrialRunner(Prepared(quadrants()), None, None, most_threads=1, shares_gpu=False)
    outcome = runner.run(jobs({"seed": [0]})[0])
    assert (outcome.trial.status, outcome.may_pass_later) == ("failed", may_pass_later)
    assert "no room" in outcome.trial.reason


def test_a_stopped_trial_trains_only_the_epochs_that_it_lacks(tmp_path, monkeypatch):
    def runner():
        return TrialRunner(Prepared(quadrants()), tmp_path, None, most_threads=1, shares_gpu=False)

    def stop_after_two(event):
        if isinstance(event, EpochRecord):
            trained.append(event.epoch)
            if event.epoch == 2:
                first.stop()

    first, trained, [job] = runner(), [], jobs({"seed": [0]}, **QUICK)
    monkeypatch.setattr(trial_runner, "Display", lambda shows_progress: stop_after_two)
    assert first.run(job).may_pass_later
    assert runner().run(job).trial.epochs == 4
    assert trained == [1, 2, 3, 4]


def test_a_killed_trial_goes_on_from_its_checkpoint_to_the_same_bits(tmp_path, started):
    options = QUICK | {"epochs": 200, "workers": 1, "checkpoint_interval": 0}
    with ThreadPoolExecutor() as background:
        sweeping = background.submit(ab.sweep, quadrants(), {"seed": [0]}, out=tmp_path, **options)
        wait_until(lambda: checkpoints(tmp_path))
        started[0].kill()
        results = sweeping.result()
    assert [worker.returncode for worker in started] == [-signal.SIGKILL, 0]
    net, _, _ = alone(quadrants(), results.best)
    np.testing.assert_array_equal(weights(results.model.net), weights(net))
    assert not (tmp_path / "checkpoints").exists()


def test_a_trial_that_is_always_killed_fails_and_the_next_command_tries_again(
    tmp_path, monkeypatch
):
    submit, victims = processes.ProcessPool.submit, []

    def submit_and_kill(pool, job):
        submit(pool, job)
        if job.values["seed"] == 0:
            victims.append(job)
            pool._workers[0].process.kill()

    def sweep():
        return ab.sweep(quadrants(), {"seed": [0, 1]}, out=tmp_path, workers=1, **QUICK).trials

    with monkeypatch.context() as patch:
        patch.setattr(processes.ProcessPool, "submit", submit_and_kill)
        killed, spared = sweep()
    assert (killed.status, spared.status, len(victims)) == ("failed", "finished", 3)
    assert "killed by signal 9" in killed.reason
    assert [trial.status for trial in sweep()] == ["finished", "finished"]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_a_stop_in_the_second_of_five_trials_keeps_the_first(tmp_path, number, status):
    # Patience ends the first trial at once, and the others would run for hours.
    trials = [{"patience": 1}, *({"seed": seed} for seed in range(1, 5))]
    (tmp_path / "trials.json").write_text(json.dumps(trials))
    out = tmp_path / "out"
    with start(
        *("sweep", "digits", "--configurations", tmp_path / "trials.json", "--out", out),
        *("--hidden", 8, "--epochs", 10**7, "--workers", 1, "--checkpoint-interval", 0.2),
    ) as process:
        try:
            wait_until(
                lambda: stored(out) and {p.parent.name for p in checkpoints(out)} - {*stored(out)}
            )
            with pytest.raises(OSError, match="another run"):
                ab.sweep(quadrants(), {"seed": [0]}, out=out)
            (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
            _, err = process.communicate(
                timeout=60
            )  # the pipes close when the worker has ended too
        finally:
            process.kill()
    assert process.returncode == status
    assert "Traceback" not in err
    assert len(stored(out)) == 1
    [checkpoint] = checkpoints(out)
    assert load_tensors(checkpoint, "checkpoint", 99)[1]["settings"]["seed"] == 1
    if number != signal.SIGKILL:
        assert [row["status"] for row in table(out)] == ["finished"] + ["pending"] * 4
        assert "the same command" in err


def test_the_command_prints_the_best_and_the_time_left(tmp_path):
    command = ("sweep", "digits", "--grid", "bunch-size=8,32", "--grid", "hidden=4,8x8")
    outcome = april_bp(*command, "--epochs", 2, "--out", tmp_path, "--json")
    result, rows = outcome.json(), table(tmp_path)
    assert (result["trials"], result["finished"]) == (4, 4)
    assert result["best"]["validation_error"] == min(float(r["validation_error"]) for r in rows)
    assert [row["hidden"] for row in rows] == ["4", "8x8", "4", "8x8"]
    assert "[1/4, about 0:" in outcome.err

    again = april_bp(*command, "--epochs", 2, "--out", tmp_path)
    assert "4 are already in the folder" in again.err
    assert f"{result['best']['validation_error']:.2%}" in again.out


def test_the_command_fails_if_no_trial_finishes(tmp_path):
    grid = ("--grid", "learning-rate=1e9", "--topology", "2 inputs 1 linear")
    assert "diverged" in april_bp("sweep", "xor", *grid, "--out", tmp_path).error()
    assert [row["status"] for row in table(tmp_path)] == ["diverged"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("results.csv", "mine", "already holds results.csv"),
        ("model.safetensors", "mine", "already holds model.safetensors"),
        ("sweep.json", "[]", "another program"),
        ("sweep.json", '{"kind": "april_bp sweep", "version": 2}', "upgrade"),
    ],
)
def test_a_foreign_or_newer_folder_is_left_alone(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ab.AprilError, match=cause):
        ab.sweep(quadrants(), {"seed": [0]}, out=tmp_path)
    assert contents(tmp_path) == {name: text.encode()}


def test_a_folder_of_format_1_is_used_again(tmp_path, started):
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
    results = ab.sweep(quadrants(), {"bunch_size": [4, 16]}, out=tmp_path, **QUICK)
    assert not started
    net, best, _ = alone(quadrants(), results.best)
    assert results.best.validation_loss == pytest.approx(best.validation_loss, rel=1e-4)
    np.testing.assert_allclose(weights(results.model.net), weights(net), atol=1e-4)


def test_a_float64_sweep_keeps_a_float64_model(tmp_path):
    settings = {"precision": "float64", "epochs": 40}
    ab.sweep("xor", {"seed": [0]}, out=tmp_path, **settings)
    kept = ab.load(tmp_path / "model.safetensors").net.get_weights()[0][0]
    alone = ab.train("xor", quiet=True, **settings).net.get_weights()[0][0]
    assert kept.dtype == np.float64
    np.testing.assert_allclose(kept, alone, rtol=1e-12)
