"""Measures of a net's answers, computed on the host in float64 from its logits."""

from dataclasses import dataclass

import numpy as np

from april_bp.backends import formulas
from april_bp.backends.memory import HostArray
from april_bp.backends.plan import Plan

SCORED_AT_ONCE = 1 << 16  # values


@dataclass(frozen=True)
class Evaluation:
    """`loss` is the mean over rows. `error` is the share of wrong classes, or None for regression."""

    loss: float
    error: float | None


def true_classes(targets: HostArray, activation: str) -> HostArray | None:
    """Return (rows,) labels, or (rows, outputs) booleans for yes-or-no outputs. None: regression."""
    if targets.ndim == 1:
        return targets
    if activation == "softmax":
        return np.asarray(targets.argmax(axis=1))
    off = {"logistic": 0, "tanh": -1, "bipolar": -1}.get(activation)
    if off is None or not ((targets == off) | (targets == 1)).all():
        return None
    on = targets == 1
    is_one_hot = targets.shape[1] > 1 and (on.sum(axis=1) == 1).all()
    return np.asarray(on.argmax(axis=1) if is_one_hot else on)


def evaluate_logits(
    plan: Plan, logits: HostArray, targets: HostArray, weights: HostArray | None
) -> Evaluation:
    activation = plan.layers.activations[-1]
    losses = np.empty(len(logits))
    at_once = max(1, SCORED_AT_ONCE // logits.shape[1])
    with np.errstate(all="ignore"):
        for start in range(0, len(logits), at_once):
            rows = slice(start, start + at_once)
            part = logits[rows].astype(np.float64)
            wanted = formulas.target_matrix(targets[rows], part)
            losses[rows] = formulas.loss_and_delta(plan.loss, activation, part, wanted)[0]
        loss = float(np.average(losses, weights=weights))

    classes = true_classes(targets, activation)
    if classes is None:
        return Evaluation(loss, None)
    # Each yes-or-no activation crosses the middle of its range where the logit is 0.
    wrong = logits.argmax(axis=1) != classes if classes.ndim == 1 else (logits > 0) != classes
    return Evaluation(
        loss, float(np.average(wrong.reshape(len(wrong), -1).any(axis=1), weights=weights))
    )
