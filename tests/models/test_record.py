"""What a model remembers of its training."""

import pickle

import numpy as np
import pytest

import april_bp as ab
from tests import DATA

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=200)
TABLE = {
    "x": X,
    "shop": RANDOM.choice(["a", "b"], 200),
    "late": np.where(X > 0, "yes", "no"),
    "lost": np.where(X > 1, "yes", "no"),
    "days": 3 * X + RANDOM.normal(size=200),
}


@pytest.mark.parametrize("target", ["late", ["late", "lost"], "days"])
def test_the_report_history_and_columns_come_back_from_a_file(target, tmp_path):
    ignored = [name for name in ("late", "lost", "days") if name not in np.atleast_1d(target)]
    model = ab.train(TABLE, target, ignore=ignored, hidden=8, epochs=20, quiet=True)
    model.save(tmp_path / "model")
    for again in (ab.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert again.report == model.report
        assert str(again.report) == str(model.report)
        assert list(again.history) == list(model.history)
        assert again.history.best == model.history.best
        assert (len(again.history), again.columns) == (20, ["x", "shop"])


def test_a_sweep_s_model_has_its_trial_s_history(tmp_path):
    best = ab.sweep("digits", {"seed": [0]}, epochs=3, out=tmp_path, workers=1).best
    model = ab.load(tmp_path / "model.safetensors")
    assert model.history.best.validation_loss == best.validation_loss
    assert (len(model.history), model.columns) == (3, None)


def test_older_and_bare_models_have_neither():
    old = ab.load(DATA / "table-model-v1.safetensors")
    for model in (old, ab.Model(ab.MLP("2 inputs 1 linear"))):
        assert model.report is model.history is None
