"""Measures of a net's answers, computed on the host in float64 from its logits."""

from dataclasses import dataclass

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.nn.objective import Objective, decide

METRICS = ("loss", "error", "roc_auc")


@dataclass(frozen=True)
class Evaluation:
    """Means over the rows, weighted by their sample weights."""

    loss: float
    error: float | None  # the share of rows with a wrong class; None for regression
    roc_auc: float | None = None  # None unless it was asked for, and there are classes to rank


def evaluate_logits(
    objective: Objective,
    logits: HostArray,
    targets: HostArray,
    weights: HostArray | None,
    with_roc_auc: bool = False,
) -> Evaluation:
    with np.errstate(all="ignore"):
        loss = float(np.average(objective.row_losses(logits, targets), weights=weights))
        classes = objective.true_classes(targets)
        if classes is None:
            return Evaluation(loss, None)
        chosen = decide(logits, exclusive=classes.ndim == 1, boundary=0)
        area = roc_auc(objective.scores(logits), classes, weights) if with_roc_auc else None
        return Evaluation(loss, error(classes, chosen, weights), area)


def error(classes: HostArray, chosen: HostArray, weights: HostArray | None) -> float:
    """Return the share of rows with a wrong class. Of several yes-or-no answers, one is enough."""
    is_wrong = classes != chosen
    return float(
        np.average(is_wrong.any(axis=1) if classes.ndim == 2 else is_wrong, weights=weights)
    )


def majority_error(classes: HostArray, weights: HostArray | None) -> float:
    """Return the error of always giving the commonest answer."""
    if classes.size > len(classes):  # number the distinct rows of a multi-label matrix
        packed = np.ascontiguousarray(np.packbits(classes, axis=1))
        classes = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
    totals = np.bincount(classes.reshape(-1), weights)
    return float(1 - totals.max() / totals.sum())


def roc_auc(scores: HostArray, classes: HostArray, weights: HostArray | None) -> float | None:
    """Return the area under the ROC curve of each column against the rest, averaged.

    `scores` is (rows, columns), and `classes` is as `Objective` gives it. A column with no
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
