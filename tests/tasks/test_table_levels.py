"""Categories with many levels, which get an embedding, and the short cut for one record."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from april_bp.datasets.tables.record import lone_record

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")
STORED = Path(__file__).parents[1] / "data" / "embedded-model-v2.safetensors"
QUIET = {"quiet": True, "threads": 1}


def shops(rows, seed):
    """Sales follow the shop, of which there are 180, the price and the weekday."""
    random = np.random.RandomState(seed)
    shop, price, day = (
        random.randint(180, size=rows),
        random.rand(rows),
        random.randint(400, size=rows),
    )
    frame = pd.DataFrame(
        {
            "price": price,
            "size": np.where(random.rand(rows) < 0.1, np.nan, random.lognormal(0, 2, rows)),
            "shop": [f"s{number}" for number in shop],
            "day": (np.datetime64("2024-01-01") + day).astype(str),
            "is_open": random.rand(rows) < 0.5,
            "floor": random.choice(["007", "1", "top"], rows),
        }
    )
    return frame.assign(sales=np.sin(shop * 7.0) + price + (day % 7 == 0))


TRAIN = shops(3000, 0)
NEW = shops(200, 1).dropna().loc[lambda new: new.shop.map(TRAIN.shop.value_counts()) >= 10]


@pytest.fixture(scope="module")
def model():
    return ab.train(TRAIN, "sales", folds=3, epochs=25, **QUIET)


def test_every_level_is_learned(model):
    assert model.columns[0] == "shop"
    assert " embedding " in model.net.topology
    assert np.std(model.predict(NEW) - NEW.sales) < 0.2


def test_importance_finds_the_inputs_of_each_column(model):
    gains = model.importance(NEW)
    assert list(gains)[:3] == ["shop", "day", "price"]
    assert max(gains["size"], gains["floor"], gains["is_open"]) < gains["price"] / 10


def test_unseen_and_missing_levels_have_ids_of_their_own(model):
    with pytest.warns(ab.DataWarning, match="unseen or rare"):
        ids = model.transform(NEW[:3].assign(shop=["s1", "elsewhere", None]))[:, 0]
    levels = model._preprocessing.embedded[0].levels
    assert ids.tolist() == [levels.index("s1"), len(levels), len(levels) + 1]


def test_a_file_without_names_is_matched_in_training_s_order(model, tmp_path):
    NEW.drop(columns="sales").to_csv(tmp_path / "new.csv", header=False, index=False)
    assert_allclose(model.predict(tmp_path / "new.csv"), model.predict(NEW), atol=1e-5)


def test_onnx_agrees(tmp_path):
    model = ab.train(TRAIN[["price", "shop", "sales"]], "sales", folds=2, epochs=1, **QUIET)
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    new = NEW.assign(shop=["elsewhere", "", *NEW.shop[2:]])
    given = {"numbers": new[["price"]].to_numpy(), "categories": new[["shop"]].to_numpy(object)}
    with pytest.warns(ab.DataWarning):
        assert_allclose(session.run(None, given)[0].reshape(-1), model.predict(new), atol=1e-5)


def test_input_noise_keeps_the_category_plain(tmp_path):
    brief = {"target": "sales", "epochs": 1, "folds": 1}
    assert "embedding" not in ab.train(TRAIN, input_noise=0.1, **brief, **QUIET).net.topology
    results = ab.sweep(TRAIN, {"input_noise": [0, 0.1]}, out=tmp_path, workers=1, **brief)
    assert len(results.ranked) == 2


def test_a_stored_model_gives_its_answers():
    record = {"price": 0.25, "shop": "s17"}
    assert ab.load(STORED).predict(record) == pytest.approx([0.387332], abs=1e-5)


def test_the_short_cut_gives_the_same_bits(model):
    expected, taken = model.transform(NEW), 0
    for row, record in enumerate(NEW.to_dict("records")):
        for data in (record, [record], NEW.iloc[[row]]):
            inputs = model._record_encoder.encode(lone_record(data))
            assert_array_equal(inputs, expected[row : row + 1])
            taken += 1
    assert taken > 400


@pytest.mark.parametrize(
    "change",
    [
        {"day": date(2024, 3, 5)},
        {"day": datetime(2024, 3, 5, 17, 30)},
        {"day": pd.Timestamp("2024-03-05 23:30+05:00")},
        {"day": "5 March 2024"},
        {"floor": 1},
        {"floor": 7},
        {"floor": " TOP "},
        {"floor": " top "},
        {"shop": np.nan},
        {"shop": ""},
        {"is_open": 1},
        {"price": "0.5"},
        {"price": np.float32(0.3)},
        {"price": True},
    ],
)
def test_one_record_is_read_as_it_is_among_others(model, change):
    record = NEW.iloc[0].to_dict() | change
    assert_array_equal(model.transform(record), model.transform([record, record])[:1])


@pytest.mark.parametrize(
    ("change", "notice"),
    [
        ({"price": 40}, "outside training's range"),
        ({"price": None}, "filled 1 missing"),
        ({"floor": "cellar"}, "unseen"),
        ({"floor": None}, "1 missing value, though training had none"),
    ],
)
def test_one_record_gets_its_notices(model, change, notice):
    with pytest.warns(ab.DataWarning, match=notice):
        model.predict(NEW.iloc[0].to_dict() | change)


def test_rows_with_names_are_matched_by_them(model):
    rows = NEW.dropna()[:3]
    expected, turned = model.transform(rows), rows[rows.columns[::-1]]
    series, tuples = [row for _, row in turned.iterrows()], list(turned.itertuples())
    for records in (series, tuples, tuple(turned.to_dict("records"))):
        assert_array_equal(model.transform(records), expected)
        assert_array_equal(model.transform(records[0]), expected[:1])
    with pytest.raises(ab.AprilError, match="must be a list with a value for each row"):
        model.transform(rows.to_dict())  # whose keys are no values
