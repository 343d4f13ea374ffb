"""Errors, ROC-AUC and class weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import april_bp as ab
from april_bp.training.metrics import majority_error
from tests.small_problem import blobs, plain_trainer, weights_of


def evaluate(logits, y, activation, weights=None):
    """Evaluate a net that passes its inputs on as logits."""
    width = logits.shape[1]
    net = ab.MLP(f"{width} inputs {width} {activation}")
    net.set_weights([(np.eye(width), np.zeros(width))])
    return ab.Trainer(net, backend="numpy").evaluate(ab.Dataset(logits, y, weights), roc_auc=True)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("outputs", [1, 4])
def test_roc_auc_of_yes_or_no_outputs_with_ties(outputs, is_weighted):
    random = np.random.default_rng(0)
    y = random.random((200, outputs)) < 0.3
    logits = np.round(random.normal(size=y.shape) + y)
    weights = random.random(200) if is_weighted else None
    expected = roc_auc_score(y, logits, sample_weight=weights)
    assert evaluate(logits, y, "logistic", weights).roc_auc == pytest.approx(expected)


def test_roc_auc_of_a_softmax_is_one_against_the_rest():
    random = np.random.default_rng(0)
    y = random.integers(4, size=200)
    logits = random.normal(size=(200, 4)) + np.eye(4)[y]
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    expected = roc_auc_score(y, shares, multi_class="ovr")
    assert evaluate(logits, y, "softmax").roc_auc == pytest.approx(expected)


def test_roc_auc_ranks_saturated_outputs_and_skips_absent_classes():
    logits = np.array([[0, 100, -900], [0, 200, -900], [0, 300, -900]])
    assert evaluate(logits, [0, 0, 1], "softmax").roc_auc == 1
    assert evaluate(logits, [1, 1, 1], "softmax").roc_auc is None
    assert evaluate(logits, logits / 7, "linear").roc_auc is None


def test_errors_are_weighted_and_a_row_is_wrong_if_any_label_is():
    logits, y = np.array([[1, 1], [1, -1], [-1, -1]]), np.array([[1, 1], [1, 1], [0, 0]])
    assert evaluate(logits, y, "logistic").error == pytest.approx(1 / 3)
    assert evaluate(logits, y, "logistic", [1, 6, 1]).error == pytest.approx(0.75)
    assert majority_error(y == 1, None) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("class_weight", "by_class"),
    [("balanced", [1 / 6, 1 / 3, 1]), ({2: 5}, [1, 1, 5]), ([0, 1, 2], [0, 1, 2])],
)
def test_class_weights_are_sample_weights(backend, class_weight, by_class):
    x, y = blobs().x, np.repeat([0, 1, 2], [36, 18, 6])
    trainer, twin = plain_trainer(backend, class_weight=class_weight), plain_trainer(backend)
    loss = trainer.train_epoch(ab.Dataset(x, y))
    assert loss == pytest.approx(twin.train_epoch(ab.Dataset(x, y, np.take(by_class, y))), 1e-5)
    assert_allclose(weights_of(trainer), weights_of(twin), atol=1e-6)


def test_balance_counts_sample_weights_and_follows_a_refresh():
    y = np.array([0, 0, 0, 1])
    data = ab.Dataset(blobs(4).x, y, [1, 2, 3, 4])
    trainer = plain_trainer(topology="6 inputs 1 logistic", class_weight="balanced")
    twin = plain_trainer(topology="6 inputs 1 logistic")
    for labels, weights in [([0, 0, 0, 1], [1, 2, 3, 6]), ([0, 0, 1, 1], [7, 14, 9, 12])]:
        y[:] = labels
        data.refresh()
        expected = twin.train_epoch(ab.Dataset(data.x, y, weights))
        assert trainer.train_epoch(data) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("topology", "class_weight", "message"),
    [
        ("6 inputs 3 softmax", "auto", "unknown class_weight"),
        ("6 inputs 3 softmax", {3: 1}, "at most 2"),
        ("6 inputs 3 softmax", [1, 2], "or 3 weights"),
        ("6 inputs 3 softmax", {0: -1}, "at least 0"),
        ("6 inputs 3 softmax", [0, 0, 0], "nothing to learn"),
        ("6 inputs 1 linear", "balanced", "exactly one class"),
    ],
)
def test_bad_class_weights_are_refused(topology, class_weight, message):
    with pytest.raises(ab.AprilError, match=message):
        plain_trainer(topology=topology, class_weight=class_weight).fit(blobs(), epochs=1)
