"""Checkpoints: all that a run needs to go on, in one file that is whole or absent."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.sharing import MAX_THREADS
from april_bp.core import checks
from april_bp.core.errors import DataError, FormatError, SettingError, StorageError
from april_bp.core.files import PathLike, as_path, locked, remove_leftovers
from april_bp.core.storage import NEWEST_VERSION, load_tensors, naming_damage, save_tensors
from april_bp.datasets.recipes import FIRST_RECIPE, recipe_entry, recipe_of
from april_bp.datasets.source import Source
from april_bp.training.history import EpochRecord, record_fields, record_rows
from april_bp.training.loop import Loop
from april_bp.training.placement import Placement
from april_bp.training.schedules import ScheduleState
from april_bp.training.state import CHECKED_DATA, Cursor, FitState, TrainState

KIND = "checkpoint"

SHORTEST_INTERVAL = 5.0  # seconds
WAIT_FOR_EACH_SECOND_SPENT = 100  # so saving costs 1% of a run
FIRST_GUESS_BYTES_PER_SECOND = 3e8

# Every checkpoint holds these settings and fields. Any other came later: a setting is left out
# while it has its default, and whatever a file lacks reads as its default.
FIRST_NAMES = frozenset(
    """topology optimizer learning_rate momentum weight_decay bunch_scale l2 nesterov beta1 beta2
    epsilon schedule warmup epochs every factor power floor patience loss bunch_size dropout
    input_noise label_smoothing class_weight seed precision metric shuffle epoch steps position
    loss_sum first_fit_epochs reduction watched best_score epochs_waited backend path fused threads
    best_epoch epoch_seconds train_loss validation_loss validation_error validation_roc_auc
    seconds""".split()  # noqa: SIM905
)

Record = TypeVar("Record", Cursor, ScheduleState, Placement, EpochRecord, FitState)


@dataclass
class Checkpointing:
    """Where and when a run is saved."""

    path: PathLike
    interval: float | None = None  # seconds
    resume: bool = False
    saves_at_end: bool = True
    recipe_version: int = FIRST_RECIPE  # of the rules that the run's data was prepared by
    folds: int = 1  # the nets of the bag that this one belongs to

    def __post_init__(self) -> None:
        checks.flag("final_checkpoint", self.saves_at_end)
        checks.flag("resume", self.resume)
        if self.interval is not None:
            checks.real_number("checkpoint_interval", self.interval)


def stored_fields(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Return those fields of a dataclass that a checkpoint holds."""
    return {
        prefix + each.name: getattr(settings, each.name)
        for each in fields(settings)
        if each.compare and each.name not in ("net", "rule")  # which other settings imply
        if each.name in FIRST_NAMES or getattr(settings, each.name) != each.default
    }


def run_settings(state: TrainState) -> dict[str, Any]:
    """Return each of a trainer's settings that changes the result by more than rounding."""
    return {
        "topology": state.net.topology,
        "optimizer": type(state.optimizer).__name__,
        **stored_fields(state.optimizer),
        "schedule": type(state.schedule).__name__,
        **stored_fields(state.schedule, "schedule "),
        **stored_fields(state.plan),
        **(stored_fields(state.distortion) if state.distortion else {}),
        "class_weight": state.class_weight,
        "seed": state.seed,
        # A run may go on with or without TF32, as on another backend.
        "precision": state.options.precision.replace("tf32", "float32"),
    }


def earlier_settings(path: Path) -> tuple[dict[str, Any], int]:
    """Return a checkpoint's settings, with `epochs` if it has not reached them, and its recipe."""
    tensors, contents = load_tensors(path, KIND, NEWEST_VERSION)
    recipe_version = recipe_of(contents, path)
    with naming_damage(path):
        epochs = contents["schedule"]["first_fit_epochs"]
        unfinished = {"epochs": epochs} if len(tensors["history"]) < epochs else {}
        return dict(contents["settings"]) | unfinished, recipe_version


