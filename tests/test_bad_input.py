"""Bad input gets an error that names the cause, and leaves the weights as they were."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import april_bp as ab
from april_bp.backends import registry
from april_bp.core.errors import BackendError, DataError, SettingError, TooLargeError
from april_bp.nn.topology import parse_topology
from tests.trajectories import arrays_of, assert_same_bits
from tests.trajectory_cases import PLAIN

X, Y, _ = PLAIN.arrays()


def refused(kind, cause):
    assert issubclass(kind, ab.AprilError)
    assert issubclass(kind, ValueError)
    return pytest.raises(kind, match=re.escape(cause))


def changed(array, place, value):
    array = array.astype(np.float64)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("topology", "cause"),
    [
        ("", "must start with a number and the word 'inputs'"),
        ("4 tanh 2 softmax", "the word 'inputs'"),
        ("4 inputs", "no layer follows"),
        ("4 inputs 3", "has no activation"),
        ("4 inputs 3 tahn 2 softmax", "did you mean 'tanh'"),
        ("4 inputs 0 tanh 2 softmax", "at least 1"),
        ("4 inputs -3 tanh", "'-3'"),
        ("4 inputs 2.5 tanh", "'2.5'"),
        ("4 inputs \N{SUPERSCRIPT TWO} tanh", "whole number"),
        ("4 inputs 3 softmax 2 softmax", "only be the last"),
        ("4 inputs 1 softmax", "always 1"),
        (f"4 inputs {10**15} tanh", "too large"),
        ([4, 3, 2], "is a string"),
    ],
)
def test_a_malformed_topology(topology, cause):
    with refused(SettingError, cause):
        ab.MLP(topology)


@given(st.lists(st.sampled_from(["3", "12", "inputs", "TANH", "softmax"]) | st.text(max_size=4)))
def test_any_text_is_a_topology_or_a_clear_error(words):
    try:
        layers = parse_topology("2 inputs " + " ".join(words))
    except SettingError:
        return
    assert parse_topology(str(layers)) == layers


def test_a_net_too_large_for_memory():
    with refused(TooLargeError, "TB of memory"):
        ab.MLP("10000000 inputs 10000000 tanh 2 softmax")


def test_a_bunch_too_large_for_memory(backend):
    net, rows = ab.MLP("1 inputs 1000000 tanh 1 linear"), 2_000_000
    data = ab.Dataset(np.ones((rows, 1), np.float32), np.ones(rows, np.float32))
    with refused(TooLargeError, "memory"):
        ab.Trainer(net, bunch_size=rows, backend=backend).train_epoch(data)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (X[:, :5], Y, "12 inputs, but x has 5 columns"),
        (X, Y[:-1], "x has 61 rows, but y has 60"),
        (X[0], Y, "x must be shaped (rows, inputs)"),
        (X[:0], Y[:0], "empty"),
        (X, np.ones((61, 4)), "3 outputs, but y has 4 columns"),
        (X, Y[:, None], "class labels go in a 1-D array"),
        (X, changed(Y, 60, 3), "y[60] is the label 3"),
        (X, changed(Y, 9, -1), "y[9] is the label -1"),
        (X, changed(Y, 9, 0.5), "y[9] is the label 0.5"),
        (X, changed(Y, 9, 2**32), "y[9] is the label 4294967296"),
        (X, changed(Y, 9, np.nan), "y[9] is NaN"),
        (changed(X, (60, 11), np.nan), Y, "x[60, 11] is NaN"),
        (changed(X, (3, 0), -np.inf), Y, "x[3, 0] is -inf"),
        (changed(X, (3, 0), 1e300), Y, "too large for float32"),
        (X.astype(str), Y, "holds text"),
        (X.astype(complex), Y, "real numbers"),
        ([[1, 2], [3]], [0, 1], "not an array of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(backend, x, y, cause):
    trainer = PLAIN.trainer(backend)
    for use in (trainer.train_epoch, trainer.evaluate):
        with refused(DataError, cause):
            use(ab.Dataset(x, y))
    assert_same_bits(arrays_of(trainer.net), arrays_of(PLAIN.net()))
    assert trainer.train_epoch(PLAIN.data()) == PLAIN.trainer(backend).train_epoch(PLAIN.data())


def test_a_changed_array_needs_a_refresh(backend):
    x = X.copy()
    trainer, data = PLAIN.trainer(backend), ab.Dataset(x, Y)
    trainer.train_epoch(data)
    x *= 2
    with refused(DataError, "refresh()"):
        trainer.train_epoch(data)
    data.refresh()
    twin = PLAIN.trainer(backend)
    twin.train_epoch(PLAIN.data())
    assert trainer.train_epoch(data) == twin.train_epoch(ab.Dataset(2 * X, Y))


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (X[:, :5], "must be shaped (rows, 12), not (61, 5)"),
        (X[0], "not (12,)"),
        (changed(X, (60, 11), np.nan).astype(np.float32), "x[60, 11] is NaN"),
        (changed(X[:1], (0, 2), np.inf).astype(np.float32), "x[0, 2] is inf"),
        ("text", "holds text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_to_forward(backend, x, cause):
    with refused(DataError, cause):
        PLAIN.net().forward(x, backend=backend)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ([], "2 layers, but 1"),
        ([(np.ones((3, 20)), np.ones(3))], "W2 must be shaped (20, 3), not (3, 20)"),
        ([(np.ones((20, 3)), 0.0)], "b2 must be shaped (3,)"),
        ([(np.ones((20, 3)), [0, np.nan, 0])], "b2[1] is NaN"),
        ([(np.full((20, 3), 1e39), np.ones(3))], "too large for float32"),
        ([None], "(W, b) pairs"),
    ],
)
def test_refused_weights_change_no_layer(last, cause):
    net = PLAIN.net()
    with refused(DataError, cause):
        net.set_weights([(np.ones((12, 20)), np.ones(20)), *last])
    assert_same_bits(arrays_of(net), arrays_of(PLAIN.net()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bunch_size": 0}, "bunch_size must be at least 1"),
        ({"bunch_size": 2.5}, "bunch_size must be a whole number"),
        ({"loss": "msee"}, "did you mean 'mse'"),
        ({"loss": "cross_entropy"}, "needs a softmax or logistic output"),
        ({"dropout": 1}, "dropout must be at least 0 and below 1"),
        ({"dropout": [0.1, 0.2]}, "2 rates for 1 hidden"),
        ({"input_noise": float("nan")}, "input_noise"),
        ({"input_noise": 10**400}, "input_noise must be at least 0 and finite"),
        ({"dropout": np.array(0.1)}, "dropout must be a number"),
        ({"class_weight": np.array(0.1)}, "class_weight must be"),
        ({"device": "gpu"}, "'auto' or a GPU's number"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"precision": "float16"}, "unknown precision"),
        ({"backend": "torch"}, "unknown backend 'torch'; choose from numpy"),
        ({"optimizer": "sgd"}, "optimizer must be"),
    ],
)
def test_a_bad_setting(options, cause):
    with refused(SettingError, cause):
        ab.Trainer(ab.MLP("2 inputs 3 tanh 1 linear"), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "scipy", "precision": "float64"}, "float64 needs numpy"),
        ({"backend": "numpy", "precision": "tf32"}, "tf32 needs cupy"),
        ({"backend": "numpy", "device": 0}, "runs on the CPU"),
    ],
)
def test_a_setting_that_the_backend_cannot_honour(options, cause):
    with refused(BackendError, cause):
        ab.Trainer(PLAIN.net(), **options)


@pytest.fixture
def without_native(monkeypatch):
    def check_usable():
        raise BackendError("it was not built")

    def forget():
        registry.why_unavailable.cache_clear()
        registry.fastest_cpu_backend.cache_clear()

    monkeypatch.setattr(registry.backend_class("native"), "check_usable", check_usable)
    forget()
    yield
    forget()


def test_a_missing_backend_that_is_named_never_falls_back(without_native):
    assert "native" not in ab.backends.available()
    with refused(BackendError, "it was not built"):
        PLAIN.trainer("native")
    with refused(BackendError, "it was not built"):
        PLAIN.net().forward(X, backend="native")


def test_auto_without_native_warns_once(without_native):
    with pytest.warns(UserWarning, match="running on NumPy.*it was not built"):
        assert PLAIN.trainer("auto").execution.backend == "numpy"
    assert PLAIN.trainer("auto").execution.backend == "numpy"


def test_auto_takes_native_for_a_small_net():
    assert PLAIN.trainer("auto").execution.backend == "native"
