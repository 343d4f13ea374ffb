"""The nets and the settings that recordings get by default."""

from typing import Any

from april_bp.datasets import Dataset
from april_bp.datasets.tables.targets import Classes, Target
from april_bp.tasks.sequence.features import GAIN

FEW_RECORDINGS = 500
MIN_EPOCHS, MAX_EPOCHS = 20, 300


def recipe(data: Dataset, rows: int, target: Target) -> dict[str, Any]:
    """Return the settings for a net that trains on so many of these rows: steps, or features."""
    has_classes = isinstance(target, Classes)
    output = f"{len(target.labels)} softmax" if isinstance(target, Classes) else "1 linear"
    # Few recordings are soon learned by heart, so what prevents that fades as they grow.
    caution, bunch_size = min(1.0, FEW_RECORDINGS / rows), 32 if rows < 20_000 else 128
    if data._channels:
        net, updates, rate, decay, dropout = f"{data._channels} inputs 64 gru", 500, 0.01, 0.1, 0.2
    else:
        net, updates, rate, dropout = f"{data.x.shape[1]} inputs 64 silu", 300, 0.005, 0.5
        decay = 0.6 if has_classes else 2.4
    dropout *= caution**0.5 * (1 if has_classes else 0.2)  # dropout and noise blur a quantity
    return {
        "topology": f"{net} {output}",
        "optimizer": "adamw",
        "learning_rate": rate,
        "weight_decay": round(decay * caution, 4),
        "schedule": "cosine",
        "bunch_size": bunch_size,
        "dropout": round(dropout, 3),
        "input_noise": round(dropout * (1 if data._channels else GAIN), 4),
        "label_smoothing": 0.05 * has_classes,
        "clip_norm": 1.0 if data._channels else None,
        "epochs": min(MAX_EPOCHS, max(MIN_EPOCHS, updates // -(-rows // bunch_size))),
    }
