"""Schedules, read off the weights that they move."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import april_bp as ab
from april_bp.training.schedules import SCHEDULES, Constant, Cosine, InverseScaling, Plateau, Step
from tests.small_problem import blobs, plain_trainer

# With `mae` and a far target, each of an epoch's two steps adds its learning rate to the bias.
FAR = ab.Dataset(np.zeros((2, 1)), [1000.0, 1000.0])
TIMES = np.arange(12) / 2


def climber(schedule, backend="numpy"):
    net = ab.MLP("1 inputs 1 linear")
    options = {"loss": "mae", "bunch_size": 1, "backend": backend}
    return ab.Trainer(net, ab.SGD(1.0), schedule=schedule, **options)


def wave(shares):
    return (1 + np.cos(np.pi * np.clip(shares, 0, 1))) / 2


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (None, [1] * 12),
        (Constant(warmup=2), [0.25, 0.5, 0.75] + [1] * 9),
        ("step", [1] * 4 + [0.1] * 4 + [0.01] * 4),
        (Step(every=1, factor=0.5, epochs=3), [1, 1, 0.5, 0.5] + [0.25] * 8),
        ("inverse_scaling", 1 / np.sqrt(1 + TIMES)),
        (InverseScaling(power=1, epochs=2), 1 / (1 + np.minimum(TIMES, 2))),
        ("cosine", 0.01 + 0.99 * wave(TIMES / 6)),
        (Cosine(epochs=4, warmup=1, floor=0), [0.5, *wave((TIMES[1:] - 1) / 3)]),
        (Cosine(epochs=1, warmup=1), [0.5] + [1] * 11),
    ],
)
def test_each_step_gets_its_factor(backend, schedule, factors):
    trainer, biases = climber(schedule, backend), []
    history = trainer.fit(
        FAR, epochs=6, callbacks=[lambda _: biases.append(trainer.net.get_weights()[0][1][0])]
    )
    assert_allclose(biases, np.cumsum(factors)[1::2], rtol=1e-5)
    assert_allclose([record.learning_rate for record in history], factors[1::2], atol=1e-12)


def test_the_first_fit_sets_the_length_and_the_last_value_holds():
    trainer = climber(Cosine(floor=0.25))
    trainer.fit(FAR, epochs=3)
    assert [record.learning_rate for record in trainer.fit(FAR, epochs=2)] == [0.25, 0.25]


def test_train_epoch_needs_to_be_told_the_length():
    with pytest.raises(ValueError, match=r"Cosine\(epochs=...\)"):
        climber("cosine").train_epoch(FAR)


def test_a_plateau_of_the_validation_metric_cuts_the_rate():
    behind = ab.Dataset(FAR.x, -FAR.y)
    history = climber(Plateau(patience=2)).fit(FAR, validation=behind, epochs=7)
    assert [record.learning_rate for record in history] == [1, 1, 1, 0.5, 0.5, 0.25, 0.25]


def test_without_validation_a_plateau_is_one_of_the_training_loss():
    trainer = climber(Plateau(patience=1))
    assert trainer.fit(FAR, epochs=4)[-1].learning_rate == 1
    trainer.train_epoch(ab.Dataset(FAR.x, 2 * FAR.y))
    assert trainer.fit(FAR, epochs=1)[0].learning_rate == 0.5


@pytest.mark.parametrize("name", SCHEDULES)
def test_one_schedule_serves_many_trainers(name):
    schedule = SCHEDULES[name](warmup=0.5)
    first, second = (plain_trainer(schedule=schedule).fit(blobs(), epochs=4) for _ in range(2))
    assert first[-1].train_loss == second[-1].train_loss


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Constant(warmup=-1), "warmup must be at least 0"),
        (lambda: Cosine(epochs=0), "epochs must be at least 1"),
        (lambda: Cosine(floor=1), "floor must be"),
        (lambda: Step(every=0), "every must be at least 1"),
        (lambda: Step(factor=2), "factor must be"),
        (lambda: InverseScaling(power=np.nan), "power must be"),
        (lambda: Plateau(patience=0), "patience must be at least 1"),
        (lambda: climber("cosin"), "did you mean 'cosine'"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ab.AprilError, match=message):
        make()
