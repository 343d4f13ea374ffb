"""The estimators against scikit-learn's own, and scikit-learn's checks of them."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import has_fit_parameter

import april_bp as ab
from april_bp.sklearn import MLPClassifier, MLPRegressor, lbfgs, regressor, solver
from tests.small_problem import blobs, during_stretch

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, LABELS = blobs(90).x.astype(np.float64), blobs(90).y
WEIGHTS = np.linspace(0.5, 6, 90)
# Arguments of both libraries' `fit`. scikit-learn's takes weights from 1.7.
TAKES_WEIGHTS = has_fit_parameter(neural_network.MLPRegressor(), "sample_weight")
WEIGHTED = {"sample_weight": WEIGHTS} if TAKES_WEIGHTS else {}
TASKS = {
    "binary": (MLPClassifier, LABELS == 1),
    "multi-class": (MLPClassifier, np.array(["b", "c", "a"])[LABELS]),
    "multi-label": (MLPClassifier, (X[:, :3] > 0.5).astype(int)),
    "one target": (MLPRegressor, X[:, 0] * X[:, 1]),
    "three targets": (MLPRegressor, np.sin(X[:, :3])),
}
SMALL = {"hidden_layer_sizes": (7, 5), "batch_size": 16, "max_iter": 8, "random_state": 0}
SOLVERS = [
    {"alpha": 0.5, "learning_rate_init": 0.01},
    {"activation": "tanh", "beta_1": 0.7, "beta_2": 0.9, "epsilon": 0.01, "shuffle": False},
    {"solver": "sgd", "activation": "logistic", "alpha": 0.5, "learning_rate_init": 0.05},
    {"solver": "sgd", "activation": "identity", "nesterovs_momentum": False, "momentum": 0.5},
    {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2, "hidden_layer_sizes": ()},
]


def twins(kind, backend="numpy", **parameters):
    """Ours and scikit-learn's. On numpy ours trains in float64, so they can agree closely."""
    parameters = SMALL | parameters
    return kind(backend=backend, **parameters), getattr(neural_network, kind.__name__)(**parameters)


def flat(estimator):
    return np.concatenate([array.ravel() for array in estimator.coefs_ + estimator.intercepts_])


def assert_alike(ours, theirs, tolerance=1e-9):
    assert_allclose(flat(ours), flat(theirs), rtol=0, atol=tolerance)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_the_signature_starts_as_scikit_learns_does(kind):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(type(e)).parameters.values()]
        for e in twins(kind)
    )
    assert ours[: len(theirs)] == theirs


def test_the_sizes_come_first_where_scikit_learn_has_no_loss(monkeypatch):
    monkeypatch.setattr(neural_network, "MLPRegressor", neural_network.MLPClassifier)

    class Older(MLPRegressor):
        __init__ = regressor._in_installed_order(inspect.unwrap(MLPRegressor.__init__))

    for estimator in (Older((8,), "tanh", loss="poisson"), Older("poisson", (8,), "tanh")):
        twin = clone(estimator)
        assert (twin.loss, twin.hidden_layer_sizes, twin.activation) == ("poisson", (8,), "tanh")
    assert Older((8,), max_iter=1).fit(X, LABELS).coefs_[0].shape[1] == 8


@pytest.mark.parametrize("weights", [{}, WEIGHTED], ids=["plain", "weighted"])
@pytest.mark.parametrize("parameters", SOLVERS)
@pytest.mark.parametrize("task", TASKS)
def test_a_seed_gives_scikit_learns_trajectory(task, parameters, weights):
    kind, y = TASKS[task]
    ours, theirs = (e.fit(X, y, **weights) for e in twins(kind, **parameters))
    assert_alike(ours, theirs)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=0.1 if weights else 0.01)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    assert ours.predict(X).shape == theirs.predict(X).shape
    if kind is MLPClassifier:
        assert_array_equal(ours.classes_, theirs.classes_)
        assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-8)


@pytest.mark.parametrize("parameters", SOLVERS[:3])
@pytest.mark.parametrize("task", TASKS)
def test_every_backend_follows_it_in_float32(backend, task, parameters):
    kind, y = TASKS[task]
    x = X.astype(np.float32)
    assert_alike(*(e.fit(x, y, **WEIGHTED) for e in twins(kind, backend, **parameters)), 2e-4)


