"""Ranks a sweep's trials, and writes them as a table. Test data has no part in the ranking."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from april_bp.core.errors import BackendError
from april_bp.core.files import csv_bytes
from april_bp.core.terminal import spreadsheet_text
from april_bp.models.model import Model
from april_bp.runs.setting_kinds import as_text
from april_bp.runs.settings import SETTINGS
from april_bp.sweeps.trials import FINDINGS, FINISHED, Trial
from april_bp.training.metrics import METRICS


@dataclass(frozen=True)
class SweepResults:
    """`trials` are in the grid's order, and `ranked` has the finished ones from the best down.

    `model` is the best trial's. If no trial finished, it and `best` are None.
    """

    trials: Sequence[Trial]
    ranked: Sequence[Trial]
    ranked_by: str
    model: Model | None

    @property
    def best(self) -> Trial | None:
        return self.ranked[0] if self.ranked else None

    def to_frame(self) -> Any:
        """Return results.csv as a pandas frame: a row for each trial."""
        try:
            import pandas
        except ImportError as error:
            raise BackendError("to_frame needs pandas: pip install pandas") from error
        first, trials = self.trials[0].settings, self.trials
        varied = [n for n in SETTINGS if any(t.settings.get(n) != first.get(n) for t in trials)]
        header, *rows = _rows(trials, Ranking(trials), varied)
        return pandas.DataFrame(rows, columns=header)

    def __repr__(self) -> str:
        return f"SweepResults({len(self.trials)} trials, best={self.best!r})"


class Ranking:
    """Trials that differ in their seed alone are ranked together, by their mean.

    Settings that did not finish with every seed come after those that did.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.measure = _measure(trials)
        groups: dict[str, list[Trial]] = {}
        for trial in trials:
            groups.setdefault(_without_seed(trial), []).append(trial)
        self.has_seeds = len(groups) < len(trials)
        self.ranked: list[Trial] = []
        self.rank: dict[str, int] = {}  # by trial; a group shares one
        self.mean: dict[str, float | None] = {}
        finished = [
            (len(done) < len(group), done)
            for group in groups.values()
            if (done := [trial for trial in group if trial.status == FINISHED])
        ]
        finished.sort(key=lambda entry: (entry[0], self._score(entry[1])))
        for rank, (_, group) in enumerate(finished, start=1):
            for trial in sorted(group, key=lambda trial: self._score([trial])):
                self.ranked.append(trial)
                self.rank[trial.id], self.mean[trial.id] = rank, _mean(group, self.measure)

    def _score(self, group: Sequence[Trial]) -> tuple[float, float]:
        """Less is better. The validation loss breaks a tie."""
        mean = _mean(group, self.measure)
        sign = METRICS.get(self.measure.removeprefix("validation_"), 1)
        score = math.inf if mean is None else sign * float(f"{mean:.12g}")
        return score, _mean(group, "validation_loss") or 0.0


def table(trials: Sequence[Trial], ranking: Ranking, varied: Sequence[str]) -> bytes:
    """Return results.csv."""
    return csv_bytes([map(_cell, row) for row in _rows(trials, ranking, varied)])


def _rows(trials: Sequence[Trial], ranking: Ranking, varied: Sequence[str]) -> list[list[Any]]:
    """The settings that vary come first, then the findings, and then the other settings."""
    named = {name for trial in trials for name in trial.settings}
    fixed = [name for name in SETTINGS if name in named and name not in varied]
    findings = {"epochs_trained" if name == "epochs" else name: name for name in FINDINGS}
    rows: list[list[Any]] = [[*varied, "rank", "mean_over_seeds", *findings, *fixed, "id"]]
    for trial in trials:
        row = [
            *(trial.settings.get(name) for name in varied),
            *(ranking.rank.get(trial.id), ranking.mean.get(trial.id)),
            *(getattr(trial, name) for name in findings.values()),
            *(trial.settings.get(name) for name in fixed),
            trial.id,
        ]
        rows.append(row)
    return rows


def _without_seed(trial: Trial) -> str:
    # The topology says all that `hidden` and `activation` do, whether or not a point names them.
    alike = dict.fromkeys(("seed", "hidden", "activation"))
    return json.dumps({**trial.settings, **alike}, sort_keys=True)


def _cell(value: Any) -> str:
    return "" if value is None else spreadsheet_text(as_text(value))


def _mean(group: Sequence[Trial], measure: str) -> float | None:
    values = [getattr(trial, measure) for trial in group]
    return None if None in values else fmean(values)


def _measure(trials: Sequence[Trial]) -> str:
    """Pick a measure that means the same in every trial, which a loss need not."""
    if all(trial.settings["metric"] == "roc_auc" for trial in trials):
        return "validation_roc_auc"
    # The least squared error is not what these two are after.
    has_own_loss = {trial.settings.get("loss") for trial in trials} in ({"poisson"}, {"quantile"})
    measures = ["validation_error", "validation_loss" if has_own_loss else "validation_rmse"]
    if all(trial.settings.get("topology", "").endswith(" tied") for trial in trials):
        measures = ["validation_loss"]  # a language model is judged by its perplexity, exp(loss)
    for measure in measures:
        if any(getattr(trial, measure) is not None for trial in trials):
            return measure
    return "train_loss"
