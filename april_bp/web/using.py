"""Answers with a run's model, as `april-bp predict` and `export` do. It runs in a helper."""

import math
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from april_bp import load
from april_bp.backends import registry
from april_bp.core.errors import SettingError
from april_bp.datasets import builtin
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.tables.features import Category, Feature, Number
from april_bp.datasets.tables.targets import Values
from april_bp.models.intervals import COVERAGE
from april_bp.models.model import Model
from april_bp.runs.folder import MODEL
from april_bp.tasks import TASKS
from april_bp.tasks.table.predictions import prediction_columns
from april_bp.web import forms
from april_bp.web.forms import Arguments
from april_bp.web.helpers import overheard
from april_bp.web.orders import Order, blaming
from april_bp.web.records import read_csv
from april_bp.web.views import VIEWS
from april_bp.web.workspace import Workspace

ANSWERS, ONNX = "answers", "model.onnx"  # in the run's folder
SHOWN_ROWS, NEXT_WORDS = 200, 10


def describe(workspace: Workspace, run: str) -> dict[str, Any]:
    """Say what a form for this model asks."""
    model = _model(workspace, run)
    features, target = model._preprocessing.features, model._preprocessing.target
    return {
        "task": model._task,
        "columns": features and [_question(feature) for feature in features],
        "inputs": model.net._topology.inputs,
        "targets": list(target.columns),
        "options": TASKS[model._task].keywords(training=False),
        "reading": ReadOptions.names(),
    }


def _question(feature: Feature) -> dict[str, Any]:
    if isinstance(feature, Category):
        return {"name": feature.name, "levels": list(feature.levels)}
    if not isinstance(feature, Number):
        return {"name": feature.name, "hint": "an id"}
    hint = "2024-01-31" if feature.is_date else "1:23:45" if feature.clock else f"{feature.fill:g}"
    return {"name": feature.name, "hint": f"such as {hint} {feature.unit}".strip()}


def example(workspace: Workspace, data: str, number: int) -> dict[str, Any]:
    """Return a row that training on a built-in set did not see."""
    splits = builtin.load(data)
    rows = splits.test or splits.validation or splits.train
    at = int(np.random.default_rng(number).integers(len(rows)))
    return {"inputs": [float(f"{value:.3g}") for value in rows.x[at]], "label": str(rows.y[at])}


def answer_record(workspace: Workspace, run: str, record: Arguments | str) -> dict[str, Any]:
    """`record` holds texts by column; for a net without columns, it is its inputs as one text."""
    model = _model(workspace, run)
    if model._task != Model._task:
        raise SettingError(f"a {model._task} model does not answer for a single record")
    with overheard() as said, blaming("record"):
        names = model.columns or []
        data = (
            _numbers(record) if isinstance(record, str) else [{n: record.get(n, "") for n in names}]
        )
        coverage = COVERAGE if _has_intervals(model) else None
        columns, notes = prediction_columns(
            model, data, keep=None, backend=_cpu(), coverage=coverage
        )
    answers = [[name, _plain(column[0])] for name, column in columns.items()]
    notes = [note.removeprefix("the data: ") for note in (*notes, *said["warnings"])]
    return {"answers": answers, "coverage": coverage, "notes": notes}


def _numbers(text: str) -> Any:
    try:
        return np.array([text.replace(",", " ").split()], float)
    except ValueError as error:
        raise SettingError(f"the inputs must be numbers: {error}") from None


def _plain(value: Any) -> object:
    if isinstance(value, str):
        return value
    return float(value) if math.isfinite(value) else str(value)


def answer_sentence(workspace: Workspace, run: str, text: str) -> dict[str, Any]:
    model, lines = _model(workspace, run), [" ".join(text.split())]
    if model._task != "language":
        raise SettingError(f"a {model._task} model does not score sentences")
    with blaming("sentence"):
        shares, words = model.predict_proba(lines, backend=_cpu())[0], np.asarray(model.classes)
        score, tokens = model.predict(lines, backend=_cpu())[0], len(model.transform(lines))
    known = set(words)
    return {
        "log10_probability": _plain(score),
        "tokens": tokens,
        "unknown": [word for word in dict.fromkeys(lines[0].split()) if word not in known],
        "next": [[words[at], float(shares[at])] for at in np.argsort(-shares)[:NEXT_WORDS]],
    }


def answer_file(workspace: Workspace, run: str, arguments: Arguments) -> dict[str, Any]:
    """Run `predict`, and return its first answers with the task's own view of them."""
    model = _model(workspace, run)
    stem, _, suffixes = Path(str(arguments.get("file", ""))).name.partition(".")
    suffix = "" if model._task == "clean" else ".nbest" if "nbest" in suffixes else ".csv"
    output = workspace.unused(f"{run}/{ANSWERS}", (stem or "answers") + suffix)
    shown = arguments | {"model": f"{run}/{MODEL}", "output": output}
    order = Order("predict", shown | {"backend": _cpu()})
    order.check_paths(workspace)
    with overheard() as said, order.blaming_fields("file"):
        flags = order.flags()
        workspace.path(output).parent.mkdir(exist_ok=True)
        forms.COMMANDS["predict"](**flags)
        reading = {name: flags[name] for name in ReadOptions.names() if flags[name] is not None}
        view = VIEWS[model._task](model, flags, reading) if model._task in VIEWS else None
    table = read_csv(workspace.path(output), SHOWN_ROWS + 1) if suffix == ".csv" else None
    return {
        "output": output,
        "command_line": forms.command_line("predict", shown),
        "table": table and {**table, "rows": table["rows"][:SHOWN_ROWS]},
        "has_more": bool(table and table["rows"][SHOWN_ROWS:]),
        "view": view,
        **said,
    }


def export(workspace: Workspace, run: str) -> bytes:
    with TemporaryDirectory() as folder:
        _model(workspace, run).export(path := Path(folder, ONNX))
        return path.read_bytes()


def _has_intervals(model: Model) -> bool:
    has_spreads = bool(model._spreads) and model._spreads[0].most_coverage >= COVERAGE
    return has_spreads and isinstance(model._preprocessing.target, Values)


def _cpu() -> str:
    """A helper lives long, and would keep a GPU from the runs."""
    return registry.fastest_cpu_backend()


def _model(workspace: Workspace, run: str) -> Model:
    path = workspace.path(f"{run}/{MODEL}")
    return _loaded(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=1)
def _loaded(path: Path, written: int) -> Model:
    return load(path)