@pytest.mark.parametrize(
    "parameters",
    [
        {"learning_rate_init": 0.02},
        {"solver": "sgd", "learning_rate": "adaptive", "learning_rate_init": 0.02},
        {"early_stopping": True, "validation_fraction": 0.3, "learning_rate_init": 0.02},
    ],
)
@pytest.mark.parametrize("task", ["binary", "three targets"])
def test_it_stops_when_scikit_learn_does(task, parameters, capsys):
    kind, y = TASKS[task]
    parameters = parameters | {"tol": 0.01, "n_iter_no_change": 3, "max_iter": 200, "verbose": True}
    ours, theirs = twins(kind, batch_size="auto", **parameters)
    ours.fit(X, y)
    our_lines = capsys.readouterr().out.splitlines()
    theirs.fit(X, y)
    assert our_lines[:-1] == capsys.readouterr().out.splitlines()[:-1]
    assert_alike(ours, theirs)
    assert 4 < ours.n_iter_ < 200
    for name in ("loss_", "best_loss_", "validation_scores_", "best_validation_score_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))


@pytest.mark.parametrize("weights", [{}, WEIGHTED], ids=["plain", "weighted"])
@pytest.mark.parametrize("task", TASKS)
def test_lbfgs_takes_scikit_learns_steps_also_in_pieces(task, weights, monkeypatch):
    monkeypatch.setattr(lbfgs, "PIECE_VALUES", 900)
    monkeypatch.setattr("april_bp.datasets.shards.SHARD_VALUES", 200)
    kind, y = TASKS[task]
    ours, theirs = twins(kind, "cpu", solver="lbfgs", alpha=0.5, activation="tanh")
    theirs.fit(X, y, **weights)
    for x in (X, sparse.csr_array(X)):
        assert_alike(ours.fit(x, y, **weights), theirs)
        assert ours.loss_ == pytest.approx(theirs.loss_)


def test_lbfgs_runs_on_every_backend(backend):
    pair = twins(MLPClassifier, backend, solver="lbfgs", activation="tanh", max_iter=4)
    assert_alike(*(e.fit(X, LABELS) for e in pair), 1e-3)


@pytest.mark.skipif("loss" not in neural_network.MLPRegressor().get_params(), reason="before 1.7")
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_poisson_follows_scikit_learn(backend, solver):
    counts = np.random.default_rng(0).poisson(np.exp(X[:, :2] / 2))
    pair = twins(MLPRegressor, backend, loss="poisson", solver=solver, batch_size=90, max_iter=4)
    ours, theirs = (e.fit(X, counts, **WEIGHTED) for e in pair)
    assert_alike(ours, theirs, 1e-3)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-4)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-2)


def test_poisson_refuses_negative_targets_and_a_net_of_another_loss():
    with pytest.raises(ValueError, match=r"0 or more; y\[0\] is negative"):
        MLPRegressor(loss="poisson").fit(X, LABELS - 1)
    with pytest.raises(ValueError, match="not the one that coefs_ was trained on"):
        MLPRegressor().partial_fit(X, LABELS).set_params(loss="poisson").partial_fit(X, LABELS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("task", ["binary", "multi-class", "multi-label"])
def test_the_loss_of_saturated_outputs_is_clipped_as_scikit_learns(backend, task, dtype):
    x, y = (X * 1e6).astype(dtype), TASKS[task][1]
    pair = twins(MLPClassifier, backend, batch_size=90, max_iter=2)
    ours, theirs = (e.fit(x, y, **WEIGHTED) for e in pair)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-4)


def test_early_stopping_outlives_divergence_with_its_best_weights():
    estimator = MLPRegressor(solver="sgd", learning_rate_init=10, random_state=0)
    with pytest.warns(ConvergenceWarning, match="best validation score, because training diverged"):
        estimator.fit(X, LABELS, X_val=X, y_val=LABELS)
    assert estimator.score(X, LABELS) == pytest.approx(np.nanmax(estimator.validation_scores_))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("task", [*TASKS, "poisson"])
def test_skl2onnx_converts_a_pipeline(task):
    skl2onnx, runtime = map(pytest.importorskip, ["skl2onnx", "onnxruntime"])
    kind, y = TASKS.get(task, (MLPRegressor, LABELS))
    estimator = kind(**SMALL, **{"loss": task} if task == "poisson" else {})
    x = X.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(x, y)
    options = {"zipmap": False} if kind is MLPClassifier else None
    converted = skl2onnx.to_onnx(pipeline, x[:1], options=options).SerializeToString()
    answers = runtime.InferenceSession(converted).run(None, {"X": x})
    if kind is MLPClassifier:
        assert_array_equal(answers[0], pipeline.predict(x))
        assert_allclose(answers[1], pipeline.predict_proba(x), atol=1e-5)
    else:
        assert_allclose(answers[0].ravel(), pipeline.predict(x).ravel(), atol=1e-5)


