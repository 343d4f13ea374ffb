import json

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.formulas import OUTPUT_ACTIVATIONS

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings(
    "ignore::april_bp.TrainingWarning", "ignore::april_bp.DataWarning"
)
RANDOM = np.random.RandomState(0)
X, TIMES = RANDOM.normal(size=60), 1_700_000_000 + RANDOM.randint(0, 30, 60)


def session_of(model, tmp_path):
    model.export(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("activation", OUTPUT_ACTIVATIONS)
def test_every_activation_is_exported(activation, tmp_path):
    model, x = ab.Model(ab.MLP(f"3 inputs 5 tanh 4 {activation}")), np.float32(X.reshape(20, 3))
    exported = session_of(model, tmp_path).run(None, {"inputs": x})[-1]
    np.testing.assert_allclose(exported, model.net.forward(x), atol=2e-6)


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        ({"y": np.where(X > 0, "sí", "no")}, {}),
        ({"y": X > 0}, {"topology": "9 inputs 4 tanh 1 logistic"}),
        ({"y": np.where(X > 0, -1, 7)}, {"missing": [-999, "NA"]}),
        ({"y": X > 0, "z": abs(X) > 1}, {}),
        ({"y": np.where(X > 0, "yes", "no"), "z": 1 * (abs(X) > 1)}, {}),
        ({"y": 1e6 + X}, {}),
        ({"y": X, "z": 100 * X}, {}),
    ],
)
def test_onnxruntime_gives_pythons_answers_from_raw_columns(targets, options, tmp_path):
    kinds = ["a", "b", None] * 16 + [f"rare{level}" for level in range(12)]
    table = {"kind": kinds, "x": X, "color": ["red", "green", "blue"] * 20, "time": TIMES}
    model = ab.train(table | targets, list(targets), epochs=5, quiet=True, test_share=0, **options)
    new = {
        "x": [0.3, np.nan, 1e9, -999, -1],
        "time": 1_700_000_000.0 + np.arange(5),
        "kind": ["a", "", "unseen", "NA", "b"],
        "color": ["red", "", "unseen", "blue", "green"],
    }
    session = session_of(model, tmp_path)
    about = session.get_modelmeta().custom_metadata_map
    feed = {
        name: np.array([new[column] for column in json.loads(about[name])], dtype).T
        for name, dtype in (("numbers", np.float64), ("categories", object))
    }
    prediction, *probabilities = session.run(None, feed)
    if model.classes is None:
        center = np.mean(model.predict(new), axis=0)
        np.testing.assert_allclose(
            prediction - center, model.predict(new) - center, rtol=1e-4, atol=1e-3
        )
    else:
        assert prediction.tolist() == model.predict(new).tolist()
        np.testing.assert_allclose(probabilities[0], model.predict_proba(new), atol=1e-5)


def test_gaps_dates_durations_and_respelled_levels_give_pythons_answers(tmp_path):
    random = np.random.RandomState(1)
    seconds = random.randint(-4e7, 4e7, 400).astype(float)  # on both sides of 1970
    laps, gaps = random.randint(0, 3600, 400), np.where(seconds % 3, np.sin(seconds), np.nan)
    seconds[::9] = np.nan
    table = {
        "city": ["Paris", "paris", " pARIS.", "Rome", "Rome", "Paris", " NA", "Köln"] * 50,
        "day": seconds.astype("datetime64[s]").astype(str),
        "gaps": gaps,
        "lap": [f"0:{lap // 60:02}:{lap % 60:02}" for lap in laps],
    }
    ab.train(table | {"y": np.nan_to_num(seconds // 86400 % 7) / 7}, epochs=2, quiet=True).save(
        tmp_path / "model"
    )
    model = ab.load(tmp_path / "model")
    assert len(model._preprocessing.features[1].cycles) == 4
    seconds[1:3], table["day"][1:3] = (2e9, -2e9), ("2033-05-18T03:33:20", "1906-08-16T20:26:40")
    table["city"][:2] = "KÖLN", "Oslo"
    feed = {
        "numbers": np.column_stack([seconds, gaps, laps]),
        "categories": np.array(table["city"], object)[:, None],
    }
    (prediction,) = session_of(model, tmp_path).run(None, feed)
    np.testing.assert_allclose(prediction, model.predict(table), atol=1e-5)


def test_a_frame_s_own_numbers_give_pythons_answers(tmp_path):
    table = {
        "depth": np.float32(np.where(X > 1, -999.9, X)),
        "floor": np.where(X < -1, np.nan, TIMES % 3),
        "is_open": X > 0,
    }
    options = {"categorical": "floor", "missing": -999.9, "folds": 1, "epochs": 2}
    model = ab.train(table | {"y": X}, quiet=True, **options)
    floors = ["" if np.isnan(floor) else str(floor) for floor in table["floor"]]
    feed = {
        "numbers": np.float64(table["depth"][:, None]),
        "categories": np.array([floors, (1 * table["is_open"]).astype(str).tolist()], object).T,
    }
    (prediction,) = session_of(model, tmp_path).run(None, feed)
    np.testing.assert_allclose(prediction, model.predict(table), atol=1e-5)
