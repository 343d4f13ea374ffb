"""Trainer.fit: validation, the best epoch, reasons to stop, warnings and progress."""

import copy
import io
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import april_bp as ab
from april_bp.backends import registry
from tests.small_problem import (
    blobs,
    during_stretch,
    figures_of,
    plain_trainer,
    rich_trainer,
    weights_of,
)

ignoring_advice = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")


def misleading(data):
    """Validation data on which training only does harm."""
    return ab.Dataset(data.x, (data.y + 1) % 3)


def test_fit_is_its_epochs_one_by_one(backend):
    data = blobs()
    whole, single, halves = (rich_trainer(backend) for _ in range(3))
    history = whole.fit(data, epochs=6)
    losses = [single.train_epoch(data) for _ in range(6)]
    halves.fit(data, epochs=3)
    second_half = halves.fit(data, epochs=3)
    assert [record.train_loss for record in history] == losses
    assert [record.epoch for record in second_half] == [4, 5, 6]
    assert (history.stop_reason, history.best_epoch, history.best) == ("epochs", None, history[-1])
    assert_array_equal(weights_of(whole), weights_of(single))
    assert_array_equal(weights_of(whole), weights_of(halves))


@ignoring_advice
@pytest.mark.parametrize(
    ("patience", "epochs", "reason"), [(None, 8, "epochs"), (2, 3, "patience")]
)
def test_an_early_best_epoch_gets_its_weights_back(backend, patience, epochs, reason):
    data, trainer, first = blobs(), plain_trainer(backend), plain_trainer(backend)
    history = trainer.fit(data, validation=misleading(data), epochs=8, patience=patience)
    first.train_epoch(data)
    assert (len(history), history.best_epoch, history.stop_reason) == (epochs, 1, reason)
    assert_array_equal(weights_of(trainer), weights_of(first))
    assert trainer.evaluate(misleading(data)).loss == history.best.validation_loss


def test_each_metric_picks_its_own_best_epoch():
    chosen = set()
    for metric, pick in [("loss", np.argmin), ("error", np.argmin), ("roc_auc", np.argmax)]:
        trainer, validation = plain_trainer(optimizer=ab.AdamW(0.01)), blobs(90, 1, spread=1.5)
        history = trainer.fit(blobs(spread=1.5), validation=validation, epochs=30, metric=metric)
        scores = [getattr(record, f"validation_{metric}") for record in history]
        assert history.best_epoch == pick(scores) + 1
        assert getattr(trainer.evaluate(validation, roc_auc=True), metric) == scores[pick(scores)]
        chosen.add(history.best_epoch)
    assert len(chosen) > 1


def test_callbacks_see_each_epoch_and_only_true_stops():
    seen = []
    callbacks = [lambda record: record.epoch == 3, lambda record: "truthy", seen.append]
    history = plain_trainer().fit(blobs(), epochs=9, callbacks=callbacks)
    assert (seen, len(history), history.stop_reason) == (list(history), 3, "callback")


def test_a_callback_may_change_the_optimizers_settings():
    trainer = plain_trainer()

    def slow_down(record):
        trainer.optimizer = ab.SGD(record.learning_rate / 2)

    history = trainer.fit(blobs(), epochs=3, callbacks=[slow_down])
    assert [record.learning_rate for record in history] == [0.05, 0.025, 0.0125]
    with pytest.raises(ValueError, match="make a new Trainer"):
        trainer.optimizer = ab.AdamW()


