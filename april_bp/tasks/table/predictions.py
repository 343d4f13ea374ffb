"""A model's answers for a table, a row for each record."""

from collections.abc import Sequence
from typing import Any

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.table import Table
from april_bp.datasets.tables.columns import Columns
from april_bp.datasets.tables.encoding import open_for, read_inputs
from april_bp.datasets.tables.targets import Classes, Flags, Target
from april_bp.models.decisions import decisions
from april_bp.models.model import Model
from april_bp.nn.objective import probabilities
from april_bp.tasks.answers import as_texts


def prediction_columns(
    model: Model,
    data: Any,
    *,
    keep: Sequence[str] | None = None,
    backend: str,
    coverage: float | None = None,
    **reading: Any,
) -> tuple[dict[str, HostArray], list[str]]:
    """Return the columns, and notes on the reading."""
    preprocessing, options = model._preprocessing, ReadOptions(**reading)
    table = open_for(preprocessing, data, options)
    kept = list(dict.fromkeys(map(table.find, keep or ())))
    inputs = read_inputs(preprocessing, model.net._topology.inputs, table, options, kept)
    answers = answer_columns(model, model.net.forward(inputs, backend), coverage)
    if clashes := [name for name in kept if name in answers]:
        raise SettingError(f"cannot keep the column {clashes[0]!r}: the answers have that name")
    return _kept_columns(table, kept, options) | answers, table.notes


def answer_columns(
    model: Model, outputs: HostArray, coverage: float | None
) -> dict[str, HostArray]:
    target = model._preprocessing.target
    answers = _predictions(target, outputs)
    if coverage is not None:
        for name, ends in zip(("lower", "upper"), model._interval(outputs, coverage), strict=True):
            answers |= _value_columns(name, target, ends)
    return answers


def _predictions(target: Target, outputs: HostArray) -> dict[str, HostArray]:
    if isinstance(target, Classes):
        labels = as_texts(target.labels)
        names = (f"probability_{label}" for label in target.labels)
        shares = zip(names, probabilities(outputs, exclusive=True).T, strict=True)
        return {"prediction": labels[decisions(target, outputs)], **dict(shares)}
    if isinstance(target, Flags):
        chosen, answers = decisions(target, outputs), {}
        yes = probabilities(outputs, exclusive=False)
        for at, name in enumerate(target.columns):
            answers[f"prediction_{name}"] = as_texts(target.labels[at])[chosen[:, at]]
            answers[f"probability_{name}"] = yes[:, at]
        return answers
    return _value_columns("prediction", target, target.decode(outputs))


def _value_columns(kind: str, target: Target, values: HostArray) -> dict[str, HostArray]:
    if values.shape[1] == 1:
        return {kind: values[:, 0]}
    suffixes = target.columns or range(1, values.shape[1] + 1)
    return {f"{kind}_{name}": column for name, column in zip(suffixes, values.T, strict=True)}


def _kept_columns(table: Table, kept: list[str], options: ReadOptions) -> dict[str, HostArray]:
    if not kept:
        return {}
    columns, spread = Columns(table, dict.fromkeys(kept, "text"), options), {}
    for name in kept:
        texts = columns.take_texts(name)
        spread[name] = texts.spread(as_texts(texts.levels.to_pylist()), "")
    return spread
