"""Measures of a net's answers, computed in float64 from its logits."""

from dataclasses import dataclass

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.source import Source
from april_bp.nn.objective import Objective, decide
from april_bp.nn.pieces import Pieces
from april_bp.nn.word_scores import WordScorer

# Those that `fit` can watch, each with the sign that makes less better.
METRICS = {"loss": 1, "error": 1, "roc_auc": -1}


@dataclass(frozen=True)
class Evaluation:
    """Means over the rows, weighted by their sample weights."""

    loss: float
    error: float | None  # the share of rows with a wrong class; None for regression
    roc_auc: float | None = None  # None unless it was asked for, and there are classes to rank


def evaluate_logits(
    objective: Objective,
    logits: Pieces,
    targets: HostArray,
    weights: HostArray | None,
    with_roc_auc: bool = False,
) -> tuple[Evaluation, HostArray | None]:
    """Return the measures, and the class that was chosen for each row, if there are classes."""
    classes, losses = objective.true_classes(targets), np.empty(len(targets))
    chosen = None if classes is None else np.empty_like(classes)
    with np.errstate(all="ignore"):
        for rows, piece in logits:
            losses[rows] = objective.row_losses(piece, targets[rows])
            if chosen is not None:
                chosen[rows] = decide(piece, exclusive=chosen.ndim == 1, boundary=0)
        loss = _mean(losses, weights)
        if classes is None or chosen is None:
            return Evaluation(loss, None), None
        area = roc_auc(logits.map(objective.scores), classes, weights) if with_roc_auc else None
        return Evaluation(loss, error(classes, chosen, weights), area), chosen


def evaluate_words(scorer: WordScorer, data: Source) -> Evaluation:
    """The same for a tied output, whose logits would be too many."""
    with np.errstate(all="ignore"):
        scores, chosen = map(np.concatenate, zip(*scorer.of_targets(data), strict=True))
    return evaluate_labels(-scores, chosen, data)


def evaluate_labels(losses: HostArray, chosen: HostArray, data: Source) -> Evaluation:
    """The same from each labelled row's loss and likeliest class."""
    weights = data.sample_weight
    with np.errstate(all="ignore"):
        return Evaluation(_mean(losses, weights), error(data.y, chosen, weights))


def error(classes: HostArray, chosen: HostArray, weights: HostArray | None) -> float:
    """Return the share of rows with a wrong class. Of several yes-or-no answers, one is enough."""
    is_wrong = classes != chosen
    return _mean(is_wrong.any(axis=1) if classes.ndim == 2 else is_wrong, weights)


def _mean(values: HostArray, weights: HostArray | None) -> float:
    """Without weights, `np.average` takes far longer to set up than a small sum does."""
    if weights is None:
        return float(values.sum()) / len(values)
    return float(np.average(values, weights=weights))


def majority_error(classes: HostArray, weights: HostArray | None) -> float:
    """Return the error of always giving the commonest answer."""
    if classes.size > len(classes):  # number the distinct rows of a multi-label matrix
        packed = np.ascontiguousarray(np.packbits(classes, axis=1))
        classes = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
    totals = np.bincount(classes.reshape(-1), weights)
    return float(1 - totals.max() / totals.sum())


@dataclass(frozen=True)
class Ranks:
    """Where each positive stands among its column's negatives. Sorted by column, then by score."""

    columns: HostArray
    scores: HostArray
    weights: HostArray
    below: HostArray  # the weight of the negatives with a lower score
    up_to: HostArray  # with a lower or the same
    rivals: HostArray  # with any

    def roc_auc(self) -> float | None:
        """Return the share of (positive, negative) pairs in the right order, averaged over columns.

        A column with no positive or no negative row is left out; if all are, the result is None.
        """
        beaten = (self.below + self.up_to) / 2  # a tie counts half
        right, pairs = (np.bincount(self.columns, self.weights * n) for n in (beaten, self.rivals))
        return float(np.mean(right[pairs > 0] / pairs[pairs > 0])) if pairs.any() else None

    def average_precisions(self, count: int) -> HostArray:
        """Return each of so many columns' mean precision at its positives, or NaN without any."""
        totals = np.bincount(self.columns, self.weights, count)
        is_new = np.r_[True, (np.diff(self.scores) != 0) | (np.diff(self.columns) != 0)]
        before = np.maximum.accumulate(is_new * (self.weights.cumsum() - self.weights))
        hits = totals.cumsum()[self.columns] - before  # the positives with this score or more
        precisions = np.where(self.weights > 0, hits / (hits + self.rivals - self.below), 0)
        return np.asarray(np.bincount(self.columns, self.weights * precisions, count) / totals)


def roc_auc(scores: Pieces, classes: HostArray, weights: HostArray | None) -> float | None:
    """Return the area under the ROC curve of each column against the rest, averaged."""
    return rank_positives(scores, classes, weights).roc_auc()


def rank_positives(scores: Pieces, classes: HostArray, weights: HostArray | None) -> Ranks:
    """`scores` is (rows, columns), and `classes` is as `Objective` gives it.

    A first pass collects the positives' scores, and a second finds how many negatives of each
    piece they beat.
    """
    own = np.concatenate([piece[_positives(classes[rows])] for rows, piece in scores])
    rows_of, columns_of = _positives(classes)
    order = np.argsort(own)
    order = order[np.argsort(columns_of[order], kind="stable")]  # by column, and then by score
    own, rows_of, columns_of = own[order], rows_of[order], columns_of[order]
    columns, starts = np.unique(columns_of, return_index=True)
    spans = list(map(slice, starts.tolist(), [*starts[1:].tolist(), None]))

    negatives = np.zeros((3, len(own)))
    below, up_to = np.empty((2, len(own)), np.intp)
    for rows, piece in scores:
        ranked, sums = _ranked_negatives(piece, classes[rows], weights, rows)
        for column, span in zip(columns.tolist(), spans, strict=False):
            below[span] = ranked[column].searchsorted(own[span], "left")
            up_to[span] = ranked[column].searchsorted(own[span], "right")
        negatives += [sums[columns_of, below], sums[columns_of, up_to], sums[columns_of, -1]]
    own_weights = np.ones(len(own)) if weights is None else weights[rows_of]
    return Ranks(columns_of, own, own_weights, *negatives)


def _positives(classes: HostArray) -> tuple[HostArray, ...]:
    """Return the rows and the columns of the yeses, row by row."""
    return (np.arange(len(classes)), classes) if classes.ndim == 1 else np.nonzero(classes)


def _ranked_negatives(
    scores: HostArray, classes: HostArray, weights: HostArray | None, rows: slice
) -> tuple[HostArray, HostArray]:
    """Return (columns, rows) sorted scores, and the (columns, rows + 1) weights before each place.

    The positives come last, and weigh nothing.
    """
    ranked, positives = np.array(scores.T, order="C"), _positives(classes)[::-1]
    ranked[positives] = np.inf
    if weights is None:
        negatives = len(scores) - np.bincount(positives[0], minlength=len(ranked))
        ranked.sort()
        return ranked, np.minimum(np.arange(len(scores) + 1), negatives[:, None])
    shares, order = np.tile(weights[rows], (len(ranked), 1)), ranked.argsort()
    shares[positives] = 0
    sums = np.zeros((len(ranked), len(scores) + 1))
    np.cumsum(np.take_along_axis(shares, order, 1), axis=1, out=sums[:, 1:])
    return np.take_along_axis(ranked, order, 1), sums
