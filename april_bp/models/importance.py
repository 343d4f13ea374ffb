"""Permutation importance: how much the loss grows when a column is shuffled among the rows."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.datasets import Dataset
from april_bp.datasets.source import FLOAT32, Source
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.held_out import HeldOut
from april_bp.nn.network import MLP
from april_bp.nn.objective import Objective

SHUFFLED_ROWS = 10_000  # more rows are sampled, and fewer are shuffled several times
MOST_REPEATS = 10


def importance(
    data: HeldOut, objective: Objective, preprocessing: Preprocessing, rows: int = SHUFFLED_ROWS
) -> dict[str, float]:
    """Return each column's gain, largest first. All inputs that a column makes move together."""
    if data.parts[0][1]._inputs(FLOAT32).is_sparse:
        raise SettingError("importance shuffles whole columns, so it is not for sparse inputs")
    if preprocessing.features is None:
        names = [f"input {at + 1}" for at in range(data.parts[0][0]._topology.inputs)]
        owners = list(range(len(names)))
    else:
        names, owners = [each.name for each in preprocessing.features], preprocessing.owners
    inputs = np.split(np.argsort(owners), np.bincount(owners).cumsum()[:-1])
    rows_each = -(-rows // len(data.parts))
    gains = [_gains(*part, objective, inputs, rows_each, data.backend) for part in data.parts]
    pairs = zip(names, np.average(gains, 0, data.shares).tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def _gains(
    net: MLP, data: Source, objective: Objective, inputs: list[HostArray], rows: int, backend: str
) -> list[float]:
    def loss() -> float:
        logits = net._logits(Dataset(x, targets), backend)
        losses = [objective.row_losses(piece, targets[at]) for at, piece in logits]
        return float(np.average(np.concatenate(losses), weights=weights))

    random, weights = np.random.default_rng(0), data.sample_weight
    counted = np.arange(len(data)) if weights is None else np.flatnonzero(weights)
    repeats = min(MOST_REPEATS, max(1, rows // len(counted)))
    chosen = np.tile(random.permutation(counted)[:rows], repeats)
    x = data._inputs(FLOAT32, chosen).read().take(chosen)
    targets = net._examples(data, FLOAT32).targets.read()[chosen]
    weights = None if weights is None else weights[chosen]
    gains, unshuffled, order = [], loss(), random.permutation(len(chosen))
    for own in inputs:
        kept = x[:, own]
        x[:, own] = kept[order]
        gains.append(loss() - unshuffled)
        x[:, own] = kept
    return gains
