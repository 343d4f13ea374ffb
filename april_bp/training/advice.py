"""Warnings about runs that work, but hardly as their user meant."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import TrainingWarning
from april_bp.core.terminal import warn
from april_bp.datasets.contexts import Contexts
from april_bp.datasets.patches import Patches
from april_bp.datasets.source import Source
from april_bp.nn.objective import Objective
from april_bp.training import metrics
from april_bp.training.history import EpochRecord, History
from april_bp.training.optimizers import Optimizer
from april_bp.training.state import TrainState

if TYPE_CHECKING:
    from april_bp.training.loop import Loop

ON_DIVERGENCE = "Lower the learning rate, or scale the inputs and targets"
WIPED_OUT = 0.05  # the share of a weight that is left after an epoch
IDLE_RATE, MIN_IDLE_EPOCHS = 0.05, 5  # a share of the learning rate, and epochs spent below it
LEAST_GAIN, MOST_LUCK, LUCKY_ROWS = 0.01, 0.05, 4  # shares of the mean's loss; rows' worth of it
RARE_SHARE, USEFUL_ROC_AUC = 0.25, 0.6
MIN_RANKED_ROWS = 100  # the ROC-AUC of fewer is mostly luck
TINY, LARGE = 0.01, 10  # sizes of inputs and targets


def check_decay(optimizer: Optimizer, steps: int) -> None:
    """Warn if weight decay alone would wipe the weights out within an epoch of `steps` steps."""
    left = _left_after(optimizer, steps)
    if left < WIPED_OUT:
        warn(
            f"weight_decay shrinks the weights at every step, and leaves {left:.2%} of them after "
            f"one epoch of {steps:,} steps. Lower it (for SGD, values near 1e-6 are usual), or use "
            "l2 for the penalty that scikit-learn and PyTorch's SGD apply",
            TrainingWarning,
        )


def about_schedule(state: TrainState, history: History) -> str | None:
    """Warn if much of a run came after its schedule's end, at a rate that teaches little."""
    if getattr(state.schedule, "epochs", True):  # it has no end, or the one that the user chose
        return None
    length = state.schedule_state.first_fit_epochs or 0
    late = sum(record.epoch > length for record in history)
    rate, full_rate = history[-1].learning_rate, state.optimizer.learning_rate
    if late >= max(MIN_IDLE_EPOCHS, length / 2) and rate < IDLE_RATE * full_rate:
        total = history[-1].epoch
        return (
            f"the {type(state.schedule).__name__.lower()} schedule ended with epoch {length}, so "
            f"{late} more ran at {rate / full_rate:.2%} of the learning rate. Start anew with "
            f"--overwrite --epochs {total}; a run that is to be resumed needs --schedule-epochs "
            f"{total} from its start (in Python, the schedule's epochs)"
        )
    return None


def about_result(
    loop: Loop, train: Source, validation: Source | None, history: History, metric: str
) -> str | None:
    """Warn if the net does no better than one constant answer would, and name the likely cause."""
    if train._is_residual:
        return None
    state, data = loop.state, validation or train
    part = "validation" if validation else "training"
    targets = state.net._examples(data, state.options.dtype).targets.read()
    # Pixels and words are not judged by the likeliest answer, so they get no advice on classes.
    is_text, is_page = isinstance(train, Contexts), isinstance(train, Patches)
    classes = None if is_text or is_page else state.objective.true_classes(targets)
    if is_text:
        failure = _against_frequencies(loop, data, train.y, history.best, part)
    elif classes is None:
        failure = _against_mean(loop, data, targets, history.best, part)
    else:
        failure = _against_majority(loop, data, classes, history.best, part)
    if failure and classes is not None and (state.class_weight or metric == "roc_auc"):
        # The user has said that the plain error is not the point.
        failure, classes = _against_chance(loop, data, part), None
    return failure and f"{failure}. {_remedy(loop, data, targets, classes, len(train))}"


def _against_majority(
    loop: Loop, data: Source, classes: HostArray, record: EpochRecord, part: str
) -> str | None:
    baseline, error = metrics.majority_error(classes, data.sample_weight), record.validation_error
    if error is None:
        # A wrong row has a cross-entropy of log 2 or more, so a low mean spares an evaluation.
        if loop.state.plan.loss == "cross_entropy" and record.train_loss < baseline * math.log(2):
            return None
        error = loop.evaluate(data).error or 0.0
    if not baseline or error < baseline * (1 - 1e-9):
        return None
    return (
        f"the net is no better than always answering the majority class: its {part} error is "
        f"{error:.2%}, against {baseline:.2%}"
    )


