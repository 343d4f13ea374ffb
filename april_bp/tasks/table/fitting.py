"""Turns a user's table into data sets, with preprocessing fitted on its training part."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets import Dataset
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.table import Table, counted, listing, name_key
from april_bp.datasets.recipes import FIRST_RECIPE
from april_bp.datasets.tables import evidence, target_columns
from april_bp.datasets.tables.bins import knots_of
from april_bp.datasets.tables.columns import Columns, Wish
from april_bp.datasets.tables.encoding import (
    TARGET_WORDS,
    Encoded,
    Examples,
    encode_ids,
    encode_nonzeros,
    encode_unchanged,
    open_for,
    read_dataset,
    read_examples,
    read_weights,
)
from april_bp.datasets.tables.features import Feature, Id, Number
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.profiles import Profile
from april_bp.datasets.tables.targets import Target, Values
from april_bp.models.model import Model, check_ends
from april_bp.nn.topology import Topology, parse_topology
from april_bp.tasks.base import Prepared
from april_bp.tasks.table import notices
from april_bp.tasks.table.dealing import Deal
from april_bp.tasks.table.inputs import Fitter, spelled_number
from april_bp.tasks.table.losses import ValueLoss
from april_bp.tasks.table.options import TableOptions
from april_bp.tasks.table.recipe import bins_for, default_folds, gains_from_zeros, recipe

_WISHES: dict[str | None, Wish] = {None: "any", "numeric": "number", "categorical": "text"}
_COMPATIBLE_ROLES = {
    ("target", "numeric"),
    ("target", "categorical"),
    ("ignore", "group"),
    ("ignore", "weight"),
}


def from_table(
    data: Any,
    options: TableOptions,
    settings: Mapping[str, Any],
    recipe_version: int,
) -> Prepared:
    """Read and split a table, and note all that was decided for the user.

    If the given net reads ids alone, every input column is taken for those.
    """
    options = (loss := ValueLoss.of(settings)).with_task(options)
    topology = parse_topology(settings["topology"]) if "topology" in settings else None
    named = [*options.target, *options.numeric, *options.categorical, *options.ignore]
    named += filter(None, (options.group, options.weight))
    may_stay = recipe_version > FIRST_RECIPE and not settings.get("image")
    table = open_table(
        data, options, named, lambda table: may_stay and _stays_sparse(table, named, topology)
    )
    roles = _roles(table, options)
    targets = [name for name in roles if roles[name] == "target"]
    group, weight = (table.find(name) if name else "" for name in (options.group, options.weight))
    inputs = [name for name in table.names if roles.get(name) in (None, "numeric", "categorical")]
    wishes: dict[str, Wish] = {name: _WISHES[roles.get(name)] for name in inputs}
    wishes |= target_columns.wishes(targets) | ({group: "text"} if group else {})
    wishes |= {weight: "number"} if weight else {}
    columns = Columns(table, wishes, options, options.missing)

    task = _task_by_kind(table, targets, options)
    written = [columns.peek(name) for name in targets]
    classes, y = target_columns.find_target(
        columns, targets, options.task or task, task == "classification", recipe_version
    )
    answered = target_columns.answered_rows(columns, y, written)
    del written
    weights = read_weights(columns, weight, answered) if weight else None
    deal = _deal(columns, y, answered, weights, options, settings)
    codes = {} if classes else _codes_among(targets, y)
    target: Target = classes or loss.fit(targets, y, deal.training_rows)
    y = target.encode(y) if isinstance(target, Values) else y

    fitter = Fitter(columns, deal.training_rows, y, roles, recipe_version)
    features: list[Feature] | None
    if table.nonzeros is not None:
        width = topology.inputs if topology else table.nonzeros.shape[1]
        features, encoded = None, [encode_nonzeros(columns, width)]
        table.note(f"its {width:,} inputs stay sparse, and the net takes them as they are")
    elif topology and (id_count := topology.id_count) and not topology.leading_ids:
        features = [Id(name, id_count) for name in inputs]
        encoded = [encode_ids(columns, name, id_count) for name in inputs]
        fitter.verdicts |= dict.fromkeys(inputs, "id")
    elif table.is_scaled and len(roles) == len(targets):
        features, encoded = None, [encode_unchanged(columns, name) for name in inputs]
    elif settings.get("image"):
        features, encoded = fitter.fit_pixels(inputs)
    else:
        # Noise on the inputs would turn ids into other ids.
        may_embed = bool(topology.leading_ids if topology else not settings.get("input_noise"))
        features, encoded = fitter.fit(inputs, may_embed and recipe_version > FIRST_RECIPE)
        if recipe_version > FIRST_RECIPE:
            binned = _with_bins(features, encoded, deal.training_rows)
            # A resumed run's net has the bins' inputs. One that a user wrote has not.
            if not topology or topology.inputs == sum(feature.width for feature in binned):
                features = binned
    seen = fitter.profiles or None, fitter.spellings or None
    preprocessing = Preprocessing(
        target, features, table.names, table.has_names, options.missing, *seen, weight
    )
    if topology:
        check_ends(topology, preprocessing)
    lines = fitter.lines(target, is_guessed=not (options.task or task))
    warnings = notices.about_codes(fitter.codes | codes)
    if deal.is_at_random:
        warnings += notices.about_time_order(fitter.timelines, y[answered])
    elif options.split == "ordered":
        warnings += notices.about_reversed_time(fitter.timelines)
    examples = Examples(features, encoded, y, weights, answered)
    prepared = _dealt(columns, examples, deal, preprocessing, options, lines)
    warnings = [f"{table.source}: {warning}" for warning in warnings]
    defaults = loss.suited(recipe(prepared.splits.train, preprocessing, recipe_version))
    prepared = replace(prepared, verdicts=fitter.verdicts)
    return replace(prepared, defaults=defaults, warnings=warnings, recipe_version=recipe_version)


def from_new_rows(
    data: Any, options: TableOptions, settings: Mapping[str, Any], model: Model
) -> Prepared:
    """Read a table as the model's first one was read."""
    preprocessing, targets = model._preprocessing, model._preprocessing.target.columns
    table = open_for(preprocessing, data, options)
    if options.target and {*map(name_key, options.target)} != {*map(name_key, targets)}:
        raise SettingError(f"the model predicts {listing(targets)}, so leave out target")
    if options.weight:
        preprocessing = replace(preprocessing, weight=table.find(options.weight))
    group = table.find(options.group) if options.group else None
    width = model.net._topology.inputs
    profiles: dict[str, Profile] = {}
    examples, columns = read_examples(preprocessing, width, table, options, group, profiles)
    preprocessing = replace(preprocessing, profiles=profiles or None)
    deal = _deal(columns, examples.y, examples.answered, examples.weights, options, settings)
    prepared = _dealt(columns, examples, deal, preprocessing, options, [])
    notes = [note for note in prepared.notes if note not in table.surprises]
    return replace(prepared, notes=notes, warnings=table.surprises)