def test_skl2onnx_is_not_loaded_unasked_and_may_come_later():
    pytest.importorskip("skl2onnx")
    program = (
        "import sys, numpy, april_bp.sklearn as ours; assert 'skl2onnx' not in sys.modules\n"
        "import skl2onnx; x = numpy.eye(3, dtype='f4')\n"
        "converted = skl2onnx.to_onnx(ours.MLPClassifier(max_iter=1).fit(x, [0, 1, 2]), x)\n"
        "assert converted.graph.node[-1].op_type in ('ZipMap', 'Cast')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_running_out_of_epochs_is_warned_of():
    with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(8\)") as caught:
        MLPClassifier(**SMALL).fit(X, LABELS)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("parameters", [SOLVERS[0], SOLVERS[4]])
def test_warm_starts_and_chunks_go_on_as_in_scikit_learn(parameters):
    ours, theirs = twins(MLPClassifier, warm_start=True, batch_size="auto", **parameters)
    for estimator in (ours, theirs):
        estimator.fit(X, LABELS).fit(X[:50], LABELS[:50]).set_params(warm_start=False)
        estimator.coefs_[0] *= 0.5
        for rows in (slice(0, 30), slice(30, 60), slice(60, 67)):
            estimator.partial_fit(X[rows], LABELS[rows])
    assert_alike(ours, theirs)
    with pytest.raises(ValueError, match="same classes"):
        ours.set_params(warm_start=True).fit(X, LABELS == 1)
    with pytest.raises(ValueError, match="does not fit hidden_layer_sizes"):
        ours.set_params(hidden_layer_sizes=3).fit(X, LABELS)


def test_chunks_may_lack_classes_but_not_bring_new_ones():
    estimator = MLPClassifier(learning_rate_init=0.01, random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        estimator.partial_fit(X, LABELS)
    for label in [0, 1, 2] * 15:
        estimator.partial_fit(X[label::3], LABELS[label::3], classes=[0, 1, 2])
    assert estimator.score(X, LABELS) > 0.8
    twin = pickle.loads(pickle.dumps(estimator))
    with pytest.raises(ValueError, match=r"classes not in classes_.*\[3\]"):
        estimator.partial_fit(X, LABELS + 1)
    assert_array_equal(flat(estimator), flat(twin))
    assert_array_equal(flat(estimator.partial_fit(X, LABELS)), flat(twin.partial_fit(X, LABELS)))


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-1, 7], ["x", "y", "z"]])
def test_any_labels_work_with_early_stopping(names):
    y = np.array(names)[np.minimum(LABELS, len(names) - 1)]
    estimator = MLPClassifier(early_stopping=True, learning_rate_init=0.03, random_state=0)
    answers = estimator.set_params(validation_fraction=0.3).fit(X, y).predict(X)
    assert answers.dtype == y.dtype
    assert np.mean(answers == y) > 0.8


def test_sorted_rows_leave_every_class_on_both_sides():
    y = np.repeat(range(9), 10)
    rows = solver.Rows(X, y, None)
    estimator = MLPClassifier(early_stopping=True, validation_fraction=0.2, max_iter=1).fit(X, y)
    for seed in range(10):
        for part in estimator._split(rows, np.random.RandomState(seed)):
            assert set(part.y) == set(y)


def test_too_few_rows_are_refused_and_a_constant_target_is_not():
    estimator = MLPRegressor(early_stopping=True, **SMALL)
    with pytest.raises(ValueError, match="holds out 1 of 2 rows"):
        estimator.fit(X[:2], [0, 1])
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    estimator.fit(X, np.full(90, 3))
    assert np.isfinite([*estimator.predict(X), *estimator.validation_scores_]).all()


