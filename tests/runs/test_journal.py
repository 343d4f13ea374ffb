"""What another process can learn of a run from its folder, and how it stops one."""

import json
import shutil
import signal
import threading

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import FormatError
from april_bp.core.files import is_held
from april_bp.runs import journal
from april_bp.runs.status import JOURNAL, LOCK, STATUS, STOP, read_epochs, read_status
from tests import DATA
from tests.command_line import april_bp, start, wait_until, write_customers

SMALL = {"hidden": 4, "threads": 1, "quiet": True}


def test_a_finished_run_leaves_its_arguments_epochs_and_result(tmp_path):
    table, out = write_customers(tmp_path / "customers.csv"), tmp_path / "run"
    weights = {"yes": 2, "no": 1}
    ab.train(table, "churned", out=out, epochs=20, ignore=["noise"], class_weight=weights, **SMALL)
    status = read_status(out)
    assert (status.state, status.task, status.data) == ("finished", "table", "customers.csv")
    assert status.arguments == {
        "data": str(table),
        "target": "churned",
        "ignore": ["noise"],
        "epochs": "20",
        "class_weight": "yes=2.0,no=1.0",
        "hidden": "4",
        "threads": "1",
    }
    history = np.genfromtxt(out / "history.csv", delimiter=",", skip_header=1)
    np.testing.assert_array_equal(read_epochs(out), history)
    np.testing.assert_array_equal(read_epochs(out, 18), history[18:])
    assert status.measures["test_error"] == ab.load(out / "model.safetensors").report.error
    assert not is_held(out / LOCK)


def test_arrays_have_no_command_line(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 2))
    ab.train((x, x[:, 0] > 0), out=tmp_path, epochs=30, **SMALL)
    assert read_status(tmp_path).arguments == {}


def test_a_failure_leaves_its_cause_but_a_refusal_leaves_the_earlier_status(tmp_path):
    train = ("train", "digits", "--hidden", 4, "--epochs", 2, "--out", tmp_path)
    error = april_bp(*train, "--learning-rate", 1e30).error()
    assert (read_status(tmp_path).state, f"error: {read_status(tmp_path).cause}") == (
        "failed",
        error,
    )
    assert april_bp(*train, "--overwrite").status == 0
    finished = read_status(tmp_path)
    assert "seed" in april_bp(*train, "--resume", "--seed", 5).error()
    assert read_status(tmp_path) == finished


@pytest.mark.parametrize("folds", [1, 2])
def test_a_run_in_a_thread_stops_when_asked_and_resumes_to_the_same_model(
    folds, tmp_path, monkeypatch
):
    options = {"epochs": 6, "folds": folds, **SMALL}
    ab.train("digits", out=tmp_path / "whole", **options)
    out, seen, write = tmp_path / "parts", [], journal.write_status

    def watch(folder, status):
        write(folder, status)
        seen.append((read_status(folder).state, is_held(folder / LOCK)))
        if status.done >= 2:
            (folder / STOP).touch()

    def train():
        with pytest.raises(KeyboardInterrupt):
            ab.train("digits", out=out, **options)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "WRITING_SECONDS", 0)
        patch.setattr(journal, "CROWDED_SECONDS", 0)
        patch.setattr(journal, "write_status", watch)
        (thread := threading.Thread(target=train)).start()
        thread.join()
    assert set(seen) == {("running", True), ("stopped", True)}
    assert len(read_epochs(out)) < 6
    ab.train("digits", out=out, resume=True, **options)
    assert read_epochs(out)[:, 0].tolist() == [1, 2, 3, 4, 5, 6]
    models = [(each / "model.safetensors").read_bytes() for each in (out, tmp_path / "whole")]
    assert models[0] == models[1]


def test_sigterm_leaves_a_stopped_run(tmp_path):
    with start("train", "xor", "--epochs", 10**8, "--quiet", "--out", tmp_path) as process:
        wait_until((tmp_path / STATUS).exists)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert read_status(tmp_path).state == "stopped"


def test_a_run_outlives_a_journal_that_cannot_be_written(tmp_path):
    (tmp_path / JOURNAL).touch()
    ab.train("digits", out=tmp_path, epochs=2, **SMALL)
    assert len(ab.load(tmp_path / "model.safetensors").history) == 2


def test_the_first_format_stays_readable_and_others_are_refused(tmp_path):
    shutil.copytree(DATA / "journal-1", tmp_path / JOURNAL)
    assert read_status(tmp_path).arguments == {"data": "xor", "epochs": "3"}
    assert read_epochs(tmp_path)[:, 0].tolist() == [1, 2, 3]
    stored = json.loads((tmp_path / STATUS).read_text())
    for change, message in [({"version": 2}, "upgrade"), ({"done": "3"}, "damaged")]:
        (tmp_path / STATUS).write_text(json.dumps(stored | change))
        with pytest.raises(FormatError, match=message):
            read_status(tmp_path)


def test_a_simulation_stops_when_asked(tmp_path, monkeypatch):
    def ask_to_stop(folder, status):
        write(folder, status)
        (folder / STOP).touch()

    write, network = journal.write_status, tmp_path / "network.safetensors"
    ab.spiking.Network(2, pre=[0], post=[1], weight=[1.0], delay=[1], threshold=1.0).save(network)
    monkeypatch.setattr(journal, "write_status", ask_to_stop)
    monkeypatch.setattr(journal, "WRITING_SECONDS", 0)
    out = tmp_path / "out"
    assert (
        april_bp("simulate", network, "--steps", 10**12, "--no-record", "--out", out).status == 130
    )
    status = read_status(out)
    assert (status.state, status.done) == ("stopped", ab.spiking.load(out / network.name).step)
