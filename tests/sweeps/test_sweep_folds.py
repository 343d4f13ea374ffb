"""Sweeps of a table that rank by folds, and their results as a frame."""

import pytest

import april_bp as ab
from tests.tasks.test_table_review import OLD, only, pd

SETTINGS = {"folds": 3, "epochs": 20, "hidden": 8}


@pytest.mark.parametrize(("target", "measure"), [("late", "error"), ("price", "rmse")])
def test_trials_are_ranked_on_every_row_and_the_best_is_what_train_gives(target, measure, tmp_path):
    frame, grid = only(OLD[:600], target), {"learning_rate": [1e-5, 0.01]}
    results = ab.sweep(frame, grid, target=target, out=tmp_path, workers=1, **SETTINGS)
    alone = ab.train(frame, target, learning_rate=0.01, quiet=True, **SETTINGS)
    best, report = results.best, ab.load(tmp_path / "model.safetensors").report
    assert (results.ranked_by, best.settings["learning_rate"]) == (f"validation_{measure}", 0.01)
    assert (report.rows, best.test_loss) == (600, None)
    assert best.validation_loss == pytest.approx(report.loss)
    assert report.loss == pytest.approx(alone.report.loss, rel=1e-4)
    assert report.standard_errors["loss"] > 0

    written = pd.read_csv(tmp_path / "results.csv")
    shown = ["learning_rate", "rank", "status", results.ranked_by, "folds"]
    assert list(results.to_frame()) == list(written)
    pd.testing.assert_frame_equal(results.to_frame()[shown], written[shown])


def test_quantiles_are_ranked_by_their_own_loss_and_do_not_vary(tmp_path):
    frame, options = only(OLD[:300], "price"), {"out": tmp_path, "epochs": 5, "workers": 1}
    assert ab.sweep(frame, {"seed": [0]}, quantile=0.9, **options).ranked_by == "validation_loss"
    for name, values in (("quantile", [0.1, 0.9]), ("folds", [2, 3])):
        with pytest.raises(ab.AprilError, match="all trials must share it"):
            ab.sweep(frame, {name: values}, **options)


def test_a_sweep_that_starts_from_a_bag_keeps_all_its_nets(tmp_path, capsys):
    frame = OLD[["city", "size", "price"]][:300]
    first = ab.train(frame, quiet=True, **SETTINGS)
    options = {"start_from": first, "epochs": 1}
    results = ab.sweep(frame, {"learning_rate": [0]}, out=tmp_path, workers=1, **options)
    assert results.model.predict(frame) == pytest.approx(first.predict(frame), rel=1e-4)
    ab.train(frame, folds=2, **options)
    assert "with 2 of the model's 3 nets" in capsys.readouterr().err