@pytest.mark.parametrize("task", TASKS)
def test_a_validation_set_of_ones_own_picks_the_weights(task):
    kind, y = TASKS[task]
    estimator = kind(learning_rate_init=0.05, n_iter_no_change=3, random_state=0)
    estimator.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:], sample_weight_val=WEIGHTS[60:])
    assert estimator.t_ == 60 * estimator.n_iter_ < 60 * 200
    score = estimator.score(X[60:], y[60:], WEIGHTS[60:])
    assert score == pytest.approx(max(estimator.validation_scores_))
    with pytest.raises(ValueError, match="both X_val and y_val"):
        estimator.fit(X, y, X_val=X)


@pytest.mark.parametrize("dense_values", [10**6, 200])
def test_sparse_rows_train_as_dense_ones_do(monkeypatch, dense_values):
    monkeypatch.setattr("april_bp.datasets.shards.SHARD_VALUES", dense_values)
    x, weights = X * (X > 0), WEIGHTS * (np.arange(90) >= 32)  # two batches weigh nothing
    for shuffle in (True, False):
        dense = MLPClassifier(backend="numpy", shuffle=shuffle, **SMALL).fit(x, LABELS, weights)
        other = clone(dense).fit(sparse.coo_array(x), LABELS, weights)
        assert_alike(other, dense)
        assert_allclose(other.loss_curve_, dense.loss_curve_, equal_nan=False)
        assert_allclose(other.predict_proba(sparse.csc_matrix(x)), dense.predict_proba(x))


@pytest.mark.parametrize(
    ("class_weight", "by_class"), [("balanced", [0.5, 1.5, 3]), ({"c": 4}, [1, 1, 4])]
)
def test_class_weights_are_sample_weights(class_weight, by_class):
    counts = [60, 20, 10]
    y, estimator = np.repeat(["a", "b", "c"], counts), MLPClassifier(alpha=1, **SMALL)
    weighted = clone(estimator).set_params(class_weight=class_weight).fit(X, y)
    assert_alike(weighted, estimator.fit(X, y, np.repeat(by_class, counts)), 1e-6)


def test_dropout_changes_training_alone_and_repeats_with_its_seed():
    first, second, none = (MLPClassifier(dropout=d, **SMALL).fit(X, LABELS) for d in (0.5, 0.5, 0))
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert np.abs(flat(first) - flat(none)).max() > 0.01


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (MLPClassifier(solver="lbfgs", dropout=0.1), "dropout need solver='adam'"),
        (MLPRegressor(loss="gamma"), "unknown loss"),
        (MLPClassifier((5, 0)), "hidden_layer_sizes must be at least 1"),
        (MLPClassifier((10**6, 10**6)), "memory"),
        (MLPClassifier(activation="softmax"), "unknown activation"),
        (MLPClassifier(batch_size="all"), "batch_size must be a whole number"),
        (MLPClassifier(momentum=1.5), "momentum must be at most 1"),
        (MLPClassifier(backend="gpu"), "unknown backend"),
        (MLPClassifier(dropout=[0.1, 0.1]), "2 rates for 1 hidden"),
        (MLPClassifier(class_weight={"0": 2}), "class_weight names"),
        (MLPClassifier(class_weight="even"), "unknown class_weight"),
        (MLPRegressor(solver="sgd", learning_rate_init=10), "diverged in epoch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_and_leaves_nothing_behind(estimator, message):
    with pytest.raises(ValueError, match=message) as caught:
        estimator.fit(X, LABELS)
    assert isinstance(caught.value, ab.AprilError)
    assert vars(estimator).keys() == estimator.get_params().keys()


def test_ctrl_c_is_passed_on_and_keeps_what_was_learned(monkeypatch):
    def press():
        raise KeyboardInterrupt

    estimator = MLPClassifier(**SMALL | {"batch_size": 30})
    expected = clone(estimator).set_params(max_iter=3).fit(X, LABELS)
    during_stretch(monkeypatch, 4, press)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, LABELS)
    assert_alike(estimator, expected, 0)


def test_a_pipeline_is_searched_in_several_processes():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(random_state=0, tol=0.01))
    grid = {"mlpclassifier__learning_rate_init": [1e-7, 0.01]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, LABELS)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.6
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def repeated_rows_checks(estimator):
    reason = "repeating rows changes the batches"
    return (
        {}
        if estimator.solver == "lbfgs"
        else {
            f"check_sample_weight_equivalence_on_{form}_data": reason
            for form in ("dense", "sparse")
        }
    )


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [MLPClassifier(), MLPRegressor(), MLPRegressor(solver="lbfgs", hidden_layer_sizes=8)],
    expected_failed_checks=repeated_rows_checks,
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
