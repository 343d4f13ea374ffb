"""Measures of a net's answers, computed on the host in float64 from its logits."""

from dataclasses import dataclass

import numpy as np

from april_bp.backends import formulas
from april_bp.backends.memory import HostArray
from april_bp.backends.plan import Plan

METRICS = ("loss", "error", "roc_auc")
SCORED_AT_ONCE = 1 << 15  # values, which stay in the cache


@dataclass(frozen=True)
class Evaluation:
    """Means over the rows, weighted by their sample weights."""

    loss: float
    error: float | None  # the share of rows with a wrong class; None for regression
    roc_auc: float | None = None  # None unless it was asked for, and there are classes to rank


def true_classes(targets: HostArray, activation: str) -> HostArray | None:
    """Return (rows,) labels, (rows, outputs) booleans for yes-or-no outputs, or else None."""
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
    plan: Plan,
    logits: HostArray,
    targets: HostArray,
    weights: HostArray | None,
    with_roc_auc: bool = False,
) -> Evaluation:
    activation = plan.layers.activations[-1]
    with np.errstate(all="ignore"):
        loss = float(np.average(_row_losses(plan, logits, targets), weights=weights))
        classes = true_classes(targets, activation)
        if classes is None:
            return Evaluation(loss, None)
        # Each yes-or-no activation crosses the middle of its range where the logit is 0.
        if classes.ndim == 1:
            wrong = logits.argmax(axis=1) != classes
        else:
            wrong = ((logits > 0) != classes).any(axis=1)
        error = float(np.average(wrong, weights=weights))
        if not with_roc_auc:
            return Evaluation(loss, error)
        scores = _log_odds(logits) if activation == "softmax" else logits
        return Evaluation(loss, error, roc_auc(scores, classes, weights))


def majority_error(classes: HostArray, weights: HostArray | None) -> float:
    """Return the error of always giving the commonest answer."""
    if classes.size > len(classes):  # number the distinct rows of a multi-label matrix
        packed = np.ascontiguousarray(np.packbits(classes, axis=1))
        classes = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
    totals = np.bincount(classes.reshape(-1), weights)
    return float(1 - totals.max() / totals.sum())


def roc_auc(scores: HostArray, classes: HostArray, weights: HostArray | None) -> float | None:
    """Return the area under the ROC curve of each column against the rest, averaged.

    `scores` is (rows, columns), and `classes` is as `true_classes` gives it. A column with no
    positive or no negative row has no curve and is left out; if all are, the result is None.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    areas = []
    for column in range(scores.shape[1]):
        is_positive = classes == column if classes.ndim == 1 else classes[:, column]
        # The weight of the positive and of the negative rows at each distinct score, ascending.
        ranks = np.unique(scores[:, column], return_inverse=True)[1]
        positive = np.bincount(ranks, weights * is_positive)
        negative = np.bincount(ranks, weights * ~is_positive)
        if pairs := positive.sum() * negative.sum():
            beaten = np.cumsum(negative) - negative / 2  # a tie counts half
            areas.append((positive * beaten).sum() / pairs)
    return float(np.mean(areas)) if areas else None


def _row_losses(plan: Plan, logits: HostArray, targets: HostArray) -> HostArray:
    activation, losses = plan.layers.activations[-1], np.empty(len(logits))
    has_labels = (plan.loss, activation, targets.ndim) == ("cross_entropy", "softmax", 1)
    at_once = max(1, SCORED_AT_ONCE // logits.shape[1])
    for start in range(0, len(logits), at_once):
        rows = slice(start, start + at_once)
        # By columns, because NumPy is slow at sums along short rows.
        part = logits[rows].astype(np.float64, order="F")
        if has_labels:
            # The general formula also finds the gradient, and takes as long as a GPU's epoch.
            part -= part.max(axis=1, keepdims=True)
            own = part[np.arange(len(part)), targets[rows]]
            losses[rows] = np.log(np.exp(part, out=part).sum(axis=1)) - own
        else:
            wanted = formulas.target_matrix(targets[rows], part)
            losses[rows] = formulas.loss_and_delta(plan.loss, activation, part, wanted)[0]
    return losses


def _log_odds(logits: HostArray) -> HostArray:
    """Return log(p / (1 - p)) of the softmax. It ranks as p does, but is never rounded to a tie."""
    z = logits.astype(np.float64)
    before, after = np.full_like(z, -np.inf), np.full_like(z, -np.inf)
    before[:, 1:] = np.logaddexp.accumulate(z[:, :-1], axis=1)
    after[:, -2::-1] = np.logaddexp.accumulate(z[:, :0:-1], axis=1)
    return np.asarray(z - np.logaddexp(before, after))
