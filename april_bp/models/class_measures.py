"""The fields of a report on classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.models.confusion import count_confusion
from april_bp.nn.objective import Objective, probabilities
from april_bp.nn.pieces import Pieces
from april_bp.training import metrics

CALIBRATION_BINS = 10


def class_measures(
    labels: Sequence[str],
    objective: Objective,
    logits: Pieces,
    true: HostArray,
    chosen: HostArray,
    weights: HostArray | None,
) -> dict[str, Any]:
    """`true` and `chosen` are (rows,) class numbers."""

    def scores(piece: HostArray) -> HostArray:  # a lone output stands for class 1
        return np.hstack([-piece, piece]) if piece.shape[1] == 1 else objective.scores(piece)

    count, is_right = len(labels), true == chosen
    totals, answers = (np.bincount(each, weights, count) for each in (true, chosen))
    rights = np.bincount(true, is_right if weights is None else is_right * weights, count)
    shares = totals / totals.sum()
    with np.errstate(all="ignore"):
        ranks = metrics.rank_positives(logits.map(scores), true, weights)
        measures = {
            "error": metrics.error(true, chosen, weights),
            "baseline_error": metrics.majority_error(true, weights),
            "roc_auc": ranks.roc_auc(),
            "labels": list(labels),
            "confusion": count_confusion(true, chosen, count),
            "recall": _listed(rights / totals),
            "precision": _listed(rights / answers),
            "f1": _listed(2 * rights / (totals + answers)),
            "pr_auc": _listed(ranks.average_precisions(count)),
            "baseline_f1": _listed(2 * shares / (1 + shares)),
            "baseline_pr_auc": _listed(shares),
        }
    if objective.gives_probabilities:
        measures["baseline_brier"] = float(1 - (shares**2).sum()) / _brier_unit(count)
        measures |= _calibration(objective, logits, true, weights, count)
    return measures


def _calibration(
    objective: Objective, logits: Pieces, true: HostArray, weights: HostArray | None, count: int
) -> dict[str, Any]:
    """The claim that is checked is the second of two classes, or the likeliest of more."""
    claimed, came_true, squares = np.empty((3, len(true)))
    for rows, piece in logits:
        shares = probabilities(objective.outputs(piece), exclusive=True)
        each, claims = np.arange(len(shares)), 1 if count == 2 else shares.argmax(axis=1)
        claimed[rows], came_true[rows] = shares[each, claims], true[rows] == claims
        shares[each, true[rows]] -= 1
        squares[rows] = np.einsum("ij,ij->i", shares, shares)
    weights = np.full(len(true), 1 / len(true)) if weights is None else weights / weights.sum()
    bins = np.digitize(claimed, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS)
    said, seen, held = (np.bincount(bins, weights * each) for each in (claimed, came_true, 1))
    said, seen, held = (each[held > 0] for each in (said, seen, held))
    return {
        "brier": float(np.average(squares, weights=weights)) / _brier_unit(count),
        "calibration_error": float(np.abs(said - seen).sum()),
        "calibration": np.column_stack([said / held, seen / held, held]).tolist(),
    }


def _brier_unit(classes: int) -> int:
    """Two classes have the same squared error, and it is usual to count it once."""
    return 2 if classes == 2 else 1


def _listed(values: HostArray) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]
