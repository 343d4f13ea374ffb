"""The net and the settings that a table gets by default."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.recipes import FIRST_RECIPE
from april_bp.datasets.source import FLOAT32, Source
from april_bp.datasets.sparse import is_worth_keeping_sparse
from april_bp.datasets.splitting import MIN_UNITS
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes, Values

MIN_EPOCHS, MAX_EPOCHS = 15, 150
FEW_ROWS = 1500
EMBEDDING_WIDTH = 8
BINS, MOST_BIN_VALUES, MOST_BINNED_COLUMNS = 8, 100_000_000, 1000
FOLDS_UP_TO_CELLS = {10: 1_500_000, 5: 5_000_000}


def default_folds(answers: HostArray, groups: HostArray | None, columns: int) -> int:
    """A large table gets fewer nets, and so does one that cannot give each fold two classes."""
    counts = sorted(np.unique(answers, return_counts=True)[1]) if answers.ndim == 1 else []
    if len(answers if groups is None else np.unique(groups)) < MIN_UNITS:
        return 1
    # Below these sizes a net takes no less time: it gets more epochs, and has its hidden layers.
    cells = max(len(answers), 10_000) * max(columns + len(counts), 50)
    most = counts[-2] if len(counts) > 1 else len(answers)
    fitting = (folds for folds, limit in FOLDS_UP_TO_CELLS.items() if cells <= limit)
    return next((folds for folds in fitting if folds <= most), 1)


def gains_from_zeros(matrix: Any) -> bool:
    """Narrower inputs gain more from being scaled and binned than from their zeros."""
    return matrix.shape[1] > MOST_BINNED_COLUMNS + 1 and is_worth_keeping_sparse(matrix)


def bins_for(rows: int, numbers: int) -> int:
    """Return the bins for each of so many columns of numbers."""
    bins = min(BINS, MOST_BIN_VALUES // max(1, rows * numbers))
    return bins if numbers <= MOST_BINNED_COLUMNS else 0


def recipe(train: Source, preprocessing: Preprocessing, version: int) -> dict[str, Any]:
    """Settings for a net that trains on so many rows. experiments/table_peers.py measures them."""
    rows, target = len(train), preprocessing.target
    is_regression = isinstance(target, Values)
    bunch_size = 32 if rows < 20_000 else 128 if rows < 200_000 else 512
    # Few rows are soon learned by heart, so what prevents that fades as the rows grow.
    cautions = {"weight_decay": 0.3}
    if isinstance(target, Values):  # noise and dropout would blur a precise relation
        output = f"{len(target.scales)} linear"
    else:
        output = f"{len(target.labels)} {'softmax' if isinstance(target, Classes) else 'logistic'}"
        cautions |= {"dropout": 0.2, "input_noise": 0.1, "label_smoothing": 0.02}
    hidden = "128 silu 64 silu"
    if version == FIRST_RECIPE:
        epochs = min(200, 20_000 * bunch_size // rows)
    elif is_regression:
        epochs = min(MAX_EPOCHS, round(4500 / rows**0.5))
        cautions |= {"weight_decay": 0.05, "input_decay": 0.08}
        if bunch_size == 32:  # the same time is better spent on more steps of a narrower net
            hidden, epochs = "48 gelu 96 gelu", round(1.4 * epochs)
    else:
        bunch_size = max(bunch_size, 64) if rows >= 1000 else bunch_size
        epochs = min(MAX_EPOCHS, round(3000 / rows**0.5))
        cautions |= {"weight_decay": 0.05, "input_decay": 0.3, "label_smoothing": 0.01}
    if preprocessing.reads_nonzeros:
        # Rare inputs are learned by heart in a few epochs. Noise would fill the zeros.
        hidden, epochs = "32 silu", MIN_EPOCHS
        cautions |= {"input_noise": 0.0, "input_decay": 0.0}
    front = f"{train._inputs(FLOAT32).width} inputs"
    if embedded := preprocessing.embedded:
        ids = sum(each.id_count for each in embedded)
        front += f" {len(embedded)}x{ids}x{EMBEDDING_WIDTH} embedding"
    return {
        "topology": f"{front} {hidden} {output}",
        "optimizer": "adamw",
        "learning_rate": 0.005,
        "schedule": "cosine",
        "bunch_size": bunch_size,
        "epochs": max(MIN_EPOCHS, epochs),
        **{name: round(most * min(1.0, FEW_ROWS / rows), 3) for name, most in cautions.items()},
    }
