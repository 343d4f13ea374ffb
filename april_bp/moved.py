"""Opens the pickles of earlier releases, whose classes have since moved or changed.

A pickle names each class by its module. Modules that are gone are made on demand from `MOVED`,
and a class whose attributes have changed gets a stand-in that converts them.
"""

import sys
from dataclasses import fields
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from april_bp.backends.base import Options
from april_bp.backends.plan import Plan
from april_bp.nn.network import MLP
from april_bp.nn.topology import parse_topology
from april_bp.training.state import TrainState
from april_bp.training.trainer import Trainer

# A released module, and where to look for its classes today.
MOVED = {
    "advice": "core.errors",
    "backends.errors": "core.errors",
    "backends.plan": "backends.plan",
    "datasets.dataset": "datasets",
    "datasets.features": "datasets.tables.features",
    "datasets.preprocessing": "datasets.tables.preprocessing",
    "datasets.targets": "datasets.tables.targets",
    "engine": "training.placement",
    "history": "training.history",
    "learner": "training.state",
    "metrics": "training.metrics",
    "model": "models.model",
    "network": "nn.network",
    "optimizers": "training.optimizers",
    "parameters": "nn.parameters",
    "planning": "training.placement",
    "report": "models.report",
    "schedules": "training.schedules",
    "trainer": "training.trainer",
}


class _Layers:
    """The widths and activations of a dense net."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        pairs = zip(old["widths"], ("inputs", *old["activations"]), strict=True)
        self.topology = parse_topology(" ".join(f"{width} {name}" for width, name in pairs))


class _Net:
    def __setstate__(self: Any, old: dict[str, Any]) -> None:
        self.__class__ = MLP
        self._topology, self._parameters = old["_layers"].topology, old["_parameters"]


class _Learner:
    """Held all of a trainer, and of an estimator's training."""

    def __setstate__(self: Any, old: dict[str, Any]) -> None:
        kept = {each.name: old[each.name] for each in fields(TrainState) if each.name in old}
        plan = dict(vars(old["plan"]))
        kept["plan"] = Plan(plan.pop("layers").topology, **plan)
        state = TrainState(**kept)
        state.options = Options(**vars(old["options"]))
        state.optimizer_state, state.schedule_state = old["state"], old["pace"]
        state.earlier_placement = old["_earlier_placement"]
        self.__class__, self._state = Trainer, state


class _Trainer:
    def __setstate__(self: Any, old: dict[str, Any]) -> None:
        self.__class__, self._state = Trainer, old["_learner"]._state


STAND_INS = {"Layers": _Layers, "MLP": _Net, "Learner": _Learner, "Trainer": _Trainer}
RENAMED = {"Pace": "ScheduleState"}


def _find(module: str, name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    today = vars(import_module(f"april_bp.{MOVED[module]}"))
    if found := STAND_INS.get(name) or today.get(RENAMED.get(name, name)):
        return found
    raise AttributeError(f"module 'april_bp.{module}' has no attribute {name!r}")


class _Importer:
    """Python asks this last, about modules that nothing else has found."""

    def find_spec(self: Any, name: str, *context: object) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, self) if package == "april_bp" and module in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find, module.__name__.partition(".")[2])


def install() -> None:
    sys.meta_path.append(importer := _Importer())
    for module in ("backends.plan", "datasets.dataset", "schedules"):  # these have lost a class
        importer.exec_module(import_module(f"april_bp.{module}"))