def _stays_sparse(table: Table, named: list[str], topology: Topology | None) -> bool:
    """An input can be named only as a column, and a given net must have room for every one."""
    suits = not topology or (topology.inputs >= table.nonzeros.shape[1] and not topology.id_count)
    return suits and all(map(table.match, named)) and gains_from_zeros(table.nonzeros)


def _with_bins(features: list[Feature], encoded: list[Encoded], rows: HostArray) -> list[Feature]:
    bins = bins_for(len(rows), sum(isinstance(feature, Number) for feature in features))
    return [
        replace(feature, knots=knots_of(column.values[rows], bins))
        if bins and isinstance(feature, Number)
        else feature
        for feature, column in zip(features, encoded, strict=True)
    ]


def _deal(
    columns: Columns,
    y: HostArray,
    rows: HostArray,
    weights: HostArray | None,
    options: TableOptions,
    settings: Mapping[str, Any],
) -> Deal:
    table, groups = columns.table, None
    if weights is not None and (idle := int((weights[rows] == 0).sum())):
        table.note(f"skipped {counted(idle, 'row')} of weight 0")  # a fold might hold no others
        rows = rows[weights[rows] > 0]
    if options.group:
        groups = columns.take_texts(table.find(options.group)).cleaned(()).codes[rows]
    folds = default_folds(y[rows], groups, len(table.names)) if table.nonzeros is None else 1
    deal = Deal(y, rows, groups, options, settings, folds)
    for note in deal.notes:
        table.note(note)
    return deal


def _dealt(
    columns: Columns,
    examples: Examples,
    deal: Deal,
    preprocessing: Preprocessing,
    options: TableOptions,
    about_columns: list[str],
) -> Prepared:
    table, width = (
        columns.table,
        preprocessing.width or sum(each.width for each in examples.encoded),
    )
    notes = [*table.notes, f"{table.source}: {counted(len(columns), 'row')}", *about_columns]
    given = [
        None if other is None else _read_other(other, preprocessing, width, options, notes)
        for other in (options.validation, options.test)
    ]
    splits, members, line = deal.sources(
        examples.dataset(deal.training_rows), examples.dataset, given
    )
    return Prepared(splits, {}, preprocessing, [*notes, line], members=members)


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
    given |= {role: [name] for role in ("group", "weight") if (name := getattr(options, role))}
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


def _read_other(
    data: Any, preprocessing: Preprocessing, width: int, options: TableOptions, notes: list[str]
) -> Dataset:
    table = open_for(preprocessing, data, replace(options, labels=None))
    dataset = read_dataset(preprocessing, width, table, options)
    notes += table.notes
    return dataset