class Checkpoint:
    """The checkpoint file of a run with these settings and this data."""

    def __init__(
        self,
        options: Checkpointing,
        loop: Loop,
        settings: Mapping[str, Any],
        data: Mapping[str, Source | None],
    ) -> None:
        self.path, self.options, self._loop = as_path(options.path), options, loop
        self._settings = json.loads(json.dumps(settings))  # as they will be read back
        self._data = {part: rows and rows._fingerprint() for part, rows in data.items()}
        self._saved_at = time.monotonic()
        self._seconds_to_save: float | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs off the file. The system lifts the lock when its process dies."""
        target = as_path(os.path.realpath(self.path))
        if os.path.isdir(target):
            raise StorageError(f"{self.path} is a folder, but checkpoint= names a file")
        with locked(target.with_name(f".{target.name}.lock"), self.path):
            if target.exists() and not self.options.resume:
                raise StorageError(
                    f"{self.path} already exists; resume to go on from it, or choose another path"
                )
            remove_leftovers(target)
            yield

    def is_due(self) -> bool:
        interval = self.options.interval
        if interval is None:
            state = self._loop.state.optimizer_state
            size = (state.shape[0] + 2) * state.shape[1] * state.dtype.itemsize
            cost = self._seconds_to_save or size / FIRST_GUESS_BYTES_PER_SECOND
            interval = max(SHORTEST_INTERVAL, WAIT_FOR_EACH_SECOND_SPENT * cost)
        return time.monotonic() - self._saved_at >= interval

    def save(self, found: FitState) -> None:
        started = time.monotonic()
        self.snapshot(found)()
        self._saved_at = time.monotonic()
        self._seconds_to_save = self._saved_at - started

    def snapshot(self, found: FitState) -> Callable[[], None]:
        """Return what writes the run as it stands. Call that before the run trains on."""
        state = self._loop.state
        with state.weights() as block:
            weights = block.read().copy()
        tensors = {
            "weights": weights,
            "optimizer_state": state.optimizer_state.read(),
            "history": record_rows(found.records),
        }
        if found.best_weights is not None:
            tensors["best_weights"] = found.best_weights.read()
        contents = {
            "settings": self._settings,
            "data": self._data,
            "cursor": {k: v for k, v in asdict(state.cursor).items() if k != "data_seen"},
            "schedule": asdict(state.schedule_state),
            "plan": asdict(self._loop.placement),
            "standing": {
                name: getattr(found, name) for name in ("best_epoch", "best_score", "epoch_seconds")
            },
            **recipe_entry(self.options.recipe_version),
        }
        version = state.net._topology.format_version
        return partial(save_tensors, self.path, KIND, version, tensors, contents)

    def restore(self, epochs: int) -> FitState:
        """Put the trainer where the file's run stood, if it exists. A refusal changes nothing."""
        if not self.path.exists():
            return FitState()
        state = self._loop.state
        tensors, contents = load_tensors(self.path, KIND, NEWEST_VERSION)
        with naming_damage(self.path):
            settings, data = dict(contents["settings"]), contents["data"]
            data = {part: data[part] and dict(data[part]) for part in self._data}
        self._compare_settings(settings)
        self._compare_data(data)
        with naming_damage(self.path):
            cursor = _typed(Cursor, {**contents["cursor"], "data_seen": CHECKED_DATA})
            schedule_state = _typed(ScheduleState, contents["schedule"])
            placement = _typed(Placement, contents["plan"])
            like_weights = state.new_weights_block()
            weights = _block(tensors, "weights", like_weights)
            optimizer_state = _block(tensors, "optimizer_state", state.optimizer_state)
            found = _typed(FitState, contents["standing"])
            rows = tensors["history"].tolist()
            found.records = [_typed(EpochRecord, record_fields(row)) for row in rows]
            if found.best_epoch is not None:
                found.best_weights = _block(tensors, "best_weights", like_weights)
            self._check_ranges(cursor, placement, found)
        if (begun := len(found.records) + bool(cursor.position)) > epochs:
            raise SettingError(
                f"cannot resume from {self.path}: its run has reached epoch {begun}, "
                f"so epochs must be at least {begun}, not {epochs}"
            )
        if placement != self._loop.placement:
            self._loop.open(placement)
        with state.weights() as live:
            self._loop.backend.copy_block(weights, live)
        state.optimizer_state, state.cursor = optimizer_state, cursor
        state.schedule_state = schedule_state
        return found

    def _compare_settings(self, saved: dict[str, Any]) -> None:
        now = self._settings
        differences = [
            f"{name} was {_shown(saved, name)} and is now {_shown(now, name)}"
            for name in now | saved
            if (name in now and name in saved) or name.rpartition(" ")[2] not in FIRST_NAMES
            if _shown(saved, name) != _shown(now, name)
        ]
        if differences:
            raise SettingError(f"cannot resume from {self.path}: {'; '.join(differences)}")
        if missing := now.keys() - saved.keys():
            raise FormatError(f"{self.path} is damaged: it lacks the setting {min(missing)!r}")

    def _compare_data(self, saved: dict[str, Any]) -> None:
        for part, now in self._data.items():
            before = saved[part]
            if before == now:
                continue
            if not (before and now):
                difference = f"its run had {'' if before else 'no '}{part} data"
            elif before.get("rows") != now["rows"]:
                difference = (
                    f"the {part} data had {before.get('rows')} rows and now has {now['rows']}"
                )
            else:
                changed = " and ".join(name for name in now if before.get(name) != now[name])
                difference = f"the {part} data has other {changed or 'contents'}"
            raise DataError(f"cannot resume from {self.path}: {difference}")

    def _check_ranges(self, cursor: Cursor, placement: Placement, found: FitState) -> None:
        training = self._data["training"] or {}
        epochs = [record.epoch for record in found.records]
        in_range = {
            "epoch": len(epochs) <= cursor.epoch < 2**53,
            "count of steps": 0 <= cursor.steps < 2**53,
            "position": 0 <= cursor.position < training["rows"],
            "count of threads": 1 <= placement.threads <= MAX_THREADS,
            "best epoch": found.best_epoch in (None, *epochs),
        }
        for name, is_in_range in in_range.items():
            if not is_in_range:
                raise ValueError(f"its {name} is out of range")


def _shown(settings: Mapping[str, Any], name: str) -> str:
    return repr(settings[name]) if name in settings else "left at its default"


def _typed(kind: type[Record], values: Mapping[str, Any]) -> Record:
    """Make a dataclass from JSON values, each of which must have its field's type."""
    types: dict[str, Any] = {entry.name: entry.type for entry in fields(kind)}
    for name in {*values, *FIRST_NAMES.intersection(types)}:
        value = values[name]
        is_finite = not isinstance(value, float) or math.isfinite(value)
        if not (isinstance(value, types[name]) and is_finite):
            raise ValueError(f"its {name} is {value!r}")
    return kind(**values)


def _block(tensors: Mapping[str, HostArray], name: str, like: MemoryBlock) -> MemoryBlock:
    array = tensors[name]
    # An optimizer's squares can overflow while the weights stay finite.
    is_broken = np.isnan(array).any() if name == "optimizer_state" else not np.isfinite(array).all()
    if array.shape != like.shape or array.dtype != like.dtype or is_broken:
        raise ValueError(f"its {name} must be {like.shape} finite {like.dtype} values")
    return MemoryBlock.of(np.array(array))
