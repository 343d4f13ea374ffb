"""A converted net answers as the trained one does."""

import re

import numpy as np
import pytest

import april_bp as ab
from tests.command_line import write_customers


@pytest.fixture(scope="module")
def digits():
    splits = ab.datasets.load("digits")
    net = ab.MLP("64 inputs 48 relu 32 relu 10 softmax")
    ab.Trainer(net, ab.AdamW(0.003), backend="numpy").fit(splits.train, epochs=15)
    return ab.Model(net), splits.train.x, splits.test.x[:150]


def test_the_labels_agree_and_more_steps_come_closer(digits):
    model, sample, x = digits
    spiking = ab.spiking.from_model(model, sample=sample)
    assert np.mean(spiking.predict(x, steps=200) == model.predict(x)) >= 0.98
    errors = [
        np.abs(spiking.predict_proba(x, n) - model.predict_proba(x)).mean() for n in (20, 200)
    ]
    assert errors[1] < errors[0] / 2


def test_a_row_is_simulated_alike_on_any_backend_and_beside_any_others(backend, digits):
    model, sample, x = digits
    together = ab.spiking.from_model(model.net, sample, "native").predict_proba(x, 60)
    alone = ab.spiking.from_model(model, sample, backend).predict_proba(x[-3:], 60)
    np.testing.assert_allclose(alone, together[-3:], atol=1e-5)


def test_a_table_model_answers_in_its_own_terms(tmp_path):
    path = write_customers(tmp_path / "customers.csv")
    options = {"hidden": "32x16", "activation": "relu", "epochs": 30, "quiet": True}
    classifier = ab.train(path, "churned", **options)
    labels = ab.spiking.from_model(classifier, path).predict(path)
    assert set(labels) == {"yes", "no"}
    assert np.mean(labels == classifier.predict(path)) >= 0.95
    regressor = ab.train(path, "age", task="regression", **options)
    ages = ab.spiking.from_model(regressor, path).predict(path, steps=1000)
    assert np.abs(ages - regressor.predict(path)).mean() < 0.25 * ages.std()


def test_mnist_loses_at_most_half_a_point(data_root):
    splits = ab.datasets.load("mnist", data_root)
    net = ab.MLP("784 inputs 128 relu 64 relu 10 softmax")
    ab.Trainer(net, ab.AdamW(), bunch_size=64).fit(splits.train, epochs=2)
    spiking = ab.spiking.from_model(net, splits.train.x[:1000], "native")
    x, y = splits.test.x[::4], splits.test.y[::4]
    assert np.mean(spiking.predict(x) == y) >= np.mean(ab.Model(net).predict(x) == y) - 0.005 > 0.94


@pytest.mark.parametrize(
    ("layers", "named"),
    [
        ("8 relu 8 tanh 2 softmax", "layer 2 (8 tanh)"),
        ("8 leaky_relu 2 softmax", "layer 1 (8 leaky_relu)"),
        ("8 relu 2 tanh", "layer 2 (2 tanh)"),
        ("50x4 embedding 8 relu 2 softmax", "layer 1 (50x4 embedding)"),
        ("2 softmax", "layer 1 (2 softmax)"),
    ],
)
def test_another_layer_is_refused_by_name(layers, named):
    with pytest.raises(ab.AprilError, match=re.escape(named)):
        ab.spiking.from_model(ab.Model(ab.MLP(f"4 inputs {layers}")), np.ones((3, 4)))


def test_bad_rows_are_refused(digits):
    model, sample, x = digits
    for bad, message in (x[:, :5], "shaped"), (x[:0], "no rows"), (x * np.nan, "(?i)nan"):
        with pytest.raises(ab.AprilError, match=message):
            ab.spiking.from_model(model, bad)
    with pytest.raises(ab.AprilError, match="steps must be at least 7"):
        ab.spiking.from_model(model, sample).predict(x, steps=3)
