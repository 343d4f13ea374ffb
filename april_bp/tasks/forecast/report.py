"""ForecastReport: the errors from every origin, beside those of three simple forecasts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import page
from april_bp.core.errors import DataError
from april_bp.datasets.readers.table import LISTED, Table, counted, listing
from april_bp.models.intervals import COVERAGE
from april_bp.models.measures import Measures, aligned, written
from april_bp.tasks.forecast.forecaster import Forecaster
from april_bp.tasks.forecast.windows import Windows

METHODS = {
    "model": "this model",
    "last_value": "the last value",
    "seasonal": "the seasonal value",
    "ridge": "ridge",
}
TIE = 1e-3  # a baseline wins by more than this share of the error


@dataclass(frozen=True)
class ForecastReport(Measures):
    """Means over all origins, steps and targets, in the targets' units. Gaps are never scored."""

    origins: int
    horizon: int
    season: int  # steps; 1 where there is none, and the seasonal value is the last
    mae: float
    rmse: float
    coverage: float  # of the 90% intervals
    net_share: float  # of the nets' correction to ridge, as far as validation bore it out
    baselines: dict[str, dict[str, float]]  # the mae and rmse of each
    best: str  # of METHODS, by its mae
    mae_by_step: dict[str, list[float | None]]  # for each of METHODS
    mae_by_target: dict[str, dict[str, float]]  # the same
    part: str | None = None  # that a run's report is on: test, else validation, else train
    notes: Sequence[str] = field(default=(), compare=False)

    def _headline(self) -> dict[str, float]:
        return {"mae": self.mae}

    def __str__(self) -> str:
        tables = "\n\n".join(map(aligned, self._tables()))
        return "\n".join([self._extent, tables, *self._findings()])

    def _html(self) -> str:
        tables, findings = map(page.table, self._tables()), " ".join(self._findings())
        return "\n".join([page.aside(self._extent), *tables, f"<p>{page.text(findings)}</p>"])

    @property
    def _extent(self) -> str:
        return f"{counted(self.origins, 'origin')}, {counted(self.horizon, 'step')} ahead"

    def _tables(self) -> Iterator[list[list[str]]]:
        errors = {"model": {"mae": self.mae, "rmse": self.rmse}} | self.baselines
        lag = f", {self.season} steps back" if self.season > 1 else " (there is no season)"
        labelled = {METHODS[name] + lag * (name == "seasonal"): errors[name] for name in errors}
        yield [["", "MAE", "RMSE"], *_rows(labelled)]
        if len(self.mae_by_target) > 1:
            yield [["MAE", *METHODS.values()], *_rows(self.mae_by_target)[: 2 * LISTED]]

    def _findings(self) -> Iterator[str]:
        yield f"The {COVERAGE:.0%} intervals hold {self.coverage:.1%} of the values."
        if not self.net_share:
            yield "The nets added nothing on the validation part, so this model is ridge."
        if self.best != "model":
            lead = 1 - self.baselines[self.best]["mae"] / self.mae
            yield f"{METHODS[self.best].capitalize()} wins: its MAE is {lead:.1%} lower."
        elif lost := [name for name, own in self.mae_by_target.items() if _best(own) != "model"]:
            yield f"A simpler forecast wins on {listing(lost)}."


def _rows(errors: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    return [[name, *(written(e, ".4g") for e in own.values())] for name, own in errors.items()]


def score(
    forecaster: Forecaster, windows: Windows, origins: HostArray, table: Table, backend: str
) -> ForecastReport:
    framing, start = windows.framing, 1 - windows.framing.season
    counts = np.zeros((windows.targets, framing.horizon))
    sizes, squares, covered = np.zeros((len(METHODS), *counts.shape)), np.zeros(len(METHODS)), 0
    for rows, forecasts in forecaster.forecasts(windows, windows.rows(origins), backend):
        actual, last = windows.future(rows), windows.history(rows, 0)
        season = windows.history(rows, start, start + min(framing.season, framing.horizon))
        seasonal = season[:, np.arange(framing.horizon) % framing.season]
        answers = np.broadcast_arrays(forecasts.values, last, seasonal, forecasts.ridge)
        errors = np.abs(answers - actual).reshape(len(METHODS), -1, *counts.shape)
        counts += (~np.isnan(errors[0])).sum(axis=0)
        sizes += np.nansum(errors, axis=1)
        squares += np.nansum(errors**2, axis=(1, 2, 3))
        covered += int(((forecasts.lower <= actual) & (actual <= forecasts.upper)).sum())
    if not (count := counts.sum()):
        raise DataError(f"{table.source} has no value of a target to score the forecasts by")
    mae, rmse = _named(sizes.sum(axis=(1, 2)) / count), _named(np.sqrt(squares / count))
    with np.errstate(invalid="ignore"):
        by_step = sizes.sum(axis=1) / counts.sum(axis=0)
    pairs = zip(framing.schema.targets, sizes.sum(axis=2).T, counts.sum(axis=1), strict=True)
    return ForecastReport(
        *(len(origins), framing.horizon, framing.season, mae["model"], rmse["model"]),
        coverage=float(covered / count),
        net_share=forecaster.share,
        baselines={name: {"mae": mae[name], "rmse": rmse[name]} for name in list(METHODS)[1:]},
        best=_best(mae),
        mae_by_step=_named(np.where(np.isnan(by_step), np.array(None), by_step)),
        mae_by_target={name: _named(own / seen) for name, own, seen in pairs if seen},
        notes=table.notes,
    )


def _named(by_method: HostArray) -> dict[str, Any]:
    return dict(zip(METHODS, by_method.tolist(), strict=True))


def _best(errors: dict[str, float]) -> str:
    return min(errors, key=lambda name: errors[name] * (1 - TIE * (name == "model")))
