"""Turns a user's table into data sets, with preprocessing fitted on its training part."""

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets import Dataset, Splits
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.table import Table, counted, listing, numbered
from april_bp.datasets.splitting import PARTS, split_rows
from april_bp.datasets.tables import target_columns
from april_bp.datasets.tables.columns import Columns, Texts, Wish
from april_bp.datasets.tables.encoding import (
    TARGET_WORDS,
    Encoded,
    assemble,
    encode_ids,
    encode_unchanged,
    open_for,
    read_dataset,
)
from april_bp.datasets.tables.features import Category, Feature, Id, Number
from april_bp.datasets.tables.kinds import (
    Dates,
    is_identifier,
    shared_unit,
    typed,
    with_one_spelling,
)
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes, Flags, Target, Values
from april_bp.tasks.table.options import TableOptions

MIN_SHARED_LINE = 8  # so many neighbouring columns with one verdict share a line of the notes
ADVICE = "; mend it, or pass --missing with that text, or --categorical with the column"
_WISHES: dict[str | None, Wish] = {None: "any", "numeric": "number", "categorical": "text"}
_COMPATIBLE_ROLES = {("target", "numeric"), ("target", "categorical"), ("ignore", "group")}


def from_table(
    data: Any, options: TableOptions, seed: int, id_count: int
) -> tuple[Splits, Preprocessing, list[str]]:
    """Return the parts, the preprocessing, and notes on all that was decided for the user.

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
    classes, y = target_columns.find_target(
        columns, targets, options.task or task, is_exact=task == "classification"
    )
    parts = _split(columns, y, group, options, seed)
    target: Target = classes or target_columns.fit_values(targets, y[parts[0]])
    y = target.encode(y) if isinstance(target, Values) else y

    fitter = _Fitter(columns, parts[0], roles)
    features: list[Feature] | None
    if id_count:
        features = [Id(name, id_count) for name in inputs]
        encoded = [encode_ids(columns, name, id_count) for name in inputs]
        fitter.verdicts |= dict.fromkeys(inputs, "id")
    elif table.is_scaled and len(roles) == len(targets):
        features, encoded = None, [encode_unchanged(columns, name) for name in inputs]
    else:
        features, encoded = fitter.fit(inputs)
    preprocessing = Preprocessing(target, features, table.names, table.has_names, options.missing)
    made = [Dataset(assemble(encoded, rows), y[rows]) if len(rows) else None for rows in parts]
    width = sum(column.width for column in encoded)
    del encoded
    notes = [*table.notes, f"{table.source}: {counted(len(columns), 'row')}", *fitter.lines(target)]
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
    return Splits(train, validation, test), preprocessing, notes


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
    columns: Columns, y: HostArray, group: str | None, options: TableOptions, seed: int
) -> list[HostArray]:
    rows = target_columns.answered_rows(columns, y)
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


class _Fitter:
    """Fits a feature to each column in turn, and keeps a line on what it took the column for."""

    def __init__(self, columns: Columns, training_rows: HostArray, roles: dict[str, str]) -> None:
        self._columns, self._rows, self._roles = columns, training_rows, roles
        self.verdicts = {
            name: "left out: it names the groups" if role == "group" else "left out, as asked"
            for name, role in roles.items()
        }

    def fit(self, names: list[str]) -> tuple[list[Feature], list[Encoded]]:
        fitted = [pair for name in names if (pair := self._fit(name, is_alone=len(names) == 1))]
        if not fitted:
            reasons = "".join(f"; {name!r} is {self.verdicts[name]}" for name in names[:5])
            raise DataError(
                f"{self._columns.table.source} has no column to learn from beside the target"
                f"{reasons or '; if its cells are not parted as they should be, see --separator'}"
            )
        return [feature for feature, _ in fitted], [encoded for _, encoded in fitted]

    def lines(self, target: Target) -> list[str]:
        verdicts = self.verdicts | dict.fromkeys(target.columns, "target: regression (see --task)")
        if isinstance(target, Classes):
            about = f"target: classification into {len(target.labels)} classes"
            about += (
                f": {listing(target.labels)}" if len(target.columns) == 1 else ", one column each"
            )
            verdicts |= dict.fromkeys(target.columns, about)
        elif isinstance(target, Flags):
            for name, labels in zip(target.columns, target.labels, strict=True):
                verdicts[name] = f"target: yes-or-no: {listing(labels)}"
        lines = []
        for verdict, run in groupby(
            self._columns.table.names, lambda name: verdicts.get(name, "number")
        ):
            names = [name if name.isprintable() else repr(name) for name in run]
            if len(names) >= MIN_SHARED_LINE:
                names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
            lines += [(name, verdict) for name in names]
        width = min(40, max(len(name) for name, _ in lines))
        return [f"  {name:<{width}}  {verdict}" for name, verdict in lines]

    def _fit(self, name: str, is_alone: bool) -> tuple[Feature, Encoded] | None:
        columns, role = self._columns, self._roles.get(name)
        column, unit = self._read(name, role)
        values = column.seconds if isinstance(column, Dates) else column
        is_missing = values.codes < 0 if isinstance(values, Texts) else np.isnan(values)
        if is_missing[self._rows].all():
            self.verdicts[name] = "left out: it is empty in the training rows"
            return None
        may_drop = (
            role is None
            and not unit
            and not isinstance(column, Dates)
            and (isinstance(column, Texts) or not is_alone)
        )
        is_index = columns.table.has_names and name == numbered(0)  # as pandas and R write one
        if may_drop and is_identifier("index" if is_index else name, values, self._rows):
            flag = "--categorical" if isinstance(values, Texts) else "--numeric"
            self.verdicts[name] = f"left out: it looks like an identifier ({flag} keeps it)"
            return None
        missing = int(is_missing.sum())
        if isinstance(values, Texts):
            texts = values if role else with_one_spelling(columns, name, values)
            return self._fit_category(name, texts, missing)
        number = replace(Number.fit(name, values[self._rows]), unit=unit)
        if isinstance(column, Dates):
            number = replace(number, is_date=True, date_order=column.order)
        median = "" if number.is_date else f" {number.fill:g}"
        filled = f"; {missing:,} missing, filled with the median{median}" * bool(missing)
        kind = "date" if number.is_date else f"number, in {unit}" if unit else "number"
        self.verdicts[name] = kind + filled
        return number, Encoded(number.encode(values))

    def _read(self, name: str, role: str | None) -> tuple[HostArray | Dates | Texts, str]:
        """Return a column as what it is taken for, and its numbers' unit."""
        columns = self._columns
        if role == "categorical":
            return columns.take_texts(name).cleaned(columns.missing_texts), ""
        column = columns.take(name)
        unit = shared_unit(columns, column, is_numeric=role == "numeric")
        if role == "numeric" or unit:
            advice = "; mend it, or pass --missing with that text" if role else ADVICE
            return columns.numbers(name, column, advice, unit), unit
        return typed(columns, name, column, ADVICE), ""

    def _fit_category(self, name: str, texts: Texts, missing: int) -> tuple[Feature, Encoded]:
        category = Category.fit(name, texts, self._rows)
        hot, is_unknown = category.encode(texts)
        verdict = f"category: {listing(category.levels)}"
        if rare := len(np.unique(texts.codes[is_unknown])):
            fate = "pooled" if category.has_pool else "unseen in training"
            verdict += f"; {counted(rare, 'rare level')} {fate}"
        self.verdicts[name] = verdict + f"; {missing:,} missing" * bool(missing)
        return category, Encoded(hot, category.width)
