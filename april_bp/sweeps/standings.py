"""Keeps results.csv and the journal current while a sweep's trials end."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from april_bp.core.errors import StorageError
from april_bp.core.files import write_atomically
from april_bp.runs.journal import WRITING_SECONDS, Journal
from april_bp.sweeps import results
from april_bp.sweeps.results import Ranking
from april_bp.sweeps.trials import PENDING, Trial
from april_bp.training.events import Advanced

WAIT_FOR_EACH_SECOND_SPENT = 200  # on the table, which grows with the sweep


class Standings:
    def __init__(
        self, path: Path, trials: Sequence[Trial], varied: Sequence[str], journal: Journal
    ) -> None:
        self._path, self._varied, self._journal = path, varied, journal
        self._trials = {trial.id: trial for trial in trials}
        self._is_stale, self._due = True, 0.0

    def add(self, trial: Trial) -> None:
        self._trials[trial.id], self._is_stale = trial, True

    def move_to(self, trials_done: float) -> None:
        if self._is_stale and (started := time.monotonic()) >= self._due:
            with suppress(StorageError):  # the last table's failure is the one that counts
                self.write(list(self._trials.values()))
            spent = time.monotonic() - started
            self._due = started + max(WRITING_SECONDS, WAIT_FOR_EACH_SECOND_SPENT * spent)
        self._journal(Advanced(trials_done))

    def write(self, trials: Sequence[Trial]) -> Ranking:
        ranking, self._is_stale = Ranking(trials), False
        best = ranking.mean[ranking.ranked[0].id] if ranking.ranked else None
        ended = sum(trial.status != PENDING for trial in trials)
        self._journal.status.measures = {"trials": ended, ranking.measure: best}
        write_atomically(self._path, results.table(trials, ranking, self._varied))
        return ranking
