import copy
import pickle

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import DataError

X = np.arange(8, dtype=np.float32).reshape(4, 2) / 8
Y = np.array([0, 1, 2, 1])


def trainer(topology="2 inputs 3 softmax"):
    return ab.Trainer(ab.MLP(topology), backend="numpy")


def test_float32_inputs_are_shared_and_stay_writable_for_their_owner(tmp_path):
    x = X.copy()
    data = ab.Dataset(x, Y)
    assert np.shares_memory(data.x, x)
    assert x.flags.writeable
    assert not data.x.flags.writeable
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert np.shares_memory(ab.Dataset(mapped, Y).x, mapped)


@pytest.mark.parametrize("x", [X.tolist(), X.astype(">f8"), np.asfortranarray(X), X.astype(object)])
def test_other_layouts_and_types_give_the_same_loss(x):
    assert trainer().evaluate(ab.Dataset(x, Y)) == trainer().evaluate(ab.Dataset(X, Y))


def changed(array, place, value):
    array = np.array(array, np.float64)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(X, (2, 1), np.nan), Y), r"x\[2, 1\] is NaN"),
        ((changed(X, (0, 0), 1e300), Y), "too large for float32"),
        ((X, changed(Y, 3, np.inf)), r"y\[3\] is inf"),
        ((X[:, 0], Y), r"\(rows, inputs\)"),
        ((X, Y[:3]), "x has 4 rows, but y has 3"),
        ((X[:0], Y[:0]), "empty"),
        ((X, ["a", "b", "c", "d"]), "holds text"),
        ((X.astype(complex), Y), "real numbers"),
        (([[1, 2], [3]], [0, 1]), "not an array of numbers"),
        ((np.ma.masked_less(X, 0.1), Y), "masked"),
        ((X, Y, [1, 1]), "one for each row"),
        ((X, Y, [1, -1, 1, 1]), r"sample_weight\[1\] is negative"),
        ((X, Y, [0, 0, 0, 0]), "every sample_weight is zero"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(arguments, message):
    with pytest.raises(DataError, match=message):
        ab.Dataset(*arguments)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, [0, 1, 3, 1], r"y\[2\] is the label 3"),
        (X, [0, -1, 2, 1], r"y\[1\] is the label -1"),
        (X, [0, 0.5, 2, 1], r"y\[1\] is the label 0.5"),
        (X, Y[:, None], "class labels go in a 1-D array"),
        (X[:, :1], Y, "2 inputs, but x has 1 columns"),
    ],
)
def test_data_that_does_not_fit_the_net_is_refused(x, y, message):
    with pytest.raises(DataError, match=message):
        trainer().train_epoch(ab.Dataset(x, y))


def test_sample_weights_are_scaled_to_mean_one_even_when_huge():
    weights = ab.Dataset(X, Y, np.array([1, 1, 0, 1]) * 1e308).sample_weight
    np.testing.assert_allclose(weights, [4 / 3, 4 / 3, 0, 4 / 3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_change_needs_refresh_and_then_counts(dtype):
    x = X.astype(dtype)
    data = ab.Dataset(x, Y)
    x *= 2
    with pytest.raises(DataError, match=r"refresh\(\)"):
        trainer().evaluate(data)
    data.refresh()
    assert trainer().evaluate(data) == trainer().evaluate(ab.Dataset(2 * X, Y))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))]
)
def test_a_copy_is_the_same_data(duplicate):
    data = ab.Dataset(X, Y, [1, 2, 3, 4])
    assert trainer().evaluate(duplicate(data)) == trainer().evaluate(data)
