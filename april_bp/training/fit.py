"""The loop of `Trainer.fit`: validation, the best epoch, reasons to stop, and pauses to save."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from april_bp.core import checks
from april_bp.core.errors import DivergedError, SettingError, StorageError, TrainingWarning
from april_bp.core.interrupts import HeldSignals
from april_bp.core.terminal import warn
from april_bp.datasets.source import Source
from april_bp.nn.class_scores import KeptPass
from april_bp.training import advice, metrics
from april_bp.training.checkpoints import Checkpoint, Checkpointing, run_settings, stored_fields
from april_bp.training.events import Advanced, Event, Interrupted, Listener, Note, Started, Stopped
from april_bp.training.history import EpochRecord, History
from april_bp.training.loop import Loop
from april_bp.training.state import FitState

Callback: TypeAlias = Callable[[EpochRecord], object]


@dataclass
class Goal:
    """How long a run is to go on, and what it is to be good at."""

    epochs: int
    patience: int | None = None
    metric: str = "loss"
    time_budget: float | None = field(default=None, compare=False)  # it changes no result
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
    """One call of `fit`. Making it checks everything, and changes nothing.

    `is_fold` says that the validation rows are one fold of many, which may lack a rare class.
    """

    def __init__(
        self,
        loop: Loop,
        train: Source,
        validation: Source | None,
        goal: Goal,
        listeners: Sequence[Listener],
        callbacks: Iterable[Callback] = (),
        is_fold: bool = False,
    ) -> None:
        self._deadline = time.monotonic() + (goal.time_budget or math.inf)
        self._loop, self._state, self._goal = loop, loop.state, goal
        self._train, self._validation = train, validation
        self._listeners, self._callbacks = listeners, _checked_callbacks(callbacks)
        self._inputs = self._state.training_examples(train).inputs
        self._metric = self._checked_metric(is_fold)
        self._progress = FitState()
        self._checkpoint: Checkpoint | None = None
        self._signals = HeldSignals()
        self._validating: KeptPass = {}

    def run(
        self,
        checkpointing: Checkpointing | None = None,
        keep: Callable[[History], object] = lambda history: None,
    ) -> History:
        """`keep` is called once the net has its best weights, before the last checkpoint."""
        with self.resumed(checkpointing), self._signals:
            history = self.train()
            try:
                keep(history)
            finally:
                self.save_last()
        self.warnings = self.advice(history)
        for text in self.warnings:
            warn(text, TrainingWarning)
        return history

    @contextmanager
    def resumed(self, checkpointing: Checkpointing | None) -> Iterator[None]:
        """Hold the checkpoint's lock, and stand where its run stood."""
        if checkpointing is None:
            yield
            return
        settings = run_settings(self._state) | stored_fields(self._goal)
        del settings["epochs"]  # a resumed run may go further
        settings |= {"folds": checkpointing.folds} if checkpointing.folds > 1 else {}
        data = {"training": self._train, "validation": self._validation}
        self._checkpoint = Checkpoint(checkpointing, self._loop, settings, data)
        with self._checkpoint.locked():
            self._progress = self._checkpoint.restore(self._goal.epochs)
            yield

    @property
    def records(self) -> Sequence[EpochRecord]:
        return self._progress.records

    def train(self) -> History:
        """Leave the net with its best weights. `save_last` then writes the last checkpoint."""
        state, progress = self._state, self._progress
        self._last_epoch = state.cursor.epoch + self._goal.epochs - len(progress.records)
        schedule = state.schedule_state
        schedule.first_fit_epochs = schedule.first_fit_epochs or self._last_epoch
        self._emit(Started(state.cursor.epoch, self._last_epoch))
        try:
            reason, self.save_last = self._train_to_the_end()
        except (DivergedError, StorageError):
            self._restore_best()
            raise
        finally:
            self._validating.clear()
            self._emit(Stopped())
        self._restore_best()
        return History(progress.records, progress.best_epoch, reason)

    def advice(self, history: History) -> list[str]:
        data, metric = (self._train, self._validation), self._goal.metric
        of_result = advice.about_result(self._loop, *data, history, metric)
        return list(filter(None, [of_result, advice.about_schedule(self._state, history)]))

    def _emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def _train_to_the_end(self) -> tuple[str, Callable[[], None]]:
        """Return the reason to stop, and what writes the last checkpoint."""
        while not (reason := self._reason_to_stop() or self._train_epoch()):
            pass
        checkpoint = self._checkpoint
        is_saved = checkpoint and checkpoint.options.saves_at_end
        save_last = checkpoint.snapshot(self._progress) if checkpoint and is_saved else lambda: None
        if self._state.cursor.position and reason == "time_budget":
            # The part of an epoch is reported, and may be the best. The checkpoint knows nothing
            # of that, so a resumed run goes on as if it had never stopped.
            self._call_back(self._record_epoch())
        return reason, save_last

    def _reason_to_stop(self) -> str | None:
        progress, goal = self._progress, self._goal
        is_impatient = (
            goal.patience is not None
            and progress.best_epoch is not None
            and progress.records[-1].epoch - progress.best_epoch >= goal.patience
        )
        if is_impatient:
            return "patience"
        return "epochs" if len(progress.records) >= goal.epochs else None

    def _train_epoch(self) -> str | None:
        """Train one epoch, or the rest of one. Return any reason to stop that came up."""
        progress = self._progress
        self._loop.prepare(self._inputs)  # compiling a kernel is no part of an epoch's time
        started = time.perf_counter()
        for _ in self._loop.epoch(self._train, self._goal.shuffle):
            progress.epoch_seconds += time.perf_counter() - started
            self._pause()
            if time.monotonic() >= self._deadline:
                return "time_budget"
            started = time.perf_counter()
        progress.epoch_seconds += time.perf_counter() - started
        record = self._record_epoch()
        try:
            is_told_to_stop = self._call_back(record)
        except BaseException:
            self._try_saving()
            raise
        self._pause(is_last=is_told_to_stop or bool(self._reason_to_stop()))
        if is_told_to_stop:
            return "callback"
        is_late = time.monotonic() >= self._deadline
        return self._reason_to_stop() or ("time_budget" if is_late else None)

    def _record_epoch(self) -> EpochRecord:
        state, progress, cursor = self._state, self._progress, self._state.cursor
        is_whole = cursor.position == len(self._train)
        if is_whole:
            state.close_epoch()
        record = EpochRecord(
            cursor.epoch + 1,
            cursor.loss_sum / cursor.position,
            *self._validate(cursor.epoch + 1),
            learning_rate=cursor.factor * state.optimizer.learning_rate,
            seconds=progress.epoch_seconds,
        )
        progress.records.append(record)
        progress.epoch_seconds = 0.0
        name = "train_loss" if self._validation is None else f"validation_{self._metric}"
        score = getattr(record, name) * metrics.METRICS[self._metric]
        if is_whole:
            state.schedule._observe(name, score, state.schedule_state)
        if self._validation is not None and (
            progress.best_epoch is None or score < progress.best_score
        ):
            progress.best_weights = progress.best_weights or state.new_weights_block()
            with state.weights() as weights:
                self._loop.backend.copy_block(weights, progress.best_weights)
            progress.best_epoch, progress.best_score = record.epoch, score
        self._emit(record)
        return record

    def _validate(self, epoch: int) -> tuple[float | None, float | None, float | None]:
        if self._validation is None:
            return None, None, None
        with_roc_auc = self._metric == "roc_auc"
        result = self._loop.evaluate(self._validation, with_roc_auc, kept=self._validating)
        if not math.isfinite(result.loss):
            raise DivergedError(
                f"training diverged in epoch {epoch}: the validation loss is no longer finite. "
                f"{advice.ON_DIVERGENCE}"
            )
        return result.loss, result.error, result.roc_auc

    def _call_back(self, record: EpochRecord) -> bool:
        # Only True stops: a callback may end in a call that returns something else by chance.
        answers = [callback(record) for callback in self._callbacks]
        return any(answer is True or answer is np.True_ for answer in answers)

    def _pause(self, is_last: bool = False) -> None:
        """See to progress, checkpoints and signals, at a point from which the run could resume."""
        cursor, checkpoint = self._state.cursor, self._checkpoint
        self._emit(Advanced(cursor.epoch + cursor.position / len(self._train)))
        if checkpoint and checkpoint.is_due() and not (is_last and checkpoint.options.saves_at_end):
            checkpoint.save(self._progress)
        if self._signals.pending or self._state.is_interrupted:
            self._emit(Stopped())
            if checkpoint and self._try_saving() and self._signals.pending:
                self._emit(saved_note(checkpoint.path))
            self._signals.deliver()
            self._state.raise_if_interrupted()
            self._emit(Started(cursor.epoch, self._last_epoch))  # the program's handler went on

    def _try_saving(self) -> bool:
        """Save on the way out, without hiding the reason for leaving behind a failure to save."""
        try:
            if self._checkpoint:
                self._checkpoint.save(self._progress)
        except StorageError as error:
            self._emit(Note(f"The run could not be saved: {error}"))
            return False
        return True

    def _restore_best(self) -> None:
        if self._progress.best_weights is not None:
            with self._state.weights() as weights:
                self._loop.backend.copy_block(self._progress.best_weights, weights)

    def _checked_metric(self, is_fold: bool) -> str:
        """Return what picks the best epoch."""
        goal = self._goal
        if self._validation is None:
            if goal.patience is not None or goal.metric != "loss":
                raise SettingError("patience and metric watch validation data, but none was given")
            return goal.metric
        examples = self._state.net._examples(self._validation, self._state.options.dtype)
        classes = self._state.objective.true_classes(examples.targets.read())
        if goal.metric == "loss":
            return goal.metric
        if classes is None:
            raise SettingError(f"metric={goal.metric!r} needs classes; for regression use 'loss'")
        weights = self._validation.sample_weight
        if goal.metric == "roc_auc" and metrics.majority_error(classes, weights) == 0:
            if is_fold:
                return "loss"
            raise SettingError("metric='roc_auc' needs two classes or more in the validation data")
        return goal.metric


def saved_note(checkpoint: Path) -> Note:
    how = "run the same command with --resume (in Python, fit with resume=True)"
    return Interrupted(f"Interrupted, and saved to {checkpoint}. To go on, {how}.")


def _checked_callbacks(callbacks: Iterable[Callback]) -> tuple[Callback, ...]:
    listed = tuple(callbacks) if np.iterable(callbacks) else None
    if listed is None or not all(map(callable, listed)):
        raise SettingError(f"callbacks must be a list of functions, not {callbacks!r}")
    return listed
