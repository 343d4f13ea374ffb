"""Report: how well a model answers, in the user's own labels and units."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from april_bp.backends import formulas
from april_bp.backends.memory import HostArray
from april_bp.datasets.tables.targets import Classes, Flags, Target, Values
from april_bp.models.confusion import (
    SparseConfusion,
    count_confusion,
    from_cells,
    row_totals,
    to_cells,
)
from april_bp.models.held_out import HeldOut
from april_bp.models.measures import Measures, aligned, written
from april_bp.nn.objective import Objective, decide
from april_bp.nn.pieces import Pieces
from april_bp.training import metrics

MAX_SHOWN_CLASSES = 30  # a larger confusion matrix is left to `as_dict`


@dataclass(frozen=True)
class Report(Measures):
    """What does not apply to the task is None. A Dataset's sample weights weigh every mean."""

    rows: int
    loss: float  # cross-entropy after softmax and logistic, else mse, on the net's own scale
    error: float | None = None
    baseline_error: float | None = None  # of always answering these rows' commonest class
    roc_auc: float | None = None  # each class against the rest, averaged
    labels: list[str] | None = None
    confusion: Sequence[list[int]] | None = None  # [true class][predicted class]
    recall: list[float | None] | None = None  # None for a class without rows
    targets: list[str] | None = None  # the lists below have an item for each
    rmse: list[float] | None = None
    mae: list[float] | None = None
    r2: list[float | None] | None = None  # None for a constant target
    baseline_rmse: list[float] | None = None  # of always answering these rows' mean
    parts: list["Report"] | None = None  # of several yes-or-no targets, each on its own
    notes: list[str] = field(default_factory=list, compare=False)  # on reading the data

    def as_dict(self) -> dict[str, Any]:
        measures = {name: value for name, value in vars(self).items() if name != "notes"}
        parts = [part.as_dict() for part in self.parts or ()]
        copied = deepcopy(measures | {"confusion": None}) | {"parts": parts or None}
        if isinstance(self.confusion, SparseConfusion) and not self.confusion.is_listable:
            return copied | {"confusion_cells": self.confusion.cells.tolist()}
        return copied | {"confusion": self.confusion and [list(row) for row in self.confusion]}

    def _stored(self) -> dict[str, Any]:
        stored = replace(self, confusion=None, parts=None).as_dict()
        stored["confusion"] = self.confusion and to_cells(self.confusion)
        stored["parts"] = self.parts and [part._stored() for part in self.parts]
        return {name: value for name, value in stored.items() if value is not None}

    @classmethod
    def _restored(cls, stored: Mapping[str, Any]) -> Self:
        report = cls(**stored)
        return replace(
            report,
            confusion=report.confusion and from_cells(report.confusion, len(stored["labels"])),
            parts=[cls._restored(part) for part in stored.get("parts", ())] or None,
        )

    def __str__(self) -> str:
        facts = [["rows", f"{self.rows:,}"], ["loss", f"{self.loss:.4g}"]]
        if self.error is not None:
            facts += [
                ["error", f"{self.error:.2%}"],
                [
                    "baseline",
                    f"{self.baseline_error:.2%} error, by always answering the majority class",
                ],
                ["ROC-AUC", written(self.roc_auc, ".4f")],
            ]
        head = "\n".join(f"{name:<8}  {value}" for name, value in facts)
        if self.parts:
            return f"{head}\n\n{self._flag_table()}"
        return f"{head}\n\n{self._class_table() if self.labels else self._value_table()}"

    def _flag_table(self) -> str:
        rows = [["target", "error", "baseline", "recall of no", "recall of yes", "ROC-AUC"]]
        for name, part in zip(self.targets or [], self.parts or [], strict=True):
            shares = (part.error, part.baseline_error, *(part.recall or []))
            cells = (written(share, ".1%") for share in shares)
            rows.append([name, *cells, written(part.roc_auc, ".4f")])
        return aligned(rows)

    def _class_table(self) -> str:
        labels = self.labels or []
        shown = len(labels) if len(labels) <= MAX_SHOWN_CLASSES else 0
        corner = "confusion: true \\ predicted" if shown else "class"
        confusion = self.confusion or []
        cells = confusion if shown else [[]] * len(labels)
        classes = zip(labels, cells, row_totals(confusion), self.recall or [], strict=True)
        rows = [
            [label, *map(str, counts), str(total), written(recall, ".1%")]
            for label, counts, total, recall in classes
        ]
        return aligned([[corner, *labels[:shown], "rows", "recall"], *rows])

    def _value_table(self) -> str:
        measures = [each or [] for each in (self.rmse, self.mae, self.r2, self.baseline_rmse)]
        rows = [
            [name, *(written(measure[at], ".5g") for measure in measures)]
            for at, name in enumerate(self.targets or [])
        ]
        return aligned([["target", "RMSE", "MAE", "R2", "RMSE of the mean"], *rows])


