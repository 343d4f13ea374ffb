"""Checkpoints and resumption within one process."""

import errno
import os
import shutil
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from april_bp.core.errors import FormatError, StorageError
from april_bp.core.storage import load_tensors, save_tensors
from april_bp.training import checkpoints
from tests import DATA
from tests.small_problem import (
    blobs,
    during_stretch,
    figures_of,
    plain_trainer,
    rich_trainer,
    weights_of,
)

# Written by `fit(rich_trainer(), path)` on the rows of `pinned_data()`, stopped in epoch 3.
VERSION_1 = DATA / "checkpoint-v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run" / "checkpoint.safetensors"


def fit(trainer, path, **changes):
    arguments = {"train": blobs(), "validation": blobs(30, 1), "epochs": 6, "resume": bool(path)}
    return trainer.fit(checkpoint=path, **arguments | changes)


def pinned_data():
    """Rows that are the same bits on every machine."""
    labels = np.arange(60) % 3
    x = (np.arange(360).reshape(60, 6) * 37 % 64) / 32 + np.eye(3, 6)[labels]
    return {"train": ab.Dataset(x, labels), "validation": ab.Dataset(x[:30] - 0.25, labels[:30])}


@pytest.mark.parametrize("has_validation", [False, True])
def test_three_epochs_a_checkpoint_and_three_more_are_six(backend, path, has_validation):
    changes = {} if has_validation else {"validation": None}
    whole, resumed = rich_trainer(backend), rich_trainer(backend)
    expected = fit(whole, None, **changes)
    fit(rich_trainer(backend), path, epochs=3, **changes)
    assert figures_of(fit(resumed, path, **changes)) == figures_of(expected)
    assert_array_equal(weights_of(resumed), weights_of(whole))


@pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")
@pytest.mark.parametrize("stretch", [1, 3, 8, 14])
def test_a_run_resumes_from_any_bunch(backend, path, monkeypatch, stretch):
    """The best epoch is the first here, so the plateau, patience and best weights all matter."""
    changes = {"validation": ab.Dataset(blobs().x, (blobs().y + 1) % 3), "patience": 4}
    whole, stopped, resumed = (
        rich_trainer(backend, schedule=ab.schedules.Plateau(patience=2)) for _ in range(3)
    )
    expected = fit(whole, None, **changes)
    during_stretch(monkeypatch, stretch, stopped.interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(stopped, path, **changes)
    for _ in range(2):  # the second finds a finished run
        history = fit(resumed, path, **changes)
        assert (figures_of(history), history.stop_reason) == (figures_of(expected), "patience")
        assert_array_equal(weights_of(resumed), weights_of(whole))


def test_a_run_cut_into_time_budgets_is_the_whole_run(path, monkeypatch):
    whole = rich_trainer()
    expected = fit(whole, None, epochs=2)
    during_stretch(monkeypatch, 0, None)
    reasons = []
    for _ in range(6):
        history = fit(trainer := rich_trainer(), path, epochs=2, time_budget=1e-9)
        reasons.append(history.stop_reason)
    assert reasons == ["time_budget"] * 5 + ["epochs"]
    assert figures_of(history) == figures_of(expected)
    assert_array_equal(weights_of(trainer), weights_of(whole))


def test_a_run_resumes_on_another_backend(backend, path):
    whole, resumed = rich_trainer(), rich_trainer(backend)
    fit(whole, None)
    fit(rich_trainer("scipy"), path, epochs=3)
    fit(resumed, path)
    assert resumed.execution.backend == backend
    assert_allclose(weights_of(resumed), weights_of(whole), atol=1e-4)


@pytest.mark.parametrize("options", [{"backend": "scipy"}, {"backend": "native", "fused": False}])
def test_what_the_caller_leaves_open_is_taken_from_the_checkpoint(path, options):
    first, resumed = rich_trainer(threads=2, **options), rich_trainer("auto")
    fit(first, path, epochs=1)
    fit(resumed, path, epochs=2)
    assert resumed.execution == first.execution


def test_the_first_format_still_resumes(path):
    path.parent.mkdir()
    shutil.copy(VERSION_1, path)
    whole, resumed, seen = rich_trainer(), rich_trainer(), []
    fit(whole, None, **pinned_data())
    fit(resumed, path, callbacks=[seen.append], **pinned_data())
    assert [record.epoch for record in seen] == [3, 4, 5, 6]
    assert_allclose(weights_of(resumed), weights_of(whole), atol=1e-4)


def nudged(data, row):
    x = data.x.copy()
    x[row, 2] += 0.001
    return ab.Dataset(x, data.y)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"optimizer": ab.AdamW(0.03)}, {}, "learning_rate was 0.02 and is now 0.03"),
        ({"optimizer": ab.SGD()}, {}, "optimizer was 'AdamW' and is now 'SGD'"),
        ({"topology": "6 inputs 8 tanh 3 softmax"}, {}, "topology was '6 inputs 9 tanh"),
        ({"schedule": "cosine"}, {}, "schedule warmup was 0.7"),
        ({"dropout": 0.1, "seed": 4}, {}, r"dropout was \[0.2\].*seed was 3"),
        ({"bunch_size": 9}, {}, "bunch_size was 8"),
        ({"class_weight": None}, {}, "class_weight was"),
        ({"precision": "float64"}, {}, "precision was 'float32'"),
        ({}, {"shuffle": False}, "shuffle was True"),
        ({}, {"patience": 3}, "patience was None"),
        ({}, {"epochs": 1}, "epochs must be at least 2, not 1"),
        ({}, {"train": blobs(63)}, "training data had 60 rows and now has 63"),
        ({}, {"train": nudged(blobs(), 41)}, "training data has other inputs"),
        ({}, {"train": ab.Dataset(blobs().x, blobs().y[::-1])}, "has other targets"),
        ({}, {"train": ab.Dataset(blobs().x, blobs().y, blobs().y)}, "other sample weights"),
        ({}, {"validation": blobs(30, 2)}, "validation data has other inputs"),
        ({}, {"validation": None}, "its run had validation data"),
        ({}, {"resume": False}, "already exists"),
    ],
)
def test_another_run_is_refused_with_the_difference(path, settings, arguments, message):
    fit(rich_trainer(), path, epochs=2)
    saved, trainer = path.read_bytes(), rich_trainer(**settings)
    with pytest.raises(ab.AprilError, match=message):
        fit(trainer, path, **arguments)
    assert path.read_bytes() == saved
    assert_array_equal(weights_of(trainer), weights_of(rich_trainer(**settings)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda tensors, contents: tensors.pop("best_weights"),
        lambda tensors, contents: tensors.update(weights=tensors["weights"][1:]),
        lambda tensors, contents: tensors.update(weights=tensors["weights"] * np.nan),
        lambda tensors, contents: tensors.update(history=tensors["history"][:, :3]),
        lambda tensors, contents: contents.pop("schedule"),
        lambda tensors, contents: contents.update(data=[]),
        lambda tensors, contents: contents["settings"].pop("seed"),
        lambda tensors, contents: contents["cursor"].update(position=60),
        lambda tensors, contents: contents["cursor"].update(steps="many"),
        lambda tensors, contents: contents["plan"].update(threads=0),
        lambda tensors, contents: contents["standing"].update(best_epoch=9),
    ],
)
def test_a_damaged_checkpoint_is_named(path, damage):
    fit(rich_trainer(), path, epochs=2)
    tensors, contents = load_tensors(path, "checkpoint", 1)
    damage(tensors, contents)
    save_tensors(path, "checkpoint", 1, tensors, contents)
    with pytest.raises(FormatError, match=r"checkpoint\.safetensors is damaged"):
        fit(rich_trainer(), path)