@ignoring_advice
def test_a_time_budget_ends_a_run_in_mid_epoch(monkeypatch):
    data, trainer, whole = blobs(), rich_trainer(), rich_trainer()
    expected = whole.fit(data, epochs=3)
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    during_stretch(monkeypatch, 4, lambda: now.append(61.0))
    history = trainer.fit(data, epochs=1000, time_budget=60)
    assert (len(history), history.stop_reason) == (2, "time_budget")
    assert history[1].train_loss != expected[1].train_loss  # of 24 rows out of 60
    assert trainer.fit(data, epochs=2)[0].train_loss == expected[1].train_loss
    assert_array_equal(weights_of(trainer), weights_of(whole))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"patience": 2}, "validation data, but none was given"),
        ({"metric": "error"}, "validation data, but none was given"),
        ({"metric": "auc"}, "unknown metric"),
        ({"time_budget": 0}, "time_budget must be above 0"),
        ({"callbacks": print}, "callbacks must be a list"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"resume": True}, "need checkpoint="),
        ({"validation": (1, 2)}, "expected a Dataset"),
        ({"validation": ab.Dataset(np.ones((2, 5)), [0, 1])}, "x has 5 columns"),
        ({"validation": ab.Dataset(np.ones((2, 6)), [1, 1]), "metric": "roc_auc"}, "two classes"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(arguments, message):
    trainer = plain_trainer()
    with pytest.raises(ab.AprilError, match=message):
        trainer.fit(blobs(), **{"epochs": 2} | arguments)
    assert_array_equal(weights_of(trainer), weights_of(plain_trainer()))


def test_regression_has_no_error_to_watch():
    data = ab.Dataset(blobs().x, blobs().x[:, 0])
    trainer = plain_trainer(topology="6 inputs 1 linear")
    with pytest.raises(ValueError, match="needs classes"):
        trainer.fit(data, validation=data, epochs=1, metric="error")
    assert trainer.fit(data, validation=data, epochs=1)[0].validation_error is None


@pytest.mark.parametrize("optimizer", [ab.SGD(weight_decay=0.02), ab.AdamW(0.01, weight_decay=2)])
def test_decay_that_wipes_the_weights_out_is_warned_of_once(optimizer):
    trainer = plain_trainer(optimizer=optimizer, bunch_size=1)
    trainer.train_epoch(blobs(20))
    with pytest.warns(ab.TrainingWarning, match="1.76% of them after one epoch of 200") as caught:
        trainer.train_epoch(blobs(200))
    assert caught[0].filename == __file__
    trainer.train_epoch(blobs(200))


@pytest.mark.parametrize("part", ["training", "validation"])
@pytest.mark.parametrize("output", ["2 softmax", "1 logistic"])
def test_a_classifier_that_learned_nothing_is_warned_of(part, output):
    data = ab.Dataset(np.zeros((40, 6)), np.arange(40) % 4 == 0)
    trainer = plain_trainer(topology=f"6 inputs {output}")
    with pytest.warns(ab.TrainingWarning, match=f"majority class: its {part} error is 25.00%"):
        trainer.fit(data, validation=data if part == "validation" else None, epochs=5)


def test_divergence_leaves_a_trainer_that_can_go_on(backend):
    data = ab.Dataset(blobs().x, blobs().x[:, :2])
    trainer = plain_trainer(backend, ab.SGD(0.01, 0.9), "6 inputs 2 linear")
    loss = trainer.train_epoch(data)
    before = weights_of(trainer)
    trainer.optimizer = ab.SGD(1e12, 0.9)
    with pytest.raises(ab.DivergedError, match="epoch 2"):
        trainer.train_epoch(data)
    assert_array_equal(weights_of(trainer), before)
    trainer.optimizer = ab.SGD(0.01, 0.9)
    history = trainer.fit(data, epochs=3)
    assert history[0].epoch == 2
    assert history[-1].train_loss < loss


def test_a_fit_that_diverges_leaves_its_best_weights():
    data = ab.Dataset(blobs().x, blobs().x[:, :2])
    trainer, seen = plain_trainer(optimizer=ab.SGD(2.0), topology="6 inputs 2 linear"), []
    with pytest.raises(ab.DivergedError):
        trainer.fit(data, validation=data, epochs=99, callbacks=[seen.append])
    assert trainer.evaluate(data).loss == seen[0].validation_loss < seen[-1].validation_loss


def test_a_copy_keeps_its_place_in_the_schedule(backend):
    data, trainer = blobs(), rich_trainer(backend, schedule="cosine")
    trainer.fit(data, epochs=6, callbacks=[lambda record: record.epoch == 2])
    copies = [copy.deepcopy(trainer), pickle.loads(pickle.dumps(trainer))]
    expected = figures_of(trainer.fit(data, epochs=4))
    for other in copies:
        assert figures_of(other.fit(data, epochs=4)) == expected
        assert other.execution == trainer.execution


def test_a_pickle_loads_where_its_backend_is_missing(monkeypatch):
    trainer = plain_trainer("scipy")
    trainer.train_epoch(blobs())
    pickled = pickle.dumps(trainer)
    monkeypatch.delitem(registry._CLASSES, "scipy")
    assert_array_equal(weights_of(pickle.loads(pickled)), weights_of(trainer))


def test_fits_in_several_threads_are_as_they_would_be_alone(backend):
    data, validation = blobs(), blobs(seed=1)

    def run(seed):
        trainer = rich_trainer(backend, seed=seed)
        return figures_of(trainer.fit(data, validation=validation, epochs=4))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [run(seed) for seed in range(4)]


def test_progress_is_plain_lines_off_a_terminal(capsys):
    plain_trainer().fit(blobs(), validation=blobs(seed=1), epochs=2, progress=True)
    output, errors = capsys.readouterr()
    assert (output, "\x1b" in errors) == ("", False)
    assert [line[:21] for line in errors.splitlines()] == [
        f"epoch {epoch}/2: train loss" for epoch in (1, 2)
    ]
    plain_trainer().fit(blobs(6), epochs=301, progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[-1][:13]) == (76, "epoch 301/301")


def test_progress_is_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    history = plain_trainer().fit(blobs(), epochs=3, progress=True)
    for part in ("3/3", "━", f"train loss {history[-1].train_loss:.4g}"):
        assert part in terminal.getvalue()
