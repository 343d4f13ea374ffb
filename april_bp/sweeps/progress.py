"""Shows a sweep's progress and time left on standard error: a bar, or else plain lines."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from april_bp.core.terminal import Bar, is_terminal, tell
from april_bp.sweeps.jobs import Job, describe
from april_bp.sweeps.results import Ranking
from april_bp.sweeps.standings import Standings
from april_bp.sweeps.trials import FINISHED, Trial


class Progress:
    def __init__(
        self, jobs: Sequence[Job], reused: int, is_shown: bool, standings: Standings
    ) -> None:
        self._is_shown, self._reused, self._standings = is_shown, reused, standings
        self._count, self._ended = len(jobs) + reused, reused
        self._cost, self._cost_ended, self._cost_under_way = sum(j.cost for j in jobs), 0.0, 0.0
        self._started = time.monotonic()
        self._bar: Bar | None = None

    def __enter__(self) -> Self:
        self._print(f"trials: {self._count}, of which {self._reused} are already in the folder")
        if self._is_shown and self._cost and is_terminal():
            self._bar = Bar(self._cost)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()

    def move_to(self, cost_under_way: float) -> None:
        """Take note of how much of the running trials' cost is done."""
        self._cost_under_way = cost_under_way
        share = min(1.0, (self._cost_ended + cost_under_way) / self._cost)
        self._standings.move_to(self._reused + share * (self._count - self._reused))
        if self._bar:
            self._bar.update(self._cost_ended + cost_under_way, self._state())

    def report(self, job: Job, trial: Trial) -> None:
        self._standings.add(trial)
        self._ended += 1
        self._cost_ended += job.cost
        self._cost_under_way = max(0.0, self._cost_under_way - job.cost)
        if trial.status != FINISHED:
            result = f"{trial.status} ({trial.reason})"
        elif Ranking([trial]).measure == "validation_loss":
            result = f"validation loss {trial.validation_loss:.4g}"
        elif trial.validation_error is not None:
            result = f"validation error {trial.validation_error:.2%}"
        elif trial.validation_rmse is not None:
            result = f"validation RMSE {trial.validation_rmse:.4g}"
        else:
            result = f"train loss {trial.train_loss:.4g}"
        state = "" if self._bar else f"[{self._state()}] "
        self._print(f"{state}{describe(job.point)}: {result}")

    def _state(self) -> str:
        state, done = f"{self._ended}/{self._count}", self._cost_ended + self._cost_under_way
        if not done or self._ended == self._count:
            return state
        left = (time.monotonic() - self._started) * max(0.0, self._cost - done) / done
        return f"{state}, about {timedelta(seconds=round(min(left, 1e9)))} left"

    def _print(self, line: str) -> None:
        if self._is_shown:
            tell(line)
