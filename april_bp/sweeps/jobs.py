"""Jobs: a sweep's points, completed, checked, and known by their settings and their data."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from april_bp.backends import registry
from april_bp.backends.base import Options
from april_bp.backends.plan import step_work
from april_bp.core.errors import AprilError, SettingError
from april_bp.datasets.arrays import checksum
from april_bp.nn.topology import Topology, parse_topology
from april_bp.runs import settings
from april_bp.runs.named_recipes import with_recipe
from april_bp.runs.run import Run
from april_bp.runs.setting_kinds import as_text
from april_bp.runs.settings import Values
from april_bp.sweeps.grids import PLACEMENT
from april_bp.tasks.base import Prepared
from april_bp.training.placement import checked_options
from april_bp.training.trainer import checked_plan


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    values: Values  # complete
    point: Values  # those that the grid gave
    cost: float  # a guess, in multiply-adds

    def backend(self) -> str:
        """Return the backend that this machine would use, or say why it cannot."""
        values = self.values
        with _naming(self.point):
            topology, options = parse_topology(values["topology"]), _options(values)
            work = (topology, values["bunch_size"], options)
            chosen = registry.resolve(values["backend"], *work)
            if chosen == "cupy" and options.precision in registry.backend_class(chosen).precisions:
                return chosen  # opening it would take a GPU from the workers
            return registry.open_backend(chosen, *work).name


def make_jobs(points: Sequence[Values], fixed: Values, prepared: Prepared) -> list[Job]:
    """Refuse any point that could not train. Points that come to the same trial give one job."""
    splits = prepared.splits
    data = {name: part and part._fingerprint() for name, part in vars(splits).items()}
    if prepared.members:
        data["first member"] = prepared.members[0].train._fingerprint()
    if prepared.start:
        data["start"] = {"weights": [checksum(net.get_weights()[-1][0]) for net in prepared.start]}
    jobs: dict[str, Job] = {}
    fitted: set[str] = set()
    applied: set[str] = set()
    unused: dict[str, str] = {}
    for point in points:
        with _naming(point):
            given, usual = with_recipe(fixed | point, prepared.defaults)
            if "topology" in fixed and "topology" not in point and point.keys() & _RESHAPING:
                usual["topology"] = given.pop("topology")
            # A grid over optimizers may name a setting that only some of them have.
            unused |= (skipped := settings.unused(given, usual))
            given = {name: value for name, value in given.items() if name not in skipped}
            applied |= given.keys()
            values = settings.complete(given, splits, usual, prepared.labels)
            topology = parse_topology(values["topology"])
            values["loss"] = _checked_loss(values, topology)
            if (fit := repr([values.get(name) for name in _FITTED])) not in fitted:
                Run(prepared, values | _ANYWHERE)  # which checks that the data suits the net
                fitted.add(fit)
        size = min(values["bunch_size"], len(splits.train))
        cost = values["epochs"] * len(splits.train) / size * step_work(topology, size)
        kept = {name: value for name, value in point.items() if name not in skipped}
        job = Job(_identity(values, data), values, kept, cost)
        jobs.setdefault(job.id, job)
    for name, reason in unused.items():
        if name not in applied:
            raise SettingError(f"{name} {reason}")
    return list(jobs.values())


def describe(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={as_text(value)}" for name, value in point.items())


_RESHAPING = {"hidden", "activation"}
_FITTED = ("topology", "class_weight", "metric", "image")  # all that decides if the data suits
_ANYWHERE = {"backend": "numpy", "precision": "float32", "device": "auto", "bunch_size": 1}


@contextmanager
def _naming(point: Values) -> Iterator[None]:
    try:
        yield
    except AprilError as error:
        raise type(error)(f"with {describe(point)}: {error}" if point else error) from None


def _identity(values: Values, data: Mapping[str, Any]) -> str:
    """Hash all that decides a result. This function is part of the folder's format."""
    stored = settings.stored(values)
    deciding = {name: value for name, value in stored.items() if name not in PLACEMENT}
    text = json.dumps({"settings": deciding, "data": data}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _options(values: Values) -> Options:
    names = ("precision", "threads", "fused", "device", "wait_for_gpu")
    return checked_options(**{name: values[name] for name in names})


def _checked_loss(values: Values, topology: Topology) -> str:
    """Check what a Trainer would, without a net or a backend, and return the loss it would use."""
    optimizer = settings.trainer_arguments(values)["optimizer"]
    names = ("loss", "quantile", "bunch_size", "dropout", "input_noise", "label_smoothing")
    return checked_plan(topology, optimizer, **{name: values[name] for name in names}).loss
