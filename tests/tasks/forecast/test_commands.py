"""The commands, on a forecast."""

import io

import numpy as np
import pandas as pd
import pytest

import april_bp as ab
from experiments import forecasts
from tests.command_line import april_bp
from tests.tasks.forecast.series import hourly

FLAGS = ("--task", "forecast", "--horizon", 3, "--series", "shop", "--hidden", 8, "--threads", 1)
TARGETS = ("--target", "temp", "--target", "wind")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    parts = [hourly(200, seed).assign(shop=name) for seed, name in enumerate(["=1+1", "b"])]
    path = tmp_path_factory.mktemp("forecast") / "shops.csv"
    pd.concat(parts).assign(wind=lambda frame: frame.temp**2).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(table):
    out = table.parent / "run"
    facts = april_bp("train", table, *FLAGS, *TARGETS, "--epochs", 2, "--out", out, "--json").json()
    return out / "model.safetensors", facts


def test_a_run_reports_its_baselines_and_draws_them(run):
    model, facts = run
    assert (facts["settings"]["folds"], facts["test_report"]["part"]) == (3, "test")
    assert list(facts["test_report"]["baselines"]) == ["last_value", "seasonal", "ridge"]
    assert (model.parent / "forecast.png").read_bytes().startswith(b"\x89PNG")
    assert "<td>the last value</td>" in (model.parent / "report.html").read_text()


def test_predict_writes_stamped_rows_with_intervals(run, table):
    written = pd.read_csv(io.StringIO(april_bp("predict", run[0], table).out))
    assert list(written.shop) == ["'=1+1"] * 3 + ["b"] * 3
    assert list(written.date[:3]) == [f"2024-01-09 {hour:02}:00:00" for hour in (8, 9, 10)]
    model = ab.load(run[0])
    answers = model.predict(table), *model.predict_interval(table)
    for kind, expected in zip(("prediction", "lower", "upper"), answers, strict=True):
        np.testing.assert_allclose(written[[f"{kind}_temp", f"{kind}_wind"]], np.vstack(expected))


def test_evaluate_scores_and_export_says_why_not(run, table, tmp_path):
    report = april_bp("evaluate", run[0], table, "--json").json()
    assert report["origins"] == len(ab.load(run[0]).backtest(table))
    assert "the seasonal value, 24 steps back" in april_bp("evaluate", run[0], table).out
    assert "cannot be written as ONNX" in april_bp("export", run[0], tmp_path / "a.onnx").error()


def test_a_resumed_run_ends_as_a_whole_one_and_refuses_other_rows(table, tmp_path):
    options = {"task": "forecast", "horizon": 3, "series": "shop", "hidden": [8], "quiet": True}
    options |= {"schedule_epochs": 4, "threads": 1}
    ab.train(table, epochs=2, out=tmp_path, **options)
    resumed = ab.train(table, epochs=4, out=tmp_path, resume=True, **options)
    whole = ab.train(table, epochs=4, **options)
    np.testing.assert_array_equal(resumed.net.get_weights()[1][0], whole.net.get_weights()[1][0])
    np.testing.assert_array_equal(resumed.predict_interval(table), whole.predict_interval(table))
    other = pd.read_csv(table).assign(temp=lambda frame: frame.temp[::-1].to_numpy())
    with pytest.raises(ab.AprilError, match="data"):
        ab.train(other, epochs=5, out=tmp_path, resume=True, **options)
    with pytest.raises(ab.AprilError, match=r"cannot resume .* differs from the run's"):
        ab.train(table, epochs=5, out=tmp_path, resume=True, **options | {"horizon": 2})


def test_a_sweep_keeps_a_model_that_forecasts(table, tmp_path):
    grid = ("--grid", "dropout=0,0.5", "--epochs", 1, "--workers", 1, "--json")
    assert april_bp("sweep", table, *FLAGS, *grid, "--out", tmp_path).json()["finished"] == 2
    lower, upper = ab.load(tmp_path / "model.safetensors").predict_interval(table)
    assert (lower < upper).all()


def test_the_defaults_forecast_a_house(data_root):
    if not (data_root / "series").is_dir():
        pytest.skip("APRIL_BP_DATA has no series/")
    name, data, options = next(forecasts.sml2010())
    figures = forecasts.measure(name, data, options | {"threads": 1})
    assert not list(forecasts.misses(figures))
    assert list(forecasts.misses(figures | {"mae": 0.2})) == ["SML2010: mae is 0.2, above 0.115"]
