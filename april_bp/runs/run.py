"""One whole run: read the data, complete the settings, fit, test, and fill the folder."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from statistics import median
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.core.files import PathLike, as_path
from april_bp.core.terminal import is_terminal, tell
from april_bp.models.model import Model, model_with
from april_bp.runs import settings
from april_bp.runs.folder import CHECKPOINT, check_folder, claimed, write_results
from april_bp.tasks.table.options import TableOptions
from april_bp.tasks.table.task import Prepared, prepare
from april_bp.training.checkpoints import Checkpointing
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
        self.model = model_with(self.trainer.net, prepared.preprocessing)
        goal, loop = Goal(**settings.fit_arguments(values)), self.trainer._loop
        self._fit = Fit(loop, self.splits.train, self.splits.validation, goal, listeners)
        if self.splits.test is not None:
            loop.state.examples(self.splits.test)

    def train(self, checkpointing: Checkpointing | None = None) -> None:
        self.history = self._fit.run(checkpointing)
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


def split_options(options: Mapping[str, Any]) -> tuple[settings.Values, TableOptions]:
    """Part a caller's keywords into checked settings, and what they say about the data's file."""
    about_file = {name: options[name] for name in TableOptions.names() if name in options}
    rest = {name: value for name, value in options.items() if name not in about_file}
    for name in rest:
        checks.choice("option", name, [*settings.SETTINGS, *TableOptions.names()])
    return settings.checked(rest), TableOptions(**about_file)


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
    given, table = split_options(options)
    folder = None if out is None else as_path(out)
    check_folder(folder, resume=resume, overwrite=overwrite)  # before the data's long loading
    if folder is None and checkpoint_interval is not None:
        raise SettingError("checkpoint_interval needs the run's folder; name it with --out")
    saving = Checkpointing(folder / CHECKPOINT, checkpoint_interval, resume) if folder else None
    prepared = prepare(data, table, seed=given.get("seed", 0), root=data_dir)
    for listener in listeners if prepared.notes else ():
        listener(Note("\n".join(prepared.notes)))
    run = Run(prepared, settings.complete(given, prepared.splits, prepared.defaults), listeners)
    with claimed(folder) if folder else nullcontext():
        check_folder(folder, resume=resume, overwrite=overwrite)  # another run may have come
        if folder and overwrite:
            (folder / CHECKPOINT).unlink(missing_ok=True)
        run.train(saving)
        if folder:
            write_results(folder, run.model, run.history)
    return run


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
