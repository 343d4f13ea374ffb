"""The net and the settings that a table gets by default."""

from typing import Any

from april_bp.datasets.source import Source
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes, Values

STEPS, MIN_EPOCHS, MAX_EPOCHS = 20_000, 15, 200
FEW_ROWS = 1500


def recipe(train: Source, preprocessing: Preprocessing) -> dict[str, Any]:
    """Settings for a table of this size. experiments/tables.py measures them."""
    rows, target = len(train), preprocessing.target
    bunch_size = 32 if rows < 20_000 else 128 if rows < 200_000 else 512
    # Few rows are soon learned by heart, so what prevents that fades as the rows grow.
    caution = min(1.0, FEW_ROWS / rows)
    defaults = {
        "optimizer": "adamw",
        "learning_rate": 0.005,
        "weight_decay": round(0.3 * caution, 3),
        "schedule": "cosine",
        "bunch_size": bunch_size,
        "epochs": min(MAX_EPOCHS, max(MIN_EPOCHS, STEPS * bunch_size // rows)),
    }
    if isinstance(target, Values):  # noise and dropout would blur a precise relation
        output = f"{len(target.scales)} linear"
    else:
        output = f"{len(target.labels)} {'softmax' if isinstance(target, Classes) else 'logistic'}"
        for name, most in (("dropout", 0.2), ("input_noise", 0.1), ("label_smoothing", 0.02)):
            defaults[name] = round(most * caution, 3)
    return {"topology": f"{train.x.shape[1]} inputs 128 silu 64 silu {output}", **defaults}
