"""TrialRunner: trains a job, in whichever worker. Local processes and Dask's both use it."""

import math
import threading
import warnings
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.backends.sharing import sharing
from april_bp.core.errors import AprilError, DivergedError, StorageError, TooLargeError
from april_bp.models.held_out import HeldOut
from april_bp.models.model import Model, net_tensors
from april_bp.runs.folder import CHECKPOINT
from april_bp.runs.run import Run
from april_bp.sweeps.jobs import Job
from april_bp.sweeps.trials import CURVES, DIVERGED, FAILED, FINISHED, Outcome, Trial, setback
from april_bp.tasks.base import Prepared
from april_bp.training.checkpoints import Checkpointing
from april_bp.training.display import Display
from april_bp.training.events import Advanced, Event
from april_bp.training.metrics import evaluate_logits
from april_bp.training.trainer import Trainer


class RowsAlone(Prepared):
    """What a worker gets of the data. Only the best trial's model is finished by its task."""

    def review(self, model: Model, held_out: HeldOut | None) -> None:
        return None


class TrialRunner:
    """Any number of threads may run jobs at once, all on this one copy of the data.

    A trial gets `most_threads` CPU threads at most, unless its settings name a number.
    """

    def __init__(
        self,
        data: Prepared,
        checkpoints: Path | None,
        checkpoint_interval: float | None,
        *,
        most_threads: int,
        shares_gpu: bool,
    ) -> None:
        self._data, self._checkpoints, self._interval = data, checkpoints, checkpoint_interval
        self._most_threads, self._shares_gpu = most_threads, shares_gpu
        self._trainers: dict[str, list[Trainer]] = {}
        self._shares_done: dict[str, float] = {}
        self._warnings: dict[int, list[str]] = {}  # by thread
        self._is_stopping = False
        for splits in data.members or [data.splits]:
            for part in filter(None, (splits.train, splits.validation)):
                part._fingerprint()  # now, or each thread's first checkpoint would work it out

    def run(self, job: Job) -> Outcome:
        """Train a job, or go on with it. Whatever goes wrong is told in the outcome."""
        try:
            with sharing(gpu=self._shares_gpu, most_threads=self._most_threads):
                return self._train(job)
        except KeyboardInterrupt:
            return setback(job.id, job.values, "its worker was stopped")
        except (TooLargeError, StorageError) as error:
            return setback(job.id, job.values, str(error))
        except AprilError as error:
            status = DIVERGED if isinstance(error, DivergedError) else FAILED
            return Outcome(Trial(job.id, job.values, status, reason=str(error)))
        except Exception as error:  # memory ran out, or a GPU's context is spoilt for this process
            return setback(job.id, job.values, f"{type(error).__name__}: {error}")
        finally:
            self._trainers.pop(job.id, None)
            self._shares_done.pop(job.id, None)
            self._warnings.pop(threading.get_ident(), None)

    def stop(self) -> None:
        """Make every job save its checkpoint and end at the next bunch boundary."""
        self._is_stopping = True
        for trainer in chain(*self._trainers.values()):
            trainer.interrupt()

    @property
    def is_training(self) -> bool:
        return bool(self._trainers)

    def shares_done(self) -> dict[str, float]:
        return dict(self._shares_done)

    def take_over_warnings(self) -> None:
        """Record this process's warnings with the trial that causes them, and print none."""

        def record(message: Warning | str, *where: object, **more: object) -> None:
            self._warnings.setdefault(threading.get_ident(), []).append(str(message))

        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = record

    def _train(self, job: Job) -> Outcome:
        def note_progress(event: Event) -> None:
            if isinstance(event, Advanced):
                self._shares_done[job.id] = event.epochs_done / job.values["epochs"]

        run = Run(self._data, job.values, [note_progress, Display(False)])
        self._trainers[job.id] = run.trainers
        if self._is_stopping:
            raise KeyboardInterrupt
        path = self._checkpoints and self._checkpoints / job.id / CHECKPOINT
        run.train(Checkpointing(path, self._interval, True, saves_at_end=False) if path else None)
        measures: dict[str, Any] = run.measures() | {"execution": str(run.trainer.execution)}
        if run.held_out and self._data.is_cross_validated:
            measures |= _over_folds(run, run.held_out)
        elif measures["validation_loss"] is not None and measures["validation_error"] is None:
            measures["validation_rmse"] = _rmse(run)
        warning = "; ".join(dict.fromkeys(self._warnings.get(threading.get_ident(), ()))) or None
        curves = [[getattr(record, name) for name in CURVES] for record in run.history]
        arrays = {"curves": np.array(curves, np.float64), **_weights(run)}
        return Outcome(Trial(job.id, job.values, FINISHED, **measures, warning=warning), arrays)


def _weights(run: Run) -> dict[str, HostArray]:
    first, *others = (net_tensors(trainer.net) for trainer in run.trainers)
    if not others:
        return first
    return {name: np.stack([member[name] for member in (first, *others)]) for name in first}


def _over_folds(run: Run, rows: HeldOut) -> dict[str, Any]:
    """Here each member's own test fold chooses among the trials, which makes it validation."""
    with_roc_auc, objective = run.settings["metric"] == "roc_auc", run.trainer._state.objective
    found, _ = evaluate_logits(objective, rows.logits, rows.targets, rows.weights, with_roc_auc)
    measures = {f"validation_{name}": value for name, value in vars(found).items()}
    if found.error is None:
        squares = (np.subtract(*rows.answers()) ** 2).mean(axis=1)
        measures["validation_rmse"] = math.sqrt(np.average(squares, weights=rows.weights))
    return measures if run.splits.test else measures | {"test_loss": None, "test_error": None}


def _rmse(run: Run) -> float:
    # A row's mse is half the sum of its squared errors.
    loss = fmean(
        trainer._loop.evaluate(part.validation, loss="mse").loss
        for trainer, part in zip(run.trainers, run.parts, strict=True)
        if part.validation
    )
    return math.sqrt(2 * loss / run.trainer.net._topology.outputs)
