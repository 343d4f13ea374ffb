"""While a GPU is busy the host prepares the next epoch. Here a CPU's runner lets it do so."""

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import DivergedError
from april_bp.nn.backprop import Backprop
from tests.small_problem import blobs, plain_trainer, rich_trainer, weights_of


def look_ahead(monkeypatch):
    run = Backprop.run

    def run_and_wait(runner, stretch):
        losses = run(runner, stretch)
        stretch.meanwhile()
        return losses

    monkeypatch.setattr(Backprop, "run", run_and_wait)


def with_every_feature():
    trainer = rich_trainer()
    trainer.fit(blobs(), epochs=4)
    return trainer


def with_a_plateau():
    trainer = plain_trainer(optimizer=ab.SGD(0.9), schedule=ab.schedules.Plateau(patience=1))
    history = trainer.fit(blobs(spread=3), epochs=12)
    assert history[-1].learning_rate < history[0].learning_rate
    return trainer


def with_new_settings_and_data():
    trainer = plain_trainer()
    for rows, rate in [(60, 0.05), (60, 0.01), (45, 0.01), (45, 0.01)]:
        trainer.optimizer = ab.SGD(rate, 0.5)
        trainer.train_epoch(blobs(rows))
    return trainer


@pytest.mark.parametrize("train", [with_every_feature, with_a_plateau, with_new_settings_and_data])
def test_it_changes_no_bit(train, monkeypatch):
    expected = weights_of(train())
    look_ahead(monkeypatch)
    assert np.array_equal(weights_of(train()), expected)


def test_each_epoch_is_prepared_once(monkeypatch):
    look_ahead(monkeypatch)
    fill, prepared = ab.SGD._fill, []
    monkeypatch.setattr(
        ab.SGD, "_fill", lambda *arguments: (prepared.append(arguments[-1]), fill(*arguments))
    )
    plain_trainer().fit(blobs(), epochs=3)
    assert prepared == [0, 8, 16, 24]  # the steps before each epoch


def test_weights_that_overflow_in_the_last_step_are_noticed(monkeypatch):
    look_ahead(monkeypatch)
    trainer = plain_trainer(optimizer=ab.SGD(1e39), bunch_size=60)
    before = weights_of(trainer)
    with pytest.raises(DivergedError, match="a weight is no longer finite"):
        trainer.train_epoch(blobs())
    assert np.array_equal(weights_of(trainer), before)
