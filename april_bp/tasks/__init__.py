"""The jobs that users bring. Each has a folder here, and a row in `TASKS`."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import FormatError, SettingError
from april_bp.core.files import PathLike, as_path
from april_bp.core.storage import NEWEST_VERSION, load_tensors, naming_damage
from april_bp.datasets import Splits, builtin
from april_bp.datasets.recipes import NEWEST_RECIPE
from april_bp.datasets.source import Source
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes
from april_bp.models.april_net import is_april_net, read_april_net
from april_bp.models.model import Model, net_from_tensors
from april_bp.nn.topology import parse_topology
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.clean import CleanTask
from april_bp.tasks.forecast import ForecastTask
from april_bp.tasks.language import LanguageTask
from april_bp.tasks.sequence import SequenceTask
from april_bp.tasks.table import TableTask

# By the name that a model's file holds.
TASKS: dict[str, Task] = {
    "table": TableTask(),
    "clean": CleanTask(),
    "forecast": ForecastTask(),
    "language": LanguageTask(),
    "sequence": SequenceTask(),
}
OPTIONS = {option.name: option for task in TASKS.values() for option in fields(task.options)}


def prepare(
    data: Any,
    options: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    root: PathLike | None = None,
    recipe_version: int = NEWEST_RECIPE,
) -> Prepared:
    """The one way in for data to train on: a built-in set, its parts, or what a task reads."""
    prepared = _read(data, options or {}, settings or {}, root, recipe_version)
    folds = (settings or {}).get("folds", 1)
    if folds > 1 and not prepared.members:  # the nets then differ in their seeds alone
        prepared = replace(prepared, members=[prepared.splits] * folds)
    return replace(prepared, defaults={**prepared.defaults, "folds": len(prepared.members) or 1})


def task_for(data: Any, name: object = None) -> str:
    """Return the key of the task that was named, or else of the one that the data is for."""
    if name is None:
        return next((key for key, task in TASKS.items() if task.recognizes(data)), "table")
    keys = {name: key for key, task in TASKS.items() for name in task.names}
    return keys[checks.choice("task", name, keys)]


def taken_by(task: Task, flags: Mapping[str, Any], *, training: bool) -> dict[str, Any]:
    """Return the flags that were given. Refuse another task's, and name that task."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        owners = [each for each in TASKS.values() if name in each.keywords(training=training)]
        if owners and task not in owners:
            *titles, own = (each.options_title.lower() for each in (*owners, task))
            raise SettingError(f"{name} is for {' or '.join(titles)}, and not for {own}")
        checks.choice("option", name, task.keywords(training=training))
    return given


def _read(
    data: Any,
    options: Mapping[str, Any],
    settings: Mapping[str, Any],
    root: PathLike | None,
    recipe_version: int,
) -> Prepared:
    task = TASKS[task_for(data, options.get("task"))]
    if len(task.names) == 1:  # only a task with several names needs to know which was used
        options = {**options, "task": None}
    checked = task.options(**(given := taken_by(task, options, training=True)))
    if not (builtin.is_builtin(data) or isinstance(data, Splits | Source)):
        return task.prepare(data, checked, settings, recipe_version)
    for name in given:
        if getattr(checked, name) != ():
            raise SettingError(
                f"{name} is for files and frames; this data is already prepared. Data sets of "
                "your own go in as ab.datasets.Splits(train, validation, test)"
            )
    if not isinstance(data, str):
        return Prepared(data if isinstance(data, Splits) else Splits(data))
    defaults = builtin.defaults(data)
    classes = Classes.numbered(max(2, parse_topology(defaults["topology"]).outputs))
    return Prepared(builtin.load(data, root), defaults, Preprocessing(classes))


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` wrote, or an APRIL .net file. Neither can run code."""
    source = as_path(path)
    if os.path.isfile(inside := source / "model.safetensors"):
        raise FormatError(f"{source} is a run's folder; its model is {inside}")
    if is_april_net(source):
        return Model(read_april_net(source))
    tensors, stored = load_tensors(source, "model", NEWEST_VERSION)
    with naming_damage(source):
        task = TASKS[checks.choice("task", stored.get("task", Model._task), TASKS)]
        model = task.restore(net_from_tensors(stored["topology"], tensors), stored | tensors)
        model._recall(stored | tensors)
    return model
