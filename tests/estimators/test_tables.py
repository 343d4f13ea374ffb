"""TableClassifier and TableRegressor, inside scikit-learn's tools."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score

import april_bp as ab
from april_bp.sklearn import TableClassifier, TableRegressor
from tests.tasks.test_table_review import OLD, only

X, QUICK = only(OLD[:900]), {"hidden": 16, "epochs": 15, "folds": 1}
LATE, PRICE = OLD["late"][:900], OLD["price"][:900]

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.DataWarning")  # of the gaps


def test_they_are_train_with_the_labels_as_given():
    labels = LATE.map({"no": "NA", "yes": "none"})  # which a file would take for gaps
    fitted = pickle.loads(pickle.dumps(TableClassifier(**QUICK).fit(X, labels)))
    model = ab.train(X.assign(late=LATE), "late", quiet=True, **QUICK)
    assert_allclose(fitted.predict_proba(X), model.predict_proba(X), atol=1e-6)
    assert_array_equal(fitted.predict(X) == "none", model.predict(X) == "yes")

    model = ab.train(X.assign(price=PRICE), "price", quiet=True, **QUICK)
    fitted = TableRegressor(**QUICK).fit(X, PRICE)
    assert_array_equal(fitted.predict_interval(X), model.predict_interval(X))


@pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")  # of the rare class
def test_cross_validation_and_searches():
    assert cross_val_score(TableClassifier(**QUICK), X, LATE, cv=2, scoring="roc_auc").min() > 0.8
    search = GridSearchCV(TableRegressor(**QUICK), {"epochs": [10, 30]}, cv=2).fit(X, PRICE)
    assert search.best_params_ == {"epochs": 30}
    assert search.best_score_ > 0.8


def test_permutation_importance():
    fitted = TableRegressor(**QUICK).fit(X, PRICE)
    found = permutation_importance(fitted, X, PRICE, n_repeats=2, random_state=0)
    assert X.columns[np.argsort(found.importances_mean)].tolist() == ["noise", "city", "size"]


def test_calibration_undoes_class_weights():
    skewed = TableClassifier(class_weight={"no": 10}, **QUICK)
    calibrated = CalibratedClassifierCV(skewed, cv=2).fit(X, LATE)
    share = (LATE == "yes").mean()
    assert skewed.fit(X, LATE).predict_proba(X)[:, 1].mean() < share - 0.1
    assert calibrated.predict_proba(X)[:, 1].mean() == pytest.approx(share, abs=0.03)


def test_other_containers_and_names_give_the_same_answers():
    polars = pytest.importorskip("polars")
    expected = TableRegressor(**QUICK).fit(X, PRICE).predict(X)
    renamed = X.set_axis(["target 1", "weight", "target"], axis=1)
    for rows in (polars.from_pandas(X), X.to_numpy(), X.to_numpy().tolist(), renamed):
        assert_array_equal(TableRegressor(**QUICK).fit(rows, PRICE).predict(rows), expected)


def test_options_reach_train_but_do_not_overrule_parameters():
    fitted = TableRegressor(options={"ignore": "noise"}, **QUICK).fit(X, PRICE)
    assert fitted.model_.columns == ["city", "size"]
    with pytest.raises(ValueError, match="options names epochs"):
        TableRegressor(options={"epochs": 3}, **QUICK).fit(X, PRICE)


def test_no_class_is_lost_or_renumbered():
    x, brief = np.arange(90.0)[:, None], QUICK | {"epochs": 40}
    y = np.repeat(["a", "b", "c"], 30)
    fitted = TableClassifier(options={"missing": 0}, **brief).fit(x, y)
    assert fitted.predict_proba(x).shape == (90, 3)
    assert fitted.score(x, y) > 0.8
    further = TableClassifier(options={"start_from": fitted.model_}, epochs=1)
    with pytest.raises(ab.AprilError, match="2 classes, but start_from's model has 3"):
        further.fit(x[30:], y[30:])


def test_an_arrow_table_may_have_columns_named_like_the_target_and_the_weights():
    x = np.random.RandomState(0).normal(size=200)
    table = pa.table({"Target_1": x, "Weight": x**2})
    fitted = TableRegressor(**QUICK).fit(table, x, sample_weight=np.ones(200))
    assert fitted.score(table, x) > 0.8
