"""One whole run, as `april-bp train` does it: build, fit, test, and fill the output folder."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from statistics import median
from typing import Any

from april_bp import checks, plots, settings
from april_bp.backends.errors import SettingError, StorageError
from april_bp.datasets import Splits
from april_bp.datasets.files import PathLike, as_path
from april_bp.datasets.preparation import Prepared, TableOptions, prepare
from april_bp.datasets.preprocessing import Preprocessing
from april_bp.engine import Execution
from april_bp.fitting import Fit, Goal
from april_bp.history import EpochRecord, History
from april_bp.locks import locked
from april_bp.metrics import Evaluation
from april_bp.model import Model, model_with
from april_bp.progress import tell
from april_bp.storage import remove_leftovers, write_atomically
from april_bp.trainer import Trainer

MODEL, CHECKPOINT, HISTORY, CURVES = FILES = (
    "model.safetensors",
    "checkpoint.safetensors",
    "history.csv",
    "curves.png",
)


@dataclass(frozen=True)
class Run:
    """A finished run. The model holds the weights of the best epoch, which `test` measures."""

    model: Model
    history: History
    test: Evaluation | None
    execution: Execution
    settings: Mapping[str, Any]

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

    def summary(self) -> dict[str, Any]:
        return {**asdict(self.execution), **self.measures(), "settings": dict(self.settings)}


def split_options(options: Mapping[str, Any]) -> tuple[settings.Values, TableOptions]:
    """Part a caller's keywords into checked settings, and what they say about the data's file."""
    about_file = {name: options[name] for name in TableOptions.names() if name in options}
    rest = {name: value for name, value in options.items() if name not in about_file}
    for name in rest:
        checks.choice("option", name, [*settings.SETTINGS, *TableOptions.names()])
    return settings.checked(rest), TableOptions(**about_file)


def load_data(
    data: Any,
    table: TableOptions,
    given: Mapping[str, Any],
    data_dir: PathLike | None,
    *,
    shows_notes: bool,
) -> Prepared:
    """Read and split the data, and tell on standard error what was decided for the user."""
    prepared = prepare(data, table, seed=given.get("seed", 0), root=data_dir)
    if shows_notes and prepared.notes:
        tell("\n".join(prepared.notes))
    return prepared


def run(
    splits: Splits,
    values: Mapping[str, Any],
    preprocessing: Preprocessing | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_interval: float | None = None,
    progress: bool = False,
) -> Run:
    """Train with the values that `settings.complete` gave, and write FILES into `out`."""
    folder = None if out is None else as_path(out)
    check_folder(folder, resume=resume, overwrite=overwrite)
    if checkpoint_interval is not None:
        checks.real_number("checkpoint_interval", checkpoint_interval)
        if folder is None:
            raise SettingError("checkpoint_interval needs the run's folder; name it with --out")
    trainer = settings.build_trainer(values)
    check_fit(trainer, splits, values, preprocessing)  # before anything in the folder is touched
    with claimed(folder) if folder else nullcontext():
        if folder and overwrite:
            (folder / CHECKPOINT).unlink(missing_ok=True)
        finished = train(
            trainer,
            splits,
            values,
            preprocessing,
            checkpoint=folder / CHECKPOINT if folder else None,
            checkpoint_interval=checkpoint_interval,
            resume=resume,
            progress=progress,
        )
        if folder:
            for name in FILES:
                remove_leftovers(folder / name)
            finished.model.save(folder / MODEL)
            write_atomically(folder / HISTORY, _history_table(finished.history))
            write_atomically(folder / CURVES, plots.learning_curves(finished.history))
    return finished


def train(
    trainer: Trainer,
    splits: Splits,
    values: Mapping[str, Any],
    preprocessing: Preprocessing | None = None,
    **fit_options: Any,
) -> Run:
    """Fit and test. This is all that a run and a sweep's trial compute, so they cannot differ."""
    history = trainer.fit(
        splits.train, validation=splits.validation, **settings.fit_arguments(values), **fit_options
    )
    test = None if splits.test is None else trainer.evaluate(splits.test)
    return Run(model_with(trainer.net, preprocessing), history, test, trainer.execution, values)


def check_fit(
    trainer: Trainer, splits: Splits, values: Mapping[str, Any], preprocessing: Preprocessing | None
) -> None:
    """Raise what `train` would about data that does not suit the net or the metric."""
    model_with(trainer.net, preprocessing)
    goal = Goal(**settings.fit_arguments(values))
    Fit(trainer._learner, splits.train, splits.validation, goal, callbacks=(), progress=False)
    if splits.test is not None:
        trainer._learner.examples(splits.test)


def check_folder(folder: Path | None, *, resume: bool, overwrite: bool) -> None:
    """Refuse to replace files that nobody asked to have replaced."""
    resume, overwrite = checks.flag("resume", resume), checks.flag("overwrite", overwrite)
    if resume and overwrite:
        raise SettingError("resume goes on with a run and overwrite discards it; choose one")
    if folder is None:
        if resume:
            raise SettingError("resume needs the run's folder; name it with --out")
    elif not (overwrite or (resume and os.path.lexists(folder / CHECKPOINT))):
        advice = "--resume to go on, " if os.path.lexists(folder / CHECKPOINT) else ""
        refuse_existing(folder, FILES, f"pass {advice}--overwrite to replace, or another --out")


def refuse_existing(folder: Path, names: Iterable[str], advice: str) -> None:
    if existing := [name for name in names if os.path.lexists(folder / name)]:
        raise StorageError(f"{folder} already holds {', '.join(existing)}; {advice}")


def claimed(folder: Path) -> AbstractContextManager[None]:
    """Make the folder, and keep other runs and sweeps out of it."""
    return locked(folder / ".lock", folder)


def _history_table(history: History) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, [field.name for field in fields(EpochRecord)])
    writer.writeheader()
    writer.writerows(map(asdict, history))
    return text.getvalue().encode()
