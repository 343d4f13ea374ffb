"""What a forecast learns, what it may not learn, and what it answers."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import april_bp as ab
from april_bp.tasks import prepare
from april_bp.tasks.forecast import preparing
from april_bp.tasks.forecast.smoothing import smoothers
from tests import DATA
from tests.tasks.forecast.series import hourly, train


@pytest.fixture(scope="module")
def model():
    return train(hourly(), window=48)


def messy():
    """With a category, a known column, missing values, lost rows and a repeated time."""
    rng, frame = np.random.default_rng(1), hourly()
    frame = frame.assign(sky=rng.choice(["sun", "rain"], 600), wind=rng.normal(size=600))
    frame.loc[rng.random(600) < 0.1, "temp"] = np.nan
    frame.loc[rng.random(600) < 0.1, "wind"] = np.nan
    frame = pd.concat([frame[:305], frame[304:305].assign(temp=0), frame[305:]])
    return frame.drop([100, 310, 311, 312, 477, 478, 479]).reset_index(drop=True)


def test_it_forecasts_the_steps_after_the_last_row(model):
    later = hourly(206, seed=1, start="2025-03-01")
    forecast = model.predict(later[:200])
    assert forecast.shape == (6, 1)
    np.testing.assert_allclose(forecast[:, 0], later.temp[200:], atol=1)
    np.testing.assert_allclose(model.predict(later[152:200]), forecast)
    np.testing.assert_allclose(model.predict(later[:200].set_index("date").temp), forecast)


def test_a_level_that_training_never_saw_carries_over(model):
    frame = hourly(100)
    shifted = model.predict(frame.assign(temp=frame.temp + 1e6))
    np.testing.assert_allclose(shifted - 1e6, model.predict(frame), atol=0.2)


@pytest.mark.filterwarnings("ignore:.*the last row lacks")
def test_each_entry_of_a_backtest_is_the_forecast_from_the_rows_so_far():
    frame = messy()
    model = train(frame, target="temp")
    found = model.backtest(frame, start=295)
    assert found.shape == (len(frame) - 295 - 6 + 1, 6, 1)
    for k in range(25):
        np.testing.assert_allclose(found[k], model.predict(frame[: 295 + k]), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*the last row lacks")
def test_the_test_part_changes_nothing_in_the_model():
    frame, changed = messy(), messy()
    later = changed.index >= 545
    changed.loc[later, ["temp", "wind"]] *= -100
    changed.loc[later, "sky"] = "snow"
    first = train(frame, target="temp")
    with pytest.warns(ab.DataWarning, match="unseen in training"):
        second = train(changed, target="temp")
    assert second.report.mae > 10 * first.report.mae
    np.testing.assert_array_equal(second.predict_interval(frame), first.predict_interval(frame))


def test_the_validation_part_changes_neither_scales_nor_the_filling_of_earlier_gaps():
    frame = messy()[:474]
    frame.loc[470:, "temp"] = np.nan
    options = {"task": "forecast", "target": "temp", "horizon": 6}
    later = messy()[474:]
    first, second = (
        prepare(frame, options | {"validation": each})
        for each in (later, later.assign(temp=later.temp * 50, wind=later.wind + 9))
    )
    np.testing.assert_array_equal(first.splits.train.x, second.splits.train.x)


def test_the_report_is_that_of_the_backtest_and_of_the_plain_baselines(model):
    frame = hourly(200, seed=2)
    values = frame.temp.to_numpy()
    ahead = np.arange(48, 195)[:, None] + np.arange(6)
    report, actual = model.evaluate(frame), values[ahead]
    errors = model.backtest(frame)[..., 0] - actual
    assert (report.origins, report.season) == (147, 24)
    assert report.mae == pytest.approx(np.abs(errors).mean())
    assert report.rmse == pytest.approx(np.sqrt((errors**2).mean()))
    assert report.mae_by_step["model"] == pytest.approx(np.abs(errors).mean(axis=0))
    for name, answers in (
        ("last_value", values[ahead[:, :1] - 1]),
        ("seasonal", values[ahead - 24]),
    ):
        assert report.baselines[name]["mae"] == pytest.approx(np.abs(answers - actual).mean())
    assert report.mae < 0.85 * report.baselines["seasonal"]["mae"]


def test_the_report_says_when_a_baseline_wins(model):
    frame = hourly(200).assign(temp=np.arange(200) / 100)
    report = model.evaluate(frame)
    assert report.best == "last_value"
    assert "The last value wins" in str(report)


def test_intervals_hold_their_share_and_widen_with_it():
    model, later = train(hourly(3000)), hourly(2000, seed=3)
    assert 0.87 < model.evaluate(later).coverage < 0.93
    (low, high), (lower, upper) = (model.predict_interval(later, share) for share in (0.5, 0.99))
    assert (np.diff([lower, low, model.predict(later), high, upper], axis=0) > 0).all()


def test_the_nets_learn_what_ridge_cannot():
    values = [0.3]
    for _ in range(1500):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    model = train(np.array(values), horizon=1, window=4, hidden=[64], epochs=30, folds=2)
    assert model.report.net_share > 0.5
    assert model.report.mae < 0.5 * model.report.baselines["ridge"]["mae"]


def test_a_short_series_keeps_its_trend_and_season():
    steps = np.arange(72)
    values = 100 + 2 * steps + 20 * (steps % 12 == 11) + np.random.default_rng(0).normal(size=72)
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=72, freq="MS"), "sales": values})
    model = train(frame[:60], horizon=12, validation_share=0, test_share=0)
    assert np.abs(model.predict(frame[:60])[:, 0] - values[60:]).mean() < 3
    assert model.report.part == "train"


def test_the_classical_forecasts_include_the_plain_ones_and_an_exact_one():
    steps = np.arange(17)
    values = 3.0 * steps + np.array([5, -2, 0, 9])[steps % 4]
    forecasts = np.array([values[:11] @ weights for weights in smoothers(11, 4, 6)])
    for wanted in (values[10], values[:11].mean(), values[[7, 8, 9, 10, 7, 8]], values[11:]):
        assert np.abs(forecasts - wanted).max(axis=1).min() < 1e-9


def test_many_short_series_get_a_window_of_a_season():
    frame = pd.concat(hourly(52, seed).assign(shop=seed) for seed in range(20))
    model = train(frame, horizon=3, series="shop")
    assert (model.window, model.report.mae < 0.4) == (24, True)


def test_another_column_or_target_that_leads_is_used():
    lead = np.random.default_rng(0).normal(size=902)
    frame = pd.DataFrame({"lead": lead[2:], "follow": 1000 * lead[:-2]})
    assert train(frame, horizon=2, target="follow").report.mae < 100
    both = train(frame, horizon=2, target=["follow", "lead"])
    assert both.predict(frame).shape == (2, 2)
    assert both.report.mae_by_target["follow"]["model"] < 100


def test_large_errors_are_written_out():
    report = train(hourly(200).assign(temp=lambda frame: 1e4 * frame.temp)).report
    assert f" {round(report.baselines['last_value']['mae'], -1):.0f} " in str(report)


def test_a_known_number_that_is_mostly_empty_is_warned_of():
    frame = hourly(200).assign(sky=["sun", "rain"] * 100, offer=[1, None, None, None] * 50)
    with pytest.warns(ab.DataWarning, match="'offer' is empty in 75% .* write 0 there"):
        train(frame, target="temp", known=["sky", "offer"])


def test_a_known_column_is_read_ahead_and_must_be_there():
    frame = hourly().assign(offer=np.random.default_rng(0).choice(["no", "yes"], 600))
    frame["temp"] += 10 * (frame.offer == "yes")
    model = train(frame, target="temp", known="offer")
    assert model.report.mae < 0.5
    planned = frame.assign(temp=frame.temp[:594])
    np.testing.assert_allclose(model.predict(planned), model.backtest(frame)[-1], atol=1e-4)
    with pytest.raises(ab.AprilError, match=r"needs 'offer' for each of the 6 steps.* that for 4"):
        model.predict(planned[:-2])
    with pytest.raises(ab.AprilError, match="add the others, such as 2024-01-25 20:00:00"):
        model.predict(planned.drop(596))


def test_series_share_a_model_and_keep_their_sizes():
    parts = [hourly(300, seed).assign(shop=name) for seed, name in enumerate(["b", "a", "new"])]
    for part, size in zip(parts, (1, 1000, 30), strict=True):
        part["temp"] *= size
    model = train(pd.concat(parts[:2]).sort_values("date", kind="stable"), series="shop")
    found = model.predict(pd.concat([part[:-6] for part in parts]))
    np.testing.assert_allclose(found[..., 0], [part.temp[-6:] for part in parts], rtol=0.1)
    np.testing.assert_allclose(model.predict(parts[1][:-6])[0], found[1], rtol=1e-6)
    assert model.backtest(pd.concat(parts), start=290).shape == (3 * 5, 6, 1)
    with pytest.warns(ab.DataWarning, match="not all there in the series 'a'"):
        model.predict(pd.concat([parts[0], parts[1][-5:]]))


def test_gaps_are_no_origins_and_a_forecast_from_one_is_warned_of():
    frame = hourly(1500)
    frame["temp"] = frame.temp.mask(np.random.default_rng(0).random(1500) < 0.4)
    model = train(frame)
    assert model.report.origins <= frame.temp[-151:-6].count()
    assert model.report.coverage > 0.8
    with pytest.warns(ab.DataWarning, match="the last row lacks 'temp'"):
        model.predict(frame[: frame.temp.isna()[::-1].idxmax() + 1])


def test_a_wild_value_and_a_row_number_do_not_spoil_the_forecast():
    frame = hourly().assign(id=range(600))
    frame.loc[50, "temp"] = 1e6
    report = train(frame, window=24).report
    assert list(report.mae_by_target) == ["temp"]
    assert report.mae < 0.3


def test_counts_are_not_forecast_below_zero_and_a_constant_stays():
    frame = hourly().assign(temp=np.random.default_rng(0).poisson(0.3, 600))
    assert train(frame).predict_interval(frame)[0].min() == 0
    frame["temp"] = 7.5
    np.testing.assert_array_equal(train(frame).predict_interval(frame), 7.5)


def test_windows_are_not_laid_out_whole(monkeypatch):
    monkeypatch.setattr(
        preparing, "fit_ridge", lambda train, _: np.zeros((1, train.windows.framing.width + 1, 1))
    )
    frame = hourly(15_000)
    tracemalloc.start()
    options = {"task": "forecast", "horizon": 1, "window": 1000, "validation_share": 0}
    rows = len(prepare(frame, options | {"test_share": 0}).splits.train)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * 1000 * 4 / 2


def test_a_saved_model_answers_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, frame = ab.load(tmp_path / "model"), hourly(60)
    np.testing.assert_array_equal(loaded.predict_interval(frame), model.predict_interval(frame))
    assert (loaded.report, loaded.columns) == (model.report, ["temp", "date"])


def test_a_stored_model_of_format_2_still_answers():
    frame = pd.DataFrame({"date": pd.bdate_range("2025-01-01", periods=12), "shop": "a"})
    frame = frame.assign(sky="rain", price=np.arange(12) % 3, sales=[*range(10), None, None])
    found = ab.load(DATA / "forecast-model-v2.safetensors").predict_interval(frame)
    np.testing.assert_allclose(np.ravel(found), [6.61591, 4.29332, 11.40786, 8.85852], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be .* 1"),
        ({"horizon": None}, "pass --horizon"),
        ({"horizon": 5000}, "horizon must be .*2,?048"),
        ({"horizon": 600}, "too short: it has 600 rows .* horizon of 600"),
        ({"window": 595}, "too short.* window of 595"),
        ({"target": "tmp"}, "no column 'tmp' .did you mean 'temp'"),
        ({"target": "temp", "known": "temp"}, "both target and known"),
        ({"target": "date"}, "is not a number"),
        ({"test": hourly(100)}, "the test data: the test rows must come after"),
        ({"test": hourly(20, start="2030-01-01")}, "the test part is too short"),
        ({"validation_share": 0.005}, "the validation part is too short"),
        ({"validation_share": 0.5, "test_share": 0.5}, "add up to 1"),
        ({"task": None}, "horizon is for forecasts .--task forecast., and not for tables"),
        ({"loss": "poisson"}, "mae, mse or huber"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ab.AprilError, match=message):
        train(hourly(), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict(hourly(47)), "reads the last 48 steps, and it has 47"),
        (lambda m: m.predict(hourly()[["date"]]), "lacks the column 'temp'"),
        (lambda m: m.predict(hourly().assign(temp=np.nan)), "no value of 'temp'"),
        (lambda m: m.predict(hourly()[::3]), "every 3 hours, but training has them every hour"),
        (
            lambda m: m.predict(hourly().assign(date=pd.date_range("2024", None, 600, "30min"))),
            "every 30 minutes, but training",
        ),
        (lambda m: m.predict_interval(hourly(), coverage=90), "coverage must be .* below 1"),
        (lambda m: m.backtest(hourly(), start=10), "start must be at least 48"),
        (lambda m: m.backtest(hourly(), start=595), "takes 601 steps"),
        (lambda m: m.evaluate(hourly(50)), "takes 54 steps"),
        (lambda m: m.predict_proba(hourly()), "no class probabilities"),
    ],
)
def test_bad_rows_name_their_cause(model, call, message):
    with pytest.raises(ab.AprilError, match=message):
        call(model)
