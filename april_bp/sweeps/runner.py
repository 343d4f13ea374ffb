"""Runner: trains a job, in whichever worker. Local processes and Dask's both use it."""

import math
import threading
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from april_bp import runs, settings
from april_bp.backends.base import sharing_gpu
from april_bp.backends.errors import AprilError, DivergedError, StorageError, TooLargeError
from april_bp.datasets import Dataset, Splits
from april_bp.fingerprints import fingerprint
from april_bp.history import EpochRecord
from april_bp.model import net_tensors
from april_bp.sweeps.jobs import Job
from april_bp.sweeps.trials import CURVES, DIVERGED, FAILED, FINISHED, Outcome, Trial, setback
from april_bp.trainer import Trainer


class Runner:
    """Any number of threads may run jobs at once, all on this one copy of the data.

    A trial gets `most_threads` CPU threads at most, unless its settings name a number.
    """

    def __init__(
        self,
        splits: Splits,
        checkpoints: Path | None,
        checkpoint_interval: float | None,
        *,
        most_threads: int,
        shares_gpu: bool,
    ) -> None:
        self._splits, self._checkpoints, self._interval = splits, checkpoints, checkpoint_interval
        self._most_threads, self._shares_gpu = most_threads, shares_gpu
        self._trainers: dict[str, Trainer] = {}
        self._shares_done: dict[str, float] = {}
        self._warnings: dict[int, str] = {}  # by thread
        self._is_stopping = False
        for part in filter(None, (splits.train, splits.validation)):
            fingerprint(part)  # now, or each thread's first checkpoint would work it out

    def run(self, job: Job) -> Outcome:
        """Train a job, or go on with it. Whatever goes wrong is told in the outcome."""
        try:
            with sharing_gpu() if self._shares_gpu else nullcontext():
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
        for trainer in list(self._trainers.values()):
            trainer.interrupt()

    @property
    def is_training(self) -> bool:
        return bool(self._trainers)

    def shares_done(self) -> dict[str, float]:
        return dict(self._shares_done)

    def take_over_warnings(self) -> None:
        """Record this process's warnings with the trial that causes them, and print none."""

        def record(message: Warning | str, *where: object, **more: object) -> None:
            self._warnings[threading.get_ident()] = str(message)

        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = record

    def _train(self, job: Job) -> Outcome:
        def note_progress(record: EpochRecord) -> None:
            self._shares_done[job.id] = record.epoch / job.values["epochs"]

        trainer = self._trainers[job.id] = self._trainer(job)
        if self._is_stopping:
            raise KeyboardInterrupt
        durability: dict[str, Any] = {}
        if self._checkpoints is not None:
            durability = {
                "checkpoint": self._checkpoints / job.id / runs.CHECKPOINT,
                "checkpoint_interval": self._interval,
                "final_checkpoint": False,
                "resume": True,
            }
        run = runs.train(trainer, self._splits, job.values, callbacks=[note_progress], **durability)
        measures = run.measures()
        if self._splits.validation is not None and measures["validation_error"] is None:
            measures["validation_rmse"] = _rmse(run, self._splits.validation)
        warning = self._warnings.get(threading.get_ident())
        curves = [[getattr(record, name) for name in CURVES] for record in run.history]
        arrays = {"curves": np.array(curves, np.float64), **net_tensors(trainer.net)}
        trial = Trial(
            job.id, job.values, FINISHED, **measures, execution=str(run.execution), warning=warning
        )
        return Outcome(trial, arrays)

    def _trainer(self, job: Job) -> Trainer:
        if job.values["threads"] is not None:
            return settings.build_trainer(job.values)
        if self._most_threads > 1:
            trainer = settings.build_trainer(job.values)
            if trainer.execution.threads <= self._most_threads:
                return trainer
        return settings.build_trainer(job.values | {"threads": self._most_threads})


def _rmse(run: runs.Run, data: Dataset) -> float:
    net, execution = run.model.net, run.execution
    judge = Trainer(
        net,
        loss="mse",
        backend=execution.backend,
        threads=execution.threads,
        **{name: run.settings[name] for name in ("device", "precision")},
    )
    # A row's mse is half the sum of its squared errors.
    return math.sqrt(2 * judge.evaluate(data).loss / net._layers.widths[-1])