def test_a_cut_or_foreign_file_is_not_taken_for_a_fresh_start(path):
    fit(rich_trainer(), path, epochs=2)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(FormatError, match="cut short"):
        fit(rich_trainer(), path)
    ab.Model(rich_trainer().net).save(path)
    with pytest.raises(FormatError, match="model, not a checkpoint"):
        fit(rich_trainer(), path)
    with pytest.raises(StorageError, match="is a folder"):
        fit(rich_trainer(), path.parent)


def test_a_full_disk_harms_neither_the_file_nor_the_run(path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fit(rich_trainer(), path, epochs=2)
    saved, whole, trainer = path.read_bytes(), rich_trainer(), rich_trainer()
    fit(whole, None)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(StorageError, match="No space left"):
        fit(trainer, path)
    assert path.read_bytes() == saved
    assert not list(path.parent.glob("*.tmp"))
    assert_array_equal(weights_of(trainer), weights_of(whole))


def test_divergence_leaves_the_last_good_checkpoint(path):
    data, seen = ab.Dataset(blobs().x, blobs().x[:, :2]), []
    trainer = plain_trainer(optimizer=ab.SGD(2.0), topology="6 inputs 2 linear")
    with pytest.raises(ab.DivergedError):
        trainer.fit(
            data, epochs=99, checkpoint=path, checkpoint_interval=0, callbacks=[seen.append]
        )
    tensors, contents = load_tensors(path, "checkpoint", 1)
    assert contents["cursor"]["epoch"] == len(seen)
    assert all(np.isfinite(tensors[name]).all() for name in ("weights", "optimizer_state"))


def test_a_callback_that_fails_loses_nothing(path):
    with pytest.raises(ZeroDivisionError):
        fit(rich_trainer(), path, callbacks=[lambda record: 1 / (record.epoch - 4)])
    assert load_tensors(path, "checkpoint", 1)[1]["cursor"]["epoch"] == 4


@pytest.mark.parametrize(("seconds_to_save", "saves"), [(0.001, 60), (0.5, 6)])
def test_saves_are_spaced_by_what_they_cost(path, monkeypatch, seconds_to_save, saves):
    ticks = []  # of a clock on which an epoch takes a second
    monkeypatch.setattr(time, "monotonic", lambda: sum(ticks))
    monkeypatch.setattr(checkpoints, "save_tensors", lambda *_: ticks.append(seconds_to_save))
    plain_trainer().fit(
        blobs(6),
        epochs=302,
        callbacks=[lambda _: ticks.append(1.0001)],
        checkpoint=path,
        final_checkpoint=False,
    )
    assert ticks.count(seconds_to_save) == saves
    assert saves * seconds_to_save < 0.02 * sum(ticks)
