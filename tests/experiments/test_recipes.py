"""experiments/recipes.py, in its quick mode."""

import json

import numpy as np
import pytest

import april_bp as ab
from april_bp.datasets import Splits
from experiments import recipes


@pytest.mark.parametrize("name", recipes.CANDIDATES)
def test_the_best_on_validation_data_alone_is_scored_on_test_data(name, tmp_path, monkeypatch):
    digits = ab.datasets.load("digits")
    padded = [
        ab.Dataset(np.tile(part.x, 13)[:, :784], part.y)
        for part in (digits.train, digits.validation, digits.test)
    ]
    monkeypatch.setattr(ab.datasets, "load", lambda name, root: Splits(*padded))
    recipes.main(["--out", str(tmp_path), "--quick", "--data", name])
    result = json.loads((tmp_path / f"recipe-{name}.json").read_text())
    best = min(result["validation"], key=lambda trial: (trial["error"], trial["loss"]))
    assert len(result["validation"]) == len(recipes.CANDIDATES[name])
    assert result["test"]["settings"] == best["settings"]
    assert result["test"]["training_rows"] == recipes.QUICK_ROWS + len(digits.validation)
    assert result["test"]["error"] < 0.3
