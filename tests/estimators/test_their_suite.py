"""scikit-learn's own test_mlp.py, from the installed package, run on our estimators."""

import importlib
from pathlib import Path
from unittest import mock

import pytest

from april_bp.sklearn import MLPClassifier, MLPRegressor

DEPENDS_ON = {
    "test_gradient": "a private method",
    "test_learning_rate_warmstart": "a private attribute",
    "test_adaptive_learning_rate": "a private attribute",
    "test_n_iter_no_change": "a private attribute",
    "test_n_iter_no_change_inf": "a private attribute",
    "test_nonfinite_params": "an error's wording",
    "test_early_stopping_stratified": "an error's wording",
    "test_partial_fit_regression": "float64 digits",
}

pytestmark = pytest.mark.filterwarnings("ignore")  # as in scikit-learn's own runs

with mock.patch.multiple(
    "sklearn.neural_network", MLPClassifier=MLPClassifier, MLPRegressor=MLPRegressor
):
    theirs = importlib.import_module("sklearn.neural_network.tests.test_mlp")

for name in dir(theirs):
    if name.startswith("test_"):
        expected = pytest.mark.xfail(name in DEPENDS_ON, reason=DEPENDS_ON.get(name, ""))
        globals()[name] = expected(getattr(theirs, name))


@pytest.fixture
def global_random_seed():
    return 42  # the default of scikit-learn's conftest.py


def test_it_is_our_classes_that_are_tested():
    assert (theirs.MLPClassifier, theirs.MLPRegressor) == (MLPClassifier, MLPRegressor)


def test_the_manual_names_each_exception():
    page = (Path(__file__).parents[2] / "docs" / "sklearn.md").read_text()
    assert [name for name in DEPENDS_ON if f"`{name}`" not in page] == []
