"""ForecastModel: forecasts for a user's table, from its end or from each of its rows."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import DataError, DataWarning, SettingError
from april_bp.core.files import PathLike
from april_bp.core.machine import require_memory
from april_bp.core.terminal import warn
from april_bp.datasets.readers.table import Table, counted, listing
from april_bp.models.intervals import COVERAGE
from april_bp.models.model import Model, _read_options
from april_bp.nn.network import MLP
from april_bp.tasks.forecast.bands import COVERAGES, Bands
from april_bp.tasks.forecast.forecaster import Forecaster
from april_bp.tasks.forecast.framing import Framing
from april_bp.tasks.forecast.repairs import note_repairs
from april_bp.tasks.forecast.report import ForecastReport, score
from april_bp.tasks.forecast.times import ranks_within
from april_bp.tasks.forecast.windows import Windows


class ForecastModel(Model):
    """Its methods take a file or a frame with the columns that it was trained on."""

    _task, _report_type = "forecast", ForecastReport

    def __init__(self, framing: Framing, forecaster: Forecaster) -> None:
        super().__init__(forecaster.net)
        if (last := self.net._topology.output_activation) != "linear":
            raise SettingError(
                f"a forecast's net adds to ridge's forecast, so it must end in linear, not {last}"
            )
        self._framing, self._forecaster = framing, forecaster

    @property
    def horizon(self) -> int:
        return self._framing.horizon

    @property
    def window(self) -> int:
        """The number of steps that a forecast reads."""
        return self._framing.window

    @property
    def columns(self) -> list[str]:
        return list(self._framing.schema.wishes)

    def __repr__(self) -> str:
        targets = listing(self._framing.schema.targets)
        return f"<ForecastModel of {targets}: {self.horizon} steps from {self.window}>"

    def predict(self, data: Any, *, backend: str = "auto", **reading: Any) -> HostArray:
        """Return (horizon, targets): the steps after the last row.

        A model with `series` returns (series, horizon, targets), in the order of their first rows.
        """
        return np.asarray(self._next_steps(data, COVERAGE, backend, reading)[0])

    def predict_interval(
        self, data: Any, coverage: float = COVERAGE, *, backend: str = "auto", **reading: Any
    ) -> tuple[HostArray, HostArray]:
        """Return the lower and the upper ends, each shaped as `predict`'s answer."""
        _, lower, upper = self._next_steps(data, coverage, backend, reading)
        return lower, upper

    def backtest(
        self, data: Any, start: int | None = None, *, backend: str = "auto", **reading: Any
    ) -> HostArray:
        """Return (origins, horizon, targets). Entry k is `predict` of the first `start + k` rows.

        `start` is by default the window. Several series follow each other, each from its own start.
        """
        start = checks.whole_number("start", self.window if start is None else start, 1)
        windows, table = self._read(data, reading)
        grid = windows.grid
        origins = np.sort(grid.cells)
        origins = origins[ranks_within(grid.series[origins]) >= start - 1]
        ends = grid.series_ends()[grid.series[origins]]
        origins = origins[grid.positions[origins] + self.horizon <= grid.positions[ends]]
        if not len(origins):
            raise self._too_short(table, windows, start + self.horizon, f"a backtest from {start}")
        if start < self.window and grid.history_at(origins[0]) < self.window:
            raise SettingError(f"start must be at least {self.window}, the model's window")
        _warn(table)
        return np.asarray(self._forecasts(windows, origins, COVERAGE, backend, kinds=1)[0])

    def evaluate(
        self, data: Any, *, data_dir: PathLike | None = None, backend: str = "auto", **reading: Any
    ) -> ForecastReport:
        """Score the forecasts from every step that has a window before it and a horizon after."""
        windows, table = self._read(data, reading)
        if not len(origins := windows.origins()):
            raise self._too_short(table, windows, self.window + self.horizon, "a score")
        return score(self._forecaster, windows, origins, table, backend)

    def transform(self, data: Any, **reading: Any) -> HostArray:
        """Return the net's inputs for `predict`: a row for each target of each series."""
        windows, table = self._read(data, reading)
        return windows.cut(windows.rows(self._last_origins(windows, table))).x

    def predict_proba(self, data: Any, **_: Any) -> NoReturn:
        raise SettingError("a forecast has no class probabilities; see predict_interval")

    def export(self, path: PathLike) -> NoReturn:
        raise SettingError(
            "a forecast cannot be written as ONNX, which could not sort times and fill gaps; "
            "use the model's file with april-bp predict or ab.load"
        )

    def _stored(self) -> dict[str, Any]:
        forecaster = self._forecaster
        assert forecaster.bands
        bands = {f"band_{name}": each for name, each in forecaster.bands._asdict().items()}
        parts = {"ridge": forecaster.ridge, "net_share": forecaster.share, **bands}
        return {"framing": self._framing.to_json(), **parts}

    @classmethod
    def _restored(cls, net: MLP, stored: Mapping[str, Any]) -> Self:
        framing, ridge = Framing.from_json(stored["framing"]), stored["ridge"]
        bands = Bands(*(stored[f"band_{name}"] for name in Bands._fields))
        count, width, horizon = len(framing.schema.targets), framing.width, framing.horizon
        shapes = [ridge.shape[1:], *(each.shape for each in bands)]
        wanted = [(width + 1, horizon), (count,), (count, horizon), (count, len(COVERAGES))]
        if shapes != wanted or (net._topology.inputs, net._topology.outputs) != (width, horizon):
            raise ValueError("its arrays do not fit its columns, window and horizon")
        return cls(framing, Forecaster(net, ridge, float(stored["net_share"]), bands))

    def _read(self, data: Any, reading: Mapping[str, Any]) -> tuple[Windows, Table]:
        records = self._framing.schema.read(data, _read_options(reading))
        windows = Windows(self._framing, self._framing.grid(records))
        note_repairs(records, windows.grid, self._framing)
        return windows, records.table

    def _next_steps(
        self, data: Any, coverage: float, backend: str, reading: Mapping[str, Any]
    ) -> HostArray:
        windows, table = self._read(data, reading)
        found = self._forecasts(windows, self._last_origins(windows, table), coverage, backend)
        _warn(table)
        return found if self._framing.schema.series else found[:, 0]

    def _forecasts(
        self, windows: Windows, origins: HostArray, coverage: float, backend: str, kinds: int = 3
    ) -> HostArray:
        """Return (kinds, origins, horizon, targets): the values, the lower and the upper ends."""
        coverage = checks.real_number("coverage", coverage, positive=True, below=1)
        rows, done = windows.rows(origins), 0
        require_memory(8 * kinds * len(rows) * self.horizon, f"{len(origins):,} forecasts")
        found = np.empty((kinds, len(rows), self.horizon))
        for part, forecasts in self._forecaster.forecasts(windows, rows, backend, coverage):
            found[:, done : (done := done + len(part))] = forecasts[:kinds]
        return found.reshape(kinds, len(origins), -1, self.horizon).swapaxes(2, 3)

    def _last_origins(self, windows: Windows, table: Table) -> HostArray:
        """Return each series' last step; with known columns, the last one that has a target."""
        grid, schema = windows.grid, self._framing.schema
        origins = grid.series_ends()
        for series, target in np.argwhere(grid.seen[origins] < 0)[:1]:
            name = schema.targets[target]
            raise DataError(f"{table.source}{grid.called(series)} has no value of {name!r}")
        if schema.known:
            origins = grid.seen[origins].max(axis=1)
            counts = np.cumsum(grid.is_known)
            ahead = counts[np.minimum(origins + self.horizon, grid.last[origins])] - counts[origins]
            for series in np.flatnonzero(ahead < self.horizon)[:1]:
                origin = origins[series]
                is_there = grid.is_known[origin + 1 : grid.last[origin] + 1]
                step = 1 + int(np.append(is_there, False).argmin())
                times = grid.times_from(self._framing.frequency, origins[[series]], range(step + 1))
                raise DataError(
                    f"the model needs {listing([each.name for each in schema.known])} for each of "
                    f"the {counted(self.horizon, 'step')} ahead, and {table.source}"
                    f"{grid.called(series)} has that for {ahead[series]}; add the others, such as "
                    f"{times[-1]}, with their times and with the targets left empty"
                )
        if (history := grid.history_at(origins)).max() < self.window:
            raise DataError(
                f"{table.source} is too short: a forecast reads the last {self.window} steps, and "
                f"it has {history.max()}; bring more, or train with a smaller --window"
            )
        for series in np.flatnonzero(origins - grid.first[origins] + 1 < self.window)[:1]:
            table.note(
                f"the last {self.window} steps are not all there{grid.called(series)}; the "
                "earliest value stands in for the others",
                is_surprise=True,
            )
        for series, target in np.argwhere(grid.seen[origins] < origins[:, None])[:1]:
            table.note(
                f"the last row{grid.called(series)} lacks {schema.targets[target]!r}, so its "
                "forecast rests on an earlier value, and is less sure than its interval says",
                is_surprise=True,
            )
        return origins

    def _too_short(self, table: Table, windows: Windows, least: int, what: str) -> DataError:
        longest = int((windows.grid.last - windows.grid.first).max()) + 1
        return DataError(
            f"{table.source} is too short: {what} takes {least:,} steps in a row, with the "
            f"horizon of {self.horizon}, and it has {longest:,}"
        )


def _warn(table: Table) -> None:
    for surprise in table.surprises:
        warn(surprise, DataWarning)
