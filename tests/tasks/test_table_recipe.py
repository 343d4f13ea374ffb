"""The bag that a table gets by default, its bins, row weights, and training further."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from april_bp.tasks import prepare
from april_bp.tasks.table.recipe import bins_for, default_folds

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")
RANDOM = np.random.RandomState(0)
X, KIND = RANDOM.normal(size=200), RANDOM.choice(["a", "b"], 200)
TABLE = {"x": X, "kind": KIND, "y": np.where((X > 0) == (KIND == "a"), "yes", "no")}


def trained(table=TABLE, **options):
    return ab.train(table, **{"epochs": 20, "quiet": True, "threads": 1} | options)


def test_by_default_each_row_is_judged_by_a_net_that_never_saw_it():
    members = prepare(TABLE).members
    assert len(members) == 10
    assert len(np.unique(np.concatenate([own.test.x[:, 0] for own in members]))) == 200
    for own in members:
        assert len(np.unique(np.concatenate([part.x[:, 0] for part in vars(own).values()]))) == 200
    coins = {"x": X, "z": RANDOM.normal(size=200), "y": RANDOM.choice(["a", "b"], 200)}
    report = trained(coins, folds=3, metric="error").report
    assert report.rows == 200
    assert report.error > 0.4


def test_a_bag_that_learns_nothing_says_so_once():
    with pytest.warns(ab.TrainingWarning, match="majority class") as caught:
        trained({"x": X, "y": np.arange(200) % 5 == 0}, epochs=5)
    assert len(caught) == 1


@pytest.mark.parametrize("given", [{"hidden": [7]}, {"topology": "3 inputs 7 tanh 2 softmax"}])
def test_a_net_that_is_named_is_the_model_s_net(given):
    assert trained(epochs=1, **given).net.get_weights()[0][0].shape[1] == 7
    assert trained(epochs=1, folds=3, **given).net.get_weights()[0][0].shape[1] == 21


def test_in_time_order_every_net_is_judged_on_the_last_rows():
    prepared = prepare(TABLE | {"x": np.arange(200) / 3}, {"split": "ordered"})
    for own in prepared.members:
        assert own.train.x[:, 0].max() < own.validation.x[:, 0].min() < own.test.x[:, 0].min()
    assert len(prepared.members) == 10


def test_a_test_part_stays_out_of_every_fold():
    prepared = prepare(TABLE, {"test_share": 0.2})
    seen = np.concatenate([own.test.x[:, 0] for own in prepared.members])
    assert len(seen) == 160
    assert not set(seen) & set(prepared.splits.test.x[:, 0])


@pytest.mark.parametrize(
    ("counts", "columns", "folds"),
    [
        ([500, 500], 20, 10),
        ([500, 7], 20, 5),
        ([500, 3], 20, 1),
        ([9, 9], 20, 1),
        ([30_000, 30_000], 20, 5),
        ([500_000, 500_000], 50, 1),
        ([250, 250], 20_000, 1),
        ([10] * 5000, 20, 1),
    ],
)
def test_large_and_thin_tables_get_fewer_nets(counts, columns, folds):
    assert default_folds(np.repeat(np.arange(len(counts)), counts), None, columns) == folds


def test_bins_share_the_rows_and_give_way_to_size():
    bins = trained(epochs=1, folds=1, test_share=0, validation_share=0).transform(TABLE)[:, 3:]
    assert_allclose((bins == 0.5).mean(axis=0), np.arange(7, -1, -1) / 8, atol=0.011)
    assert (np.diff(bins[np.argsort(X)], axis=0) >= 0).all()
    assert [bins_for(1000, 50), bins_for(10**6, 50), bins_for(500, 20_000)] == [8, 2, 0]


def test_a_stopped_bag_resumes_to_the_same_model(tmp_path):
    options = {"schedule_epochs": 4, "folds": 3}
    trained(epochs=2, out=tmp_path, **options)
    resumed = trained(epochs=4, out=tmp_path, resume=True)
    whole = trained(epochs=4, **options)
    assert_array_equal(resumed.predict_proba(TABLE), whole.predict_proba(TABLE))


def test_rows_count_by_their_weights(tmp_path):
    is_heavy = np.arange(200) % 2 == 0
    table = {"x": X, "w": np.where(is_heavy, 9, 1), "y": np.where(is_heavy, 10.5, 0.5)}
    trained(table, weight="W", task="regression", folds=3, epochs=60).save(tmp_path / "model")
    model = ab.load(tmp_path / "model")
    assert model.predict({"x": X}).mean() == pytest.approx(9.5, abs=0.5)
    assert model.evaluate(table).rmse[0] == pytest.approx(3, abs=0.3)
    unweighed = model.evaluate({"x": X, "y": table["y"]})
    assert unweighed.rmse[0] == pytest.approx(6.4, abs=0.5)


def test_rows_of_weight_zero_are_as_good_as_absent():
    kept = np.arange(200) % 7 == 0
    weighed = trained(TABLE | {"w": kept * 1}, target="y", weight="w", epochs=3)
    alone = trained({name: TABLE[name][kept] for name in TABLE}, epochs=3)
    assert_allclose(weighed.predict_proba(TABLE), alone.predict_proba(TABLE), atol=1e-5)
    with pytest.raises(ab.AprilError, match="'w' is 0 in every row"):
        trained(TABLE | {"w": kept * 0}, target="y", weight="w")


def test_roc_auc_serves_a_class_that_some_folds_lack(tmp_path):
    table = {"x": X, "y": np.sort(X)[-7] < X}
    trained(table, metric="roc_auc", epochs=3, out=tmp_path)
    model = trained(table, epochs=4, out=tmp_path, resume=True)
    assert (model.report.rows, len(model.history)) == (200, 4)
    assert model.history.best.validation_roc_auc > 0.9
    with pytest.raises(ab.AprilError, match="needs two classes"):
        trained(table, metric="roc_auc", validation={"x": [0.0, 0.1], "y": [False, False]})


@pytest.mark.parametrize(
    ("cell", "cause"), [(-2, "is -2"), (None, "missing"), ("x", "not a number")]
)
def test_a_bad_weight_is_named_with_its_row(cell, cause):
    weights = [str(cell or "") if row == 6 else "1" for row in range(200)]
    with pytest.raises(ab.AprilError, match=f"row 7: .*{cause}"):
        trained(TABLE | {"w": weights}, target="y", weight="w")


@pytest.mark.parametrize("folds", [1, 3])
def test_training_goes_on_from_a_model_with_its_columns(folds, tmp_path):
    first = trained(folds=folds, out=tmp_path)
    before, new = first.predict_proba(TABLE), {name: TABLE[name][X > 0] for name in reversed(TABLE)}
    still = trained(new, start_from=tmp_path / "model.safetensors", learning_rate=0, epochs=1)
    assert_allclose(still.predict_proba(TABLE), before, atol=1e-5)
    flipped = new | {"y": np.where(new["y"] == "yes", "no", "yes")}
    moved = trained(flipped, start_from=first, epochs=100)
    assert moved.evaluate(flipped).error < 0.1
    assert_array_equal(moved.transform(TABLE), first.transform(TABLE))
    assert_array_equal(first.predict_proba(TABLE), before)


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"y": ["maybe"] * 200}, {}, "maybe"),
        ({}, {"hidden": [4]}, "leave out hidden"),
        ({}, {"task": "regression"}, "leave out task"),
        ({}, {"loss": "quantile"}, "leave out loss"),
        ({}, {"ignore": "Kind"}, "leave out ignore"),
        ({}, {"target": "kind"}, "predicts 'y'"),
        ({}, {"group": "kind"}, "reads the column 'kind'"),
    ],
)
def test_what_a_model_cannot_go_on_with_is_refused(changes, options, cause):
    with pytest.raises(ab.AprilError, match=cause):
        trained(TABLE | changes, start_from=trained(folds=1, epochs=1), **options)


def test_input_decay_drops_useless_inputs_alike_on_every_backend(backend):
    x = np.random.RandomState(1).normal(size=(400, 12))
    data, sizes = ab.Dataset(x, 1 * (x[:, 0] * x[:, 1] > 0)), []
    for name in ("numpy", backend):
        net = ab.MLP("12 inputs 32 silu 2 softmax")
        ab.Trainer(net, ab.AdamW(0.01, input_decay=0.5), backend=name).fit(data, epochs=40)
        sizes.append(np.sqrt(np.square(net.get_weights()[0][0]).mean(axis=1)))
    assert sizes[1][:2].min() > 10 * np.median(sizes[1][2:])
    assert_allclose(*sizes, atol=0.02)
