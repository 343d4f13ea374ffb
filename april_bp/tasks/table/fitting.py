"""Turns a user's table into data sets, with preprocessing fitted on its training part."""

from dataclasses import replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets import Dataset, Splits
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.table import Table, counted
from april_bp.datasets.splitting import PARTS, split_rows
from april_bp.datasets.tables import evidence, target_columns
from april_bp.datasets.tables.columns import Columns, Wish
from april_bp.datasets.tables.encoding import (
    TARGET_WORDS,
    assemble,
    encode_ids,
    encode_unchanged,
    open_for,
    read_dataset,
)
from april_bp.datasets.tables.features import Feature, Id
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Target, Values
from april_bp.tasks.base import Prepared
from april_bp.tasks.table import notices
from april_bp.tasks.table.inputs import Fitter, spelled_number
from april_bp.tasks.table.losses import ValueLoss
from april_bp.tasks.table.options import TableOptions

_WISHES: dict[str | None, Wish] = {None: "any", "numeric": "number", "categorical": "text"}
_COMPATIBLE_ROLES = {("target", "numeric"), ("target", "categorical"), ("ignore", "group")}


def from_table(
    data: Any, options: TableOptions, seed: int, id_count: int, recipe_version: int, loss: ValueLoss
) -> Prepared:
    """Read and split a table, and note all that was decided for the user.

    With an `id_count` the net reads ids, so every input column is taken for those.
    """
    named = [*options.target, *options.numeric, *options.categorical, *options.ignore]
    table = open_table(data, options, named + ([options.group] if options.group else []))
    roles = _roles(table, options)
    targets = [name for name in roles if roles[name] == "target"]
    group = table.find(options.group) if options.group else None
    inputs = [name for name in table.names if roles.get(name) in (None, "numeric", "categorical")]
    wishes: dict[str, Wish] = {name: _WISHES[roles.get(name)] for name in inputs}
    wishes |= target_columns.wishes(targets) | ({group: "text"} if group else {})
    columns = Columns(table, wishes, options, options.missing)

    task = _task_by_kind(table, targets, options)
    written = [columns.peek(name) for name in targets]
    classes, y = target_columns.find_target(
        columns, targets, options.task or task, task == "classification", recipe_version
    )
    answered = target_columns.answered_rows(columns, y, written)
    del written
    parts = _split(columns, y, answered, group, options, seed)
    codes = {} if classes else _codes_among(targets, y)
    target: Target = classes or loss.fit(targets, y, parts[0])
    y = target.encode(y) if isinstance(target, Values) else y

    fitter = Fitter(columns, parts[0], y, roles, recipe_version)
    features: list[Feature] | None
    if id_count:
        features = [Id(name, id_count) for name in inputs]
        encoded = [encode_ids(columns, name, id_count) for name in inputs]
        fitter.verdicts |= dict.fromkeys(inputs, "id")
    elif table.is_scaled and len(roles) == len(targets):
        features, encoded = None, [encode_unchanged(columns, name) for name in inputs]
    else:
        features, encoded = fitter.fit(inputs)
    seen = fitter.profiles or None, fitter.spellings or None
    preprocessing = Preprocessing(
        target, features, table.names, table.has_names, options.missing, *seen
    )
    made = [Dataset(assemble(encoded, rows), y[rows]) if len(rows) else None for rows in parts]
    width = preprocessing.width or len(encoded)
    del encoded
    notes = [*table.notes, f"{table.source}: {counted(len(columns), 'row')}"]
    notes += fitter.lines(target, is_guessed=not (options.task or task))
    warnings = notices.about_codes(fitter.codes | codes)
    if options.split != "ordered" and not group and len(parts[0]) < len(answered):
        warnings += notices.about_time_order(fitter.timelines, y[answered])
    for part, other in enumerate((options.validation, options.test), start=1):
        if other is not None:
            made[part] = _read_other(other, preprocessing, width, options, notes)
    notes.append(
        ", ".join(
            f"{name}: {counted(len(part or ()), 'row')}"
            for name, part in zip(PARTS, made, strict=True)
        )
    )
    train, validation, test = made
    assert train is not None
    warnings = [f"{table.source}: {warning}" for warning in warnings]
    splits = Splits(train, validation, test)
    return Prepared(splits, {}, preprocessing, notes, warnings, recipe_version)


def _codes_among(targets: list[str], y: HostArray) -> dict[str, list[str]]:
    found = zip(targets, map(evidence.missing_codes, y.T), strict=True)
    return {name: [spelled_number(code) for code in codes] for name, codes in found}


def _roles(table: Table, options: TableOptions) -> dict[str, str]:
    """Map the columns that have a role to it: the option that names them."""
    given = {
        role: getattr(options, role) for role in ("target", "numeric", "categorical", "ignore")
    }
    given["target"] = given["target"] or table.targets or [_usual_target(table)]
    given["ignore"] += tuple(
        name for name in table.targets if options.target and name not in options.target
    )
    given["group"] = [options.group] if options.group else []
    roles: dict[str, str] = {}
    for role, names in given.items():
        for name in map(table.find, names):
            pair = roles.setdefault(name, role), role
            if pair[0] != role and pair not in _COMPATIBLE_ROLES:
                raise SettingError(f"the column {name!r} is given as both {pair[0]} and {role}")
    return roles


def _task_by_kind(table: Table, targets: list[str], options: TableOptions) -> str | None:
    """To call the target categorical or numeric is to name the task."""
    for task, names in (("classification", options.categorical), ("regression", options.numeric)):
        if set(targets) & set(map(table.find, names)):
            return task
    return None


def _usual_target(table: Table) -> str:
    if table.is_scaled:
        raise DataError(f"{table.source} holds images alone; name their labels' file with --labels")
    found = [name for word in TARGET_WORDS[:-1] if (name := table.match(word))]
    name = found[0] if found else table.names[-1]
    table.note(f"took {name!r} for the target; name another column with --target")
    return name


def _split(
    columns: Columns,
    y: HostArray,
    rows: HostArray,
    group: str | None,
    options: TableOptions,
    seed: int,
) -> list[HostArray]:
    groups = columns.take_texts(group).cleaned(()).codes[rows] if group else None
    shares = (
        options.validation_share if options.validation is None else 0,
        options.test_share if options.test is None else 0,
    )
    parts = [
        rows[part]
        for part in split_rows(y[rows], groups, options.split or "stratified", shares, seed)
    ]
    for name, share, part in zip(PARTS[1:], shares, parts[1:], strict=True):
        if share is None and not len(part):
            columns.table.note(f"too few {'groups' if group else 'rows'} to hold out a {name} part")
    if y.ndim == 1 and (absent := len(np.unique(y[rows])) - len(np.unique(y[parts[0]]))):
        columns.table.note(f"the split leaves {absent} of the classes without a row to train on")
    return parts


def _read_other(
    data: Any, preprocessing: Preprocessing, width: int, options: TableOptions, notes: list[str]
) -> Dataset:
    table = open_for(preprocessing, data, replace(options, labels=None))
    dataset = read_dataset(preprocessing, width, table, options)
    notes += table.notes
    return dataset
