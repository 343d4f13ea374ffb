"""One whole run: read the data, complete the settings, fit, test, and fill the folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.core.files import PathLike, as_path
from april_bp.core.storage import naming_damage
from april_bp.core.terminal import is_terminal, tell
from april_bp.datasets.recipes import NEWEST_RECIPE
from april_bp.models.model import Model
from april_bp.runs import settings
from april_bp.runs.folder import CHECKPOINT, MODEL, check_folder, claimed, finish, start
from april_bp.tasks import OPTIONS, prepare
from april_bp.tasks.base import Prepared
from april_bp.training.checkpoints import Checkpointing, earlier_settings
from april_bp.training.display import Display
from april_bp.training.events import Listener, Note
from april_bp.training.fit import Fit, Goal
from april_bp.training.history import History
from april_bp.training.metrics import Evaluation


class Run:
    """A new net and its trainer, for complete settings. A sweep's trial is one too.

    Making it checks that the data suits the net and the metric, and changes nothing.
    """

    history: History
    test: Evaluation | None  # of the best epoch's weights, which the model then holds

    def __init__(
        self, prepared: Prepared, values: settings.Values, listeners: Sequence[Listener] = ()
    ) -> None:
        self.splits, self.settings = prepared.splits, values
        self.trainer = settings.build_trainer(values)
        self.model = prepared.model(self.trainer.net)
        goal, loop = Goal(**settings.fit_arguments(values)), self.trainer._loop
        self._fit = Fit(loop, self.splits.train, self.splits.validation, goal, listeners)
        if self.splits.test is not None:
            self.trainer.net._examples(self.splits.test, loop.backend.dtype)

    def train(self, checkpointing: Checkpointing | None = None, model: Path | None = None) -> None:
        """The `model` file is written before the last checkpoint, which is larger."""
        keep = partial(self.model.save, model) if model else lambda: None
        self.history = self._fit.run(checkpointing, keep)
        self.test = self.trainer.evaluate(self.splits.test) if self.splits.test else None

    def measures(self) -> dict[str, Any]:
        best = self.history.best
        return {
            "epochs": len(self.history),
            "best_epoch": self.history.best_epoch,
            "stop_reason": self.history.stop_reason,
            "train_loss": best.train_loss,
            "validation_loss": best.validation_loss,
            "validation_error": best.validation_error,
            "validation_roc_auc": best.validation_roc_auc,
            "test_loss": self.test.loss if self.test else None,
            "test_error": self.test.error if self.test else None,
            # The median leaves out what the first epoch spends on uploading and compiling.
            "seconds_per_epoch": median(record.seconds for record in self.history),
        }


def split_options(options: Mapping[str, Any]) -> tuple[settings.Values, dict[str, Any]]:
    """Part a caller's keywords into checked settings, and what they say about the data."""
    for name in options:
        checks.choice("option", name, [*settings.SETTINGS, *OPTIONS])
    given = {name: value for name, value in options.items() if name not in OPTIONS}
    return settings.checked(given), {name: options[name] for name in options if name in OPTIONS}


def train_run(
    data: Any,
    options: Mapping[str, Any],
    listeners: Sequence[Listener],
    *,
    out: PathLike | None,
    resume: bool,
    overwrite: bool,
    checkpoint_interval: float | None,
    data_dir: PathLike | None,
) -> Run:
    """Do what `april-bp train` and `train` share."""
    given, about_data = split_options(options)
    folder = None if out is None else as_path(out)
    check_folder(folder, resume=resume, overwrite=overwrite)  # before the data's long loading
    if folder is None and checkpoint_interval is not None:
        raise SettingError("checkpoint_interval needs the run's folder; name it with --out")
    saving = Checkpointing(folder / CHECKPOINT, checkpoint_interval, resume) if folder else None
    earlier, recipe_version = _earlier_run(folder / CHECKPOINT if folder and resume else None)
    prepared = prepare(data, about_data, earlier | given, data_dir, recipe_version)
    prepared.announce(lambda notes: [listener(Note(notes)) for listener in listeners])
    defaults = prepared.defaults
    if earlier:  # a run keeps the defaults that it started with, whatever they are today
        defaults = {name: defaults[name] for name in defaults if name == "epochs"} | earlier
    run = Run(prepared, settings.complete(given, prepared.splits, defaults), listeners)
    if not (folder and saving):
        run.train()
        return run
    with claimed(folder):
        check_folder(folder, resume=resume, overwrite=overwrite)  # another run may have come
        start(folder, overwrite=overwrite)
        run.train(replace(saving, recipe_version=prepared.recipe_version), folder / MODEL)
        finish(folder, run.history)
    return run


def _earlier_run(checkpoint: Path | None) -> tuple[settings.Values, int]:
    """Return the settings and the recipe to go on with."""
    if not (checkpoint and checkpoint.is_file()):
        return {}, NEWEST_RECIPE
    earlier, recipe_version = earlier_settings(checkpoint)
    with naming_damage(checkpoint):
        return settings.from_checkpoint(earlier), recipe_version


def train(
    data: Any,
    target: Any = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_interval: float | None = None,
    data_dir: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> Model:
    """Train on a file, a frame, a pair (x, y) of arrays or a built-in set, and return the model.

    `options` are the flags of `april-bp train`, with underscores: `hidden`, `epochs`, `group`, ...
    Unless `quiet`, standard error gets what each column was taken for, and the held-out results.
    """
    run = train_run(
        data,
        options | {"target": target},
        [] if checks.flag("quiet", quiet) else [Display(is_terminal())],
        out=out,
        resume=resume,
        overwrite=overwrite,
        checkpoint_interval=checkpoint_interval,
        data_dir=data_dir,
    )
    if run.splits.test is not None and not quiet:
        tell(f"On the test part:\n{run.model.evaluate(run.splits.test)}")
    return run.model
