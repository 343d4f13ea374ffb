"""The report's figures, beside scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import april_bp as ab
from april_bp.datasets.tables.targets import Values
from april_bp.models.decisions import best_threshold
from april_bp.models.held_out import HeldOut
from april_bp.models.intervals import Spread
from april_bp.models.report import make_report

metrics = pytest.importorskip("sklearn.metrics")

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-2, 3, (400, 3)).astype(np.float32)  # so that scores tie
WEIGHTS = [None, RANDOM.integers(0, 4, 400)]


@pytest.mark.parametrize("weights", WEIGHTS, ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("output", "count"), [("1 logistic", 2), ("2 softmax", 2), ("3 softmax", 3)]
)
def test_the_figures_of_classes(output, count, weights):
    from sklearn.calibration import calibration_curve

    model, y = ab.Model(ab.MLP(f"3 inputs {output}")), RANDOM.integers(count, size=400)
    report, shares = (
        model.evaluate(ab.Dataset(X, y, weights), backend="numpy"),
        model.predict_proba(X),
    )
    weighted, hot = {"sample_weight": weights}, np.eye(count)[y]
    *figures, _ = metrics.precision_recall_fscore_support(y, shares.argmax(axis=1), **weighted)
    assert_allclose([report.precision, report.recall, report.f1], figures)
    for ours, answers in ((report.pr_auc, shares), (report.baseline_pr_auc, 0 * shares)):
        theirs = metrics.average_precision_score(hot, answers, average=None, **weighted)
        assert_allclose(ours, theirs, atol=1e-3)
    assert report.baseline_f1[1] == pytest.approx(metrics.f1_score(y == 1, y >= 0, **weighted))
    for ours, answers in ((report.brier, shares), (report.baseline_brier, report.baseline_pr_auc)):
        squares = np.average(((answers - hot) ** 2).sum(axis=1), weights=weights)
        assert ours == pytest.approx(squares / (2 if count == 2 else 1))
    repeats = 1 if weights is None else weights
    claims = np.ones(400, int) if count == 2 else shares.argmax(axis=1)
    pair = (np.repeat(each, repeats) for each in (y == claims, shares[range(400), claims] + 1e-7))
    seen, said = calibration_curve(*pair, n_bins=10)
    bins = np.array(report.calibration)
    assert_allclose(bins[:, :2].T, [said, seen], atol=1e-5)
    assert report.calibration_error == pytest.approx(np.abs(said - seen) @ bins[:, 2], abs=1e-5)


@pytest.mark.parametrize("weights", WEIGHTS, ids=["plain", "weighted"])
def test_the_figures_of_counts_and_quantiles_are_in_the_target_s_units(weights):
    y, weighted = RANDOM.poisson(3, 400), {"sample_weight": weights}

    def measured(output, **more):
        net, target = ab.MLP(f"3 inputs 1 {output}"), Values(["y"], [0], [4], **more)
        data = HeldOut([(net, ab.Dataset(X, y / 4, weights))])
        return make_report(data, target, []), 4 * net.forward(X)[:, 0]

    report, answers = measured("exp")
    both = (answers, np.full(400, np.average(y, weights=weights)))
    theirs = [metrics.mean_poisson_deviance(y, each, **weighted) for each in both]
    assert_allclose(report.deviance + report.baseline_deviance, theirs, rtol=1e-5)

    report, answers = measured("linear", quantile=0.8)
    ours, *constants = (
        metrics.mean_pinball_loss(y, each, alpha=0.8, **weighted)
        for each in (answers, *(np.full(400, value) for value in range(9)))
    )
    assert_allclose(
        report.quantile_loss + report.baseline_quantile_loss, [ours, min(constants)], 1e-5
    )
    assert report.below == [pytest.approx(np.average(y <= answers, weights=weights))]


def test_error_bars_come_from_the_spread_of_the_folds():
    net, y = ab.MLP("3 inputs 3 softmax"), np.r_[2, RANDOM.integers(2, size=399)]
    folds = [ab.Dataset(X[at::4], y[at::4]) for at in range(4)]
    report = make_report(HeldOut([(net, fold) for fold in folds]), None, [])
    errors = [ab.Model(net).evaluate(fold).error for fold in folds]
    assert report.standard_errors["error"] == pytest.approx(np.std(errors, ddof=1) / 2)
    assert [error is None for error in report.standard_errors["recall"]] == [False, False, True]
    assert f"{report.error:.2%} +/- {report.standard_errors['error']:.2%}" in str(report)


@pytest.mark.parametrize("weights", WEIGHTS, ids=["plain", "weighted"])
@pytest.mark.parametrize("power", [4, 0.25], ids=["rare yes", "rare no"])
@pytest.mark.parametrize("rule", ["f1", "balanced", "error"])
def test_no_other_threshold_does_better(rule, power, weights):
    shares = (RANDOM.integers(1, 10, 400) / 10) ** power
    is_yes = RANDOM.random(400) < shares

    def score(threshold):
        measure = {"f1": metrics.f1_score, "balanced": metrics.balanced_accuracy_score}
        pair = (each == (power > 1) for each in (is_yes, shares > threshold))
        return measure.get(rule, metrics.accuracy_score)(*pair, sample_weight=weights)

    best = max(map(score, np.unique(shares)[:-1]))
    assert score(best_threshold(rule, shares, is_yes, weights)) == pytest.approx(best)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_cover_skewed_errors_for_small_and_large_values_alike(coverage):
    outputs = RANDOM.uniform(1, 10, (2, 20_000))
    errors = outputs * (RANDOM.exponential(size=outputs.shape) - 1)
    lower, upper = Spread.fit(outputs[0], errors[0]).bounds(outputs[1], coverage) - outputs[1]
    is_inside = (lower <= errors[1]) & (errors[1] <= upper)
    for rows in (outputs[1] < 5, outputs[1] > 5):
        assert is_inside[rows].mean() == pytest.approx(coverage, abs=0.02)