def _against_chance(loop: Loop, data: Source, part: str) -> str | None:
    area = loop.evaluate(data, with_roc_auc=True).roc_auc
    if area is None or len(data) < MIN_RANKED_ROWS or area > 0.5 + LEAST_GAIN:
        return None
    return f"the net ranks the classes no better than chance: its {part} ROC-AUC is {area:.2f}"


def _against_frequencies(
    loop: Loop, data: Source, trained: HostArray, record: EpochRecord, part: str
) -> str | None:
    counts = np.bincount(trained, minlength=int(data.y.max()) + 1).clip(1)
    baseline = float(-np.log(counts / counts.sum())[data.y].mean())
    loss = record.train_loss if record.validation_loss is None else record.validation_loss
    if record.validation_loss is None and loss >= baseline:  # it is a mean over the whole epoch
        loss = loop.evaluate(data).loss
    if loss < baseline:
        return None
    return (
        f"the net is no better than the words' frequencies: its {part} loss is {loss:.4g}, "
        f"against {baseline:.4g}"
    )


def _against_mean(
    loop: Loop, data: Source, targets: HostArray, record: EpochRecord, part: str
) -> str | None:
    own, weights = loop.state.objective, data.sample_weight
    if not np.ptp(targets, axis=0).any():
        return None
    # Behind a linear output the net's own loss can score the mean, and outliers count as they did.
    scoring = own if own.activation == "linear" else Objective("linear", "mse")
    mean = np.broadcast_to(np.average(targets, axis=0, weights=weights), targets.shape)
    baseline = float(np.average(scoring.row_losses(mean, targets), weights=weights))
    # The best of many epochs beats the mean of a few rows by chance.
    bar = baseline * (1 - min(MOST_LUCK, LUCKY_ROWS / len(data)) - LEAST_GAIN)
    loss = record.train_loss if record.validation_loss is None else record.validation_loss
    if scoring.loss != own.loss or (record.validation_loss is None and loss >= bar):
        loss = loop.evaluate(data, loss=scoring.loss).loss
    if loss < bar:
        return None
    return (
        f"the net is {'hardly' if loss < baseline else 'no'} better than always answering the "
        f"mean: its {part} loss is {loss:.4g}, against {baseline:.4g}"
    )


def _remedy(
    loop: Loop, data: Source, targets: HostArray, classes: HostArray | None, rows: int
) -> str:
    """Give only advice that applies to this run, of so many training rows, and to this data."""
    if _left_after(loop.state.optimizer, -(-rows // loop.state.plan.bunch_size)) < WIPED_OUT:
        return "Lower weight_decay, which wipes the weights out"
    if not loop.state.net._topology.id_count and _is_unscaled(data._samples[0]):
        return "Scale the inputs: a net learns best from sizes near 1"
    if not loop.state.objective.gives_probabilities and _is_unscaled(targets):
        return "Scale the targets: a net learns best from sizes near 1"
    general = "Train for longer (--epochs), or try another --learning-rate"
    if classes is None or metrics.majority_error(classes, data.sample_weight) > RARE_SHARE:
        return f"{general}; if neither helps, the inputs may say little about the target"
    area = loop.evaluate(data, with_roc_auc=True).roc_auc or 0.0
    ranks = f", though it ranks them with a ROC-AUC of {area:.2f}" * (area >= USEFUL_ROC_AUC)
    return (
        f"The other classes are too rare to be its likeliest answer{ranks}. Pass --class-weight "
        "balanced, or judge it by its probabilities, with --metric roc_auc"
    )


def _left_after(optimizer: Optimizer, steps: int) -> float:
    return max(0.0, 1 - optimizer._shrinkage) ** steps


def _is_unscaled(values: HostArray) -> bool:
    """Whether some column's sizes are typically large, or all values are tiny."""
    sizes = np.abs(values.reshape(len(values), -1).astype(np.float64))
    return bool(
        np.median(sizes, axis=0).max() > LARGE or sizes.mean() > LARGE or 0 < sizes.max() < TINY
    )
