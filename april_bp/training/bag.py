"""Bag: trains several nets at once, and tells of them as of one."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median_low

from april_bp.core.errors import TrainingWarning
from april_bp.core.files import as_path
from april_bp.core.interrupts import HeldSignals
from april_bp.core.terminal import warn
from april_bp.datasets import Splits
from april_bp.training.checkpoints import Checkpointing
from april_bp.training.events import Advanced, Event, Listener, Note, Started, Stopped
from april_bp.training.fit import Fit, Goal, saved_note
from april_bp.training.history import EpochRecord, History
from april_bp.training.trainer import Trainer

POLL_SECONDS = 0.05


def members_folder(checkpoint: Path) -> Path:
    """The first member has the checkpoint itself, and each other one a file in this folder."""
    return checkpoint.with_suffix(".members")


class Bag:
    """Each member has a thread, of which `at_once` compute. No member's result depends on another.

    They take turns, a stretch or an epoch each, so that a time budget finds all equally far.
    """

    histories: list[History]

    def __init__(
        self,
        trainers: Sequence[Trainer],
        parts: Sequence[Splits],
        goal: Goal,
        listeners: Sequence[Listener],
        at_once: int,
    ) -> None:
        self._trainers, self._goal, self._listeners = trainers, goal, listeners
        fit = partial(Fit, goal=goal, is_fold=parts[0].validation is not parts[-1].validation)
        self._fits = [
            fit(trainer._loop, part.train, part.validation, listeners=[partial(self._hear, member)])
            for member, (trainer, part) in enumerate(zip(trainers, parts, strict=True))
        ]
        self._turns, self._lock = _Turns(at_once), threading.Lock()
        self._epochs_done = [0.0] * len(trainers)
        self._running, self._told = set(range(len(trainers))), 0

    def run(
        self, checkpointing: Checkpointing | None, keep: Callable[[History], object]
    ) -> History:
        """As `Fit.run`. The history holds the members' means."""
        with ExitStack() as stack:
            for member, fit in enumerate(self._fits):
                stack.enter_context(fit.resumed(checkpointing and self._own(checkpointing, member)))
            signals = stack.enter_context(HeldSignals())
            self.histories = self._train_all(signals, checkpointing)
            try:
                keep(history := self._mean_history())
            finally:
                for fit in self._fits:
                    fit.save_last()
        # One member's few validation rows may mislead, so the typical member speaks for all.
        advice = sorted(map(Fit.advice, self._fits, self.histories), key=len)
        self.warnings = advice[(len(advice) - 1) // 2]
        for text in self.warnings:
            warn(text, TrainingWarning)
        return history

    def _mean_history(self) -> History:
        longest = max(self.histories, key=len)
        best = [history.best_epoch for history in self.histories if history.best_epoch]
        records = map(self._mean_of_epoch, range(len(longest)))
        return History(records, median_low(best) if best else None, longest.stop_reason)

    def _own(self, checkpointing: Checkpointing, member: int) -> Checkpointing:
        first = as_path(checkpointing.path)
        path = members_folder(first) / f"{member + 1}.safetensors" if member else first
        return replace(checkpointing, path=path, folds=len(self._fits))

    def _train_all(self, signals: HeldSignals, saving: Checkpointing | None) -> list[History]:
        self._epochs_done = [len(fit.records) for fit in self._fits]
        self._told = min(len(fit.records) for fit in self._fits)
        self._emit(Started(self._told, self._goal.epochs))
        with ThreadPoolExecutor(len(self._fits)) as threads:
            futures = [threads.submit(self._train, member) for member in range(len(self._fits))]
            try:
                while not signals.pending:
                    done, waiting = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
                    if not waiting or any(future.exception() for future in done):
                        break
            finally:
                for trainer, future in zip(self._trainers, futures, strict=True):
                    if not future.done():
                        trainer.interrupt()
        self._emit(Stopped())
        errors = [error for future in futures if (error := future.exception())]
        if not errors:
            return [future.result() for future in futures]
        for fit, future in zip(self._fits, futures, strict=True):
            if not future.exception():
                fit.save_last()
        if signals.pending and saving:
            self._emit(saved_note(as_path(saving.path)))
        signals.deliver()
        # The cause, and not the interruptions that followed from it.
        raise min(errors, key=lambda error: isinstance(error, KeyboardInterrupt))

    def _train(self, member: int) -> History:
        with self._turns.taken():
            history = self._fits[member].train()
        with self._lock:
            self._running.discard(member)
            self._tell_of_epochs()
        return history

    def _hear(self, member: int, event: Event) -> None:
        with self._lock:
            match event:
                case Advanced(epochs_done):
                    self._epochs_done[member] = epochs_done
                    self._emit(Advanced(fmean(self._epochs_done)))
                case EpochRecord():
                    self._tell_of_epochs()
                case Note():
                    self._emit(event)
        if isinstance(event, Advanced):
            self._turns.pass_on()

    def _tell_of_epochs(self) -> None:
        """Emit the epochs that every member has finished, or has stopped before."""
        counts = [len(fit.records) for fit in self._fits]
        for epoch in range(
            self._told, min((counts[n] for n in self._running), default=max(counts))
        ):
            self._emit(self._mean_of_epoch(epoch))
            self._told = epoch + 1

    def _mean_of_epoch(self, index: int) -> EpochRecord:
        """A member that has stopped counts with its last figures."""
        records = [fit.records[min(index, len(fit.records) - 1)] for fit in self._fits]
        return replace(mean_record(records), epoch=index + 1)

    def _emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)


def mean_record(records: Sequence[EpochRecord]) -> EpochRecord:
    """Each figure is the mean over the records that have it."""
    epochs, *figures = zip(*map(astuple, records), strict=True)
    known = ([value for value in each if value is not None] for each in figures)
    return EpochRecord(max(epochs), *(fmean(each) if each else None for each in known))  # type: ignore[arg-type]


class _Turns:
    """A semaphore that serves threads in the order in which they came."""

    def __init__(self, at_once: int) -> None:
        self._changed, self._drawn, self._called = threading.Condition(), 0, at_once

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._queue(gives_back=False)
        try:
            yield
        finally:
            with self._changed:
                self._call_next()

    def pass_on(self) -> None:
        self._queue(gives_back=True)

    def _queue(self, gives_back: bool) -> None:
        with self._changed:
            if gives_back:
                self._call_next()
            self._drawn = ticket = self._drawn + 1
            self._changed.wait_for(lambda: ticket <= self._called)

    def _call_next(self) -> None:
        self._called += 1
        self._changed.notify_all()
