"""`start_from`: trains a model further, on new rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from april_bp.core.errors import SettingError
from april_bp.datasets.readers.table import name_key
from april_bp.models.model import Model
from april_bp.nn.bagging import unmerge
from april_bp.nn.topology import parse_topology
from april_bp.tasks import load
from april_bp.tasks.base import Prepared
from april_bp.tasks.table.fitting import from_new_rows
from april_bp.tasks.table.options import TableOptions
from april_bp.tasks.table.recipe import recipe

GENTLER = 0.3  # of the usual learning rate, so that less of the earlier rows is forgotten


def continued(
    data: Any, options: TableOptions, settings: Mapping[str, Any], recipe_version: int
) -> Prepared:
    """Each of a bag's members goes on by itself. The given model stays as it is."""
    model = options.start_from
    model = model if isinstance(model, Model) else load(model)
    if model._task != Model._task:
        raise SettingError(f"start_from takes a table's model, not one of the task {model._task}")
    member, count = model._bag or (model.net.topology, 1)
    kept = [name for name in ("numeric", "categorical", "missing") if getattr(options, name)]
    kept += [name for name in ("hidden", "activation") if name in settings]
    quantile = getattr(model._preprocessing.target, "quantile", None)
    own = {"topology": member, "quantile": quantile}
    kept += [name for name in own if settings.get(name, own[name]) != own[name]]
    if "loss" in settings and (settings["loss"] == "quantile") != bool(quantile):
        kept.append("loss")
    if options.task not in (None, "regression" if model.classes is None else "classification"):
        kept.append("task")
    if {*map(name_key, options.ignore)} & {*map(name_key, model.columns or ())}:
        kept.append("ignore")
    for name in kept:
        raise SettingError(
            f"start_from keeps the model's net, columns and target, so leave out {name}"
        )
    prepared = from_new_rows(data, options, {"folds": count, **settings}, model)
    defaults = recipe(prepared.splits.train, model._preprocessing, recipe_version)
    defaults |= own | {"learning_rate": GENTLER * defaults["learning_rate"]}
    members = cycle(unmerge(model.net, parse_topology(member), count))
    start = list(islice(members, len(prepared.members) or 1))
    if len(start) < count:
        prepared.notes.append(f"training goes on with {len(start)} of the model's {count} nets")
    return replace(prepared, defaults=defaults, start=start, recipe_version=recipe_version)
