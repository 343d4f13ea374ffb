"""Decides between fixed features and a recurrent net: as the user says, or else by a trial."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets import Dataset
from april_bp.datasets.splitting import fold_rows
from april_bp.datasets.subset import Subset
from april_bp.datasets.tables.targets import Classes, Target, Values
from april_bp.nn.network import MLP
from april_bp.nn.topology import Topology, parse_topology
from april_bp.tasks.sequence.encoding import Flat, Front, Steps
from april_bp.tasks.sequence.features import Features
from april_bp.tasks.sequence.options import SequenceOptions
from april_bp.tasks.sequence.recipe import recipe
from april_bp.training.optimizers import AdamW
from april_bp.training.schedules import Cosine
from april_bp.training.trainer import Trainer

POOLED_STEPS = 128  # the most that a recurrent net gets of a usual recording
MAX_PADDING = 8  # the longest recording over the mean, above which no recurrent net is tried
MIN_TRIAL, MAX_TRIAL = 40, 2000  # recordings; of more, a sample is taken
TRIAL_FOLDS = 4  # of which one validates
STANDARD_ERRORS = 2  # by which the recurrent net must win, since it varies more and costs more
_PLACEMENT = ("backend", "device", "wait_for_gpu", "threads")


class Choice(NamedTuple):
    front: Front
    data: Dataset
    notes: list[str]


def choose_front(
    series: Sequence[HostArray],
    y: HostArray,
    units: HostArray,
    target: Target,
    options: SequenceOptions,
    settings: Mapping[str, Any],
) -> Choice:
    """`series` are the training part's scaled recordings, and `units` their groups' numbers."""
    seed, lengths = settings.get("seed", 0), np.array([len(each) for each in series])
    pool = options.pool or -(-int(np.median(lengths)) // POOLED_STEPS)
    if "topology" in settings:
        return _for_topology(parse_topology(settings["topology"]), series, y, pool, seed)
    features = _features(series, y, seed)
    if settings.keys() & {"hidden", "activation"}:
        return features
    if len(y) < MIN_TRIAL or not np.ptp(units) or lengths.max() > MAX_PADDING * lengths.mean():
        reason = "too unequal in length" if len(y) >= MIN_TRIAL and np.ptp(units) else "too few"
        features.notes.insert(0, f"the recordings are {reason} to try a recurrent net")
        return features
    steps, rows = _steps(series, y, pool), _trial_rows(y, units, options.split, seed)
    fixed, recurrent = (_errors(each.data, *rows, target, settings) for each in (features, steps))
    gains = fixed - recurrent
    wins = gains.mean() > STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    chosen = steps if wins else features
    chosen.notes.insert(
        0,
        f"on {len(gains):,} validation recordings, fixed features gave {_score(fixed, target)} and "
        f"a recurrent net {_score(recurrent, target)}"
        + ", which may be luck"
        * bool(gains.mean() > 0 and not wins),
    )
    return chosen


def _features(series: Sequence[HostArray], y: HostArray, seed: int) -> Choice:
    features, x = Features.fit(series, seed)
    note = f"the net gets {features.width:,} fixed features: means, band powers and random kernels"
    return Choice(features, Dataset(x, y), [note])


def _steps(series: Sequence[HostArray], y: HostArray, pool: int) -> Choice:
    what = f"the mean of every {pool:,} steps (see --pool)" if pool > 1 else "every step"
    return Choice(Steps(pool), Steps(pool).dataset(series, y), [f"a recurrent net gets {what}"])


def _for_topology(
    topology: Topology, series: Sequence[HostArray], y: HostArray, pool: int, seed: int
) -> Choice:
    if topology.is_recurrent:
        return _steps(series, y, pool)
    features, sizes = _features(series, y, seed), {each.size for each in series}
    if (width := features.data.x.shape[1]) == topology.inputs:
        return features
    if sizes == {topology.inputs}:
        flat = Flat(len(series[0]))
        return Choice(flat, flat.dataset(series, y), ["the net gets every value of a recording"])
    values = f", or {min(sizes)} for a recording's values" * (len(sizes) == 1)
    raise DataError(
        f"the net has {topology.inputs} inputs, but needs {width} for the fixed features{values}, "
        f"or {series[0].shape[1]} before a gru or lstm; --hidden names the hidden layers alone"
    )


def _trial_rows(
    y: HostArray, units: HostArray, method: str | None, seed: int
) -> tuple[HostArray, HostArray]:
    """Return rows to train on and rows to validate on, with no group in both."""
    count = min(TRIAL_FOLDS, len(np.unique(units)))
    train, _, held = fold_rows(y, units, method or "stratified", count, seed, validates=False)[0]
    train, held = (rows[:: -(-len(rows) // MAX_TRIAL)] for rows in (train, held))
    return train, held


def _errors(
    data: Dataset, train: HostArray, held: HostArray, target: Target, settings: Mapping[str, Any]
) -> HostArray:
    """Train one net. Return for each held-out row whether it is wrong, or its squared error."""
    values, seed = recipe(data, len(train), target), settings.get("seed", 0)
    net, epochs = MLP(values.pop("topology"), seed=seed), values.pop("epochs")
    optimizer = AdamW(values.pop("learning_rate"), weight_decay=values.pop("weight_decay"))
    values |= {"optimizer": optimizer, "schedule": Cosine(epochs=epochs), "seed": seed}
    values |= {name: settings[name] for name in _PLACEMENT if name in settings}
    trainer = Trainer(net, **values)
    rows = Subset(data, train)
    for _ in range(epochs):
        trainer.train_epoch(rows)
    outputs, y = net.forward(Subset(data, held)), data.y[held]
    errors = outputs.argmax(axis=1) != y if isinstance(target, Classes) else (outputs - y) ** 2
    return np.asarray(errors, np.float64).ravel()


def _score(errors: HostArray, target: Target) -> str:
    if isinstance(target, Values):
        return f"an RMSE of {np.sqrt(errors.mean()) * target.scales[0]:.4g}"
    return f"{errors.mean():.1%} error"