def make_report(data: HeldOut, target: Target | None, notes: list[str]) -> Report:
    """Without a `target`, the net's output layer and the data tell the task."""
    objective, weights, count, wanted = data.objective, data.weights, data.outputs, data.targets
    # Losses and ranks come from the logits, where nothing has been rounded to 0 or 1.
    pieces = data.logits
    measured, chosen = metrics.evaluate_logits(objective, pieces, wanted, weights, True)
    common: dict[str, Any] = {"rows": len(data), "loss": measured.loss, "notes": notes}

    if isinstance(target, Flags):
        logits = pieces.joined()
        wanted = formulas.target_matrix(wanted, logits)
        return Report(**common, **_flag_measures(target, objective, logits, wanted, weights))
    true = objective.true_classes(wanted)
    if isinstance(target, Classes) and count == 1:
        true, chosen = (
            decide(each, exclusive=True) for each in (wanted, objective.outputs(pieces.joined()))
        )
    elif isinstance(target, Values) or true is None or chosen is None or true.size > len(true):
        values = target if isinstance(target, Values) else Values((), [0] * count, [1] * count)
        outputs = objective.outputs(pieces.joined())
        wanted = formulas.target_matrix(wanted, outputs)
        return Report(**common, **_value_measures(values, outputs, wanted, weights))
    classes = target if isinstance(target, Classes) else Classes.numbered(max(2, count))
    true, chosen = (each.reshape(-1).astype(int) for each in (true, chosen))
    measures = _class_measures(classes.labels, true, chosen, weights)
    return Report(**common, roc_auc=measured.roc_auc, **measures)


def _class_measures(
    labels: Sequence[str], true: HostArray, chosen: HostArray, weights: HostArray | None
) -> dict[str, Any]:
    count, is_right = len(labels), true == chosen
    totals = np.bincount(true, weights, count)
    rights = np.bincount(true, is_right if weights is None else is_right * weights, count)
    return {
        "error": metrics.error(true, chosen, weights),
        "baseline_error": metrics.majority_error(true, weights),
        "labels": list(labels),
        "confusion": count_confusion(true, chosen, count),
        "recall": [
            float(right / total) if total else None
            for right, total in zip(rights, totals, strict=True)
        ],
    }


def _flag_measures(
    target: Flags,
    objective: Objective,
    logits: HostArray,
    wanted: HostArray,
    weights: HostArray | None,
) -> dict[str, Any]:
    """A row is wrong if any of its targets is."""
    true, chosen = (decide(each, exclusive=False) for each in (wanted, objective.outputs(logits)))
    parts = []
    for at, labels in enumerate(target.labels):
        own = Pieces.of(logits[:, [at]])
        alone, _ = metrics.evaluate_logits(objective, own, wanted[:, [at]], weights, True)
        measures = _class_measures(labels, true[:, at], chosen[:, at], weights)
        parts.append(Report(len(true), alone.loss, roc_auc=alone.roc_auc, **measures))
    return {
        "error": metrics.error(true, chosen, weights),
        "baseline_error": metrics.majority_error(true, weights),
        "roc_auc": metrics.roc_auc(Pieces.of(logits), true == 1, weights),
        "targets": list(target.columns),
        "parts": parts,
    }


def _value_measures(
    target: Values, outputs: HostArray, wanted: HostArray, weights: HostArray | None
) -> dict[str, Any]:
    def mean(values: HostArray) -> HostArray:
        return np.asarray(np.average(values, axis=0, weights=weights))

    scales, errors = np.array(target.scales), outputs - wanted
    squared, variance = mean(errors**2), mean((wanted - mean(wanted.astype(np.float64))) ** 2)
    varies = np.ptp(wanted, axis=0) > 0
    return {
        "targets": list(target.columns) or [f"output {at + 1}" for at in range(len(scales))],
        "rmse": (np.sqrt(squared) * scales).tolist(),
        "mae": (mean(np.abs(errors)) * scales).tolist(),
        "r2": [
            float(1 - squared[at] / variance[at]) if varies[at] and variance[at] else None
            for at in range(len(scales))
        ],
        "baseline_rmse": (np.sqrt(variance) * scales).tolist(),
    }
