"""The loop of `Trainer.fit`: validation, the best epoch, reasons to stop, and pauses to save."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from april_bp import advice, checks, metrics
from april_bp.backends.errors import DivergedError, SettingError, StorageError
from april_bp.backends.memory import HostArray
from april_bp.checkpoints import Checkpoint, Standing, run_settings
from april_bp.datasets import Dataset
from april_bp.datasets.files import PathLike
from april_bp.history import EpochRecord, History
from april_bp.interrupts import HeldSignals
from april_bp.learner import DIVERGENCE_ADVICE, Learner
from april_bp.progress import Silence, open_display, tell

Callback: TypeAlias = Callable[[EpochRecord], object]


@dataclass
class Goal:
    """How long a run is to go on, and what it is to be good at."""

    epochs: int
    patience: int | None = None
    metric: str = "loss"
    time_budget: float | None = None
    shuffle: bool = True

    def __post_init__(self) -> None:
        self.epochs = checks.whole_number("epochs", self.epochs, minimum=1)
        if self.patience is not None:
            self.patience = checks.whole_number("patience", self.patience, minimum=1)
        self.metric = checks.choice("metric", self.metric, metrics.METRICS)
        if self.time_budget is not None:
            self.time_budget = checks.real_number("time_budget", self.time_budget, positive=True)
        self.shuffle = checks.flag("shuffle", self.shuffle)


class Fit:
    """One call of `fit`. Making it checks everything, and changes nothing."""

    def __init__(
        self,
        learner: Learner,
        train: Dataset,
        validation: Dataset | None,
        goal: Goal,
        callbacks: Iterable[Callback],
        progress: bool,
    ) -> None:
        self._deadline = time.monotonic() + (goal.time_budget or math.inf)
        self._learner, self._train, self._validation, self._goal = learner, train, validation, goal
        self._callbacks = _checked_callbacks(callbacks)
        self._shows_progress = checks.flag("progress", progress)
        learner.training_examples(train)
        self._check_metric()
        self._standing = Standing()
        self._checkpoint: Checkpoint | None = None
        self._saves_at_end = False
        self._signals = HeldSignals()
        self._display = Silence()

    def run_durably(
        self, path: PathLike, interval: float | None, saves_at_end: bool, resume: bool
    ) -> History:
        learner, goal = self._learner, self._goal
        self._saves_at_end = checks.flag("final_checkpoint", saves_at_end)
        resume = checks.flag("resume", resume)
        settings = run_settings(learner) | {
            "patience": goal.patience,
            "metric": goal.metric,
            "shuffle": goal.shuffle,
        }
        data = {"training": self._train, "validation": self._validation}
        self._checkpoint = Checkpoint(path, interval, settings, data)
        with self._checkpoint.locked(may_exist=resume):
            if resume:
                self._standing = self._checkpoint.restore(learner, goal.epochs) or self._standing
            return self.run()

    def run(self) -> History:
        learner, standing = self._learner, self._standing
        last_epoch = learner.cursor.epoch + self._goal.epochs - len(standing.records)
        learner.pace.first_fit_epochs = learner.pace.first_fit_epochs or last_epoch
        if self._shows_progress:
            self._display = open_display(learner.cursor.epoch, last_epoch)
        with self._signals:
            self._display.start()
            try:
                reason = self._train_to_the_end()
            except (DivergedError, StorageError):
                self._restore_best()
                raise
            finally:
                self._display.stop()
            self._restore_best()
        history = History(standing.records, standing.best_epoch, reason)
        self._compare_with_majority(history.best)
        return history

    def _train_to_the_end(self) -> str:
        while not (reason := self._reason_to_stop() or self._train_epoch()):
            pass
        if self._saves_at_end:
            self._save()
        if self._learner.cursor.position and reason == "time_budget":
            # The part of an epoch is reported, and may be the best. The checkpoint knows nothing
            # of that, so a resumed run goes on as if it had never stopped.
            self._call_back(self._record_epoch())
        return reason

    def _reason_to_stop(self) -> str | None:
        standing, goal = self._standing, self._goal
        is_impatient = (
            goal.patience is not None
            and standing.best_epoch is not None
            and standing.records[-1].epoch - standing.best_epoch >= goal.patience
        )
        if is_impatient:
            return "patience"
        return "epochs" if len(standing.records) >= goal.epochs else None

    def _train_epoch(self) -> str | None:
        """Train one epoch, or the rest of one. Return any reason to stop that came up."""
        learner, standing = self._learner, self._standing
        learner.engine.prepare(len(self._train))  # compiling a kernel is no part of an epoch's time
        started = time.perf_counter()
        for _ in learner.stretches(self._train, self._goal.shuffle):
            standing.epoch_seconds += time.perf_counter() - started
            self._pause()
            if time.monotonic() >= self._deadline:
                return "time_budget"
            started = time.perf_counter()
        standing.epoch_seconds += time.perf_counter() - started
        record = self._record_epoch()
        try:
            is_told_to_stop = self._call_back(record)
        except BaseException:
            self._save_in_haste()
            raise
        self._pause()
        if is_told_to_stop:
            return "callback"
        is_late = time.monotonic() >= self._deadline
        return self._reason_to_stop() or ("time_budget" if is_late else None)

    def _record_epoch(self) -> EpochRecord:
        learner, standing, cursor = self._learner, self._standing, self._learner.cursor
        is_whole = cursor.position == len(self._train)
        if is_whole:
            learner.close_epoch()
        record = EpochRecord(
            cursor.epoch + 1,
            cursor.loss_sum / cursor.position,
            *self._validate(cursor.epoch + 1),
            learning_rate=cursor.factor * learner.optimizer.learning_rate,
            seconds=standing.epoch_seconds,
        )
        standing.records.append(record)
        standing.epoch_seconds = 0.0
        name = "train_loss" if self._validation is None else f"validation_{self._goal.metric}"
        score = getattr(record, name) * (-1 if self._goal.metric == "roc_auc" else 1)
        if is_whole:
            learner.observe(name, score)
        if self._validation is not None and (
            standing.best_epoch is None or score < standing.best_score
        ):
            standing.best_weights = standing.best_weights or learner.new_weights_block()
            learner.copy_weights_to(standing.best_weights)
            standing.best_epoch, standing.best_score = record.epoch, score
        self._display.report(record)
        return record

    def _validate(self, epoch: int) -> tuple[float | None, float | None, float | None]:
        if self._validation is None:
            return None, None, None
        result = self._learner.evaluate(self._validation, self._goal.metric == "roc_auc")
        if not math.isfinite(result.loss):
            raise DivergedError(
                f"training diverged in epoch {epoch}: the validation loss is no longer finite. "
                f"{DIVERGENCE_ADVICE}"
            )
        return result.loss, result.error, result.roc_auc

    def _call_back(self, record: EpochRecord) -> bool:
        # Only True stops: a callback may end in a call that returns something else by chance.
        answers = [callback(record) for callback in self._callbacks]
        return any(answer is True or answer is np.True_ for answer in answers)

    def _pause(self) -> None:
        """See to progress, checkpoints and signals, at a point from which the run could resume."""
        learner = self._learner
        self._display.move_to(learner.cursor.epoch + learner.cursor.position / len(self._train))
        if self._checkpoint and self._checkpoint.is_due(learner):
            self._save()
        if self._signals.pending or learner.is_interrupted:
            self._display.stop()
            if self._save_in_haste() and self._checkpoint and self._signals.pending:
                tell(
                    f"Interrupted, and saved to {self._checkpoint.path}. To go on, run the same "
                    "command with --resume (in Python, fit with resume=True)."
                )
            self._signals.deliver()
            learner.raise_if_interrupted()
            self._display.start()  # the program's own handler chose to go on

    def _save(self) -> None:
        if self._checkpoint:
            self._checkpoint.save(self._learner, self._standing)

    def _save_in_haste(self) -> bool:
        """Save on the way out, without hiding the reason for leaving behind a failure to save."""
        try:
            self._save()
        except StorageError as error:
            tell(f"The run could not be saved: {error}")
            return False
        return True

    def _restore_best(self) -> None:
        if self._standing.best_weights is not None:
            self._learner.take_weights_from(self._standing.best_weights)

    def _classes(self, data: Dataset) -> HostArray | None:
        targets = self._learner.examples(data).targets.read()
        return metrics.true_classes(targets, self._learner.plan.layers.activations[-1])

    def _check_metric(self) -> None:
        goal = self._goal
        if self._validation is None:
            if goal.patience is not None or goal.metric != "loss":
                raise SettingError("patience and metric watch validation data, but none was given")
            return
        classes = self._classes(self._validation)
        if goal.metric == "loss":
            return
        if classes is None:
            raise SettingError(f"metric={goal.metric!r} needs classes; for regression use 'loss'")
        weights = self._validation.sample_weight
        if goal.metric == "roc_auc" and metrics.majority_error(classes, weights) == 0:
            raise SettingError("metric='roc_auc' needs two classes or more in the validation data")

    def _compare_with_majority(self, record: EpochRecord) -> None:
        learner = self._learner
        data = self._train if self._validation is None else self._validation
        classes = self._classes(data)
        # With class weights or ROC-AUC the user has said that the plain error is not the point.
        if classes is None or learner.class_weight or self._goal.metric == "roc_auc":
            return
        baseline = metrics.majority_error(classes, data.sample_weight)
        if record.validation_error is not None:
            advice.check_error(record.validation_error, baseline, "validation")
        # A wrong row has a cross-entropy of log 2 or more, so a low mean spares an evaluation.
        elif learner.plan.loss != "cross_entropy" or record.train_loss >= baseline * math.log(2):
            advice.check_error(learner.evaluate(data).error or 0.0, baseline, "training")


def _checked_callbacks(callbacks: Iterable[Callback]) -> tuple[Callback, ...]:
    listed = tuple(callbacks) if np.iterable(callbacks) else None
    if listed is None or not all(map(callable, listed)):
        raise SettingError(f"callbacks must be a list of functions, not {callbacks!r}")
    return listed
