"""Validation of labelled rows on a GPU, and on a CPU with a stand-in for its kernel."""

import weakref
from dataclasses import replace

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends import formulas
from april_bp.backends.numpy_backend import NumpyBackend
from tests.backend_params import require_backend
from tests.trajectories import Case

CASES = {
    "plain": Case("9 inputs 20 tanh 3 softmax", labels=True),
    "weighted": Case("9 inputs 70 softmax", labels=True, weighted=True, rows=1000),
    "windows": Case("12 inputs 5 relu 33 softmax", labels=True, sliding=3),
    "ids": Case("3 inputs 11x4 embedding 6 softmax", labels=True),
    "recurrent": Case("4 inputs 6 gru 3 softmax", labels=True, steps=5),
}


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    def scoring(forward, logits, labels):
        def score():
            forward()
            losses = formulas.row_losses("cross_entropy", "softmax", np.float64(logits), labels)
            return np.array([losses, logits.argmax(axis=1)])

        return score

    monkeypatch.setattr(NumpyBackend, "class_scoring", lambda _: scoring)
    return require_backend(request.param)


def assert_scores_as_the_host(trainer, data, kept):
    found, expected = trainer._loop.evaluate(data, kept=kept), trainer.evaluate(data, roc_auc=True)
    assert found.loss == pytest.approx(expected.loss, rel=1e-7)
    assert found.error == expected.error


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_kept_pass_follows_the_weights_and_the_data(backend, case):
    trainer, data, kept = case.trainer(backend), case.data(), {}
    for _ in range(3):
        trainer.train_epoch(data)
        assert_scores_as_the_host(trainer, data, kept)
    trainer.net.set_weights(case.net().get_weights())
    assert_scores_as_the_host(trainer, data, kept)
    assert_scores_as_the_host(trainer, replace(case, seed=1).data(), kept)
    assert len(kept) == (not case.steps)


def test_refreshed_rows_are_scored_anew(backend):
    x, y, _ = CASES["plain"].arrays()
    trainer, data, kept = CASES["plain"].trainer(backend), ab.Dataset(x, y), {}
    for _ in range(3):
        assert_scores_as_the_host(trainer, data, kept)
    x *= -1
    data.refresh()
    assert_scores_as_the_host(trainer, data, kept)


def test_rows_in_pieces_are_not_kept(backend, monkeypatch):
    monkeypatch.setattr("april_bp.nn.pieces.PIECE_VALUES", 21_000)
    assert_scores_as_the_host(
        CASES["weighted"].trainer(backend), CASES["weighted"].data(), kept := {}
    )
    assert not kept


def test_a_trainer_lets_go_of_the_rows_that_it_scored(backend):
    trainer, data = CASES["plain"].trainer(backend), CASES["plain"].data()
    history = trainer.fit(CASES["plain"].data(), validation=data, epochs=4)
    assert trainer.evaluate(data).loss == history.best.validation_loss
    rows = weakref.ref(data._inputs(np.dtype("f4")).base)
    data.refresh()
    assert rows() is None


def test_a_tiny_loss_is_not_lost_and_a_tie_goes_to_the_first_class(backend):
    net = ab.MLP("1 inputs 40 softmax")
    net.set_weights([(25.0 * (np.arange(40) == 35)[None], np.zeros(40))])
    trainer = ab.Trainer(net, backend=backend)
    sure = trainer.evaluate(ab.Dataset([[1.0]], [35]))
    assert (sure.loss, sure.error) == (pytest.approx(39 * np.exp(-25), rel=1e-5), 0)
    assert trainer.evaluate(ab.Dataset([[0.0]] * 4, [0, 0, 0, 32])).error == 0.25
