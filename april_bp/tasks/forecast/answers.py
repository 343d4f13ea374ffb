"""The columns that `april-bp predict` writes: a row for each step of each series."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.models.intervals import COVERAGE
from april_bp.models.model import Model
from april_bp.tasks.answers import as_texts
from april_bp.tasks.forecast.model import ForecastModel


def forecast_columns(
    model: Model, data: Any, *, backend: str, coverage: float = COVERAGE, **reading: Any
) -> tuple[dict[str, HostArray], list[str]]:
    """Return the columns, and notes on the reading."""
    assert isinstance(model, ForecastModel)
    windows, table = model._read(data, reading)
    origins = model._last_origins(windows, table)
    found = model._forecasts(windows, origins, coverage, backend)
    grid, schema, frequency = windows.grid, model._framing.schema, model._framing.frequency
    series = grid.series[origins].repeat(model.horizon)
    columns = {
        name: as_texts([each[at] for each in grid.names])[series]
        for at, name in enumerate(schema.series)
    }
    time = "".join(schema.timing.columns) or "step"
    time = time if len(schema.timing.columns) < 2 else "time"
    times = grid.times_from(frequency, origins, range(1, model.horizon + 1))
    answers = {time: np.array(times, object)}
    for at, target in enumerate(schema.targets):
        suffix, values = f"_{target}" * (len(schema.targets) > 1), found[..., at].reshape(3, -1)
        names = (name + suffix for name in ("prediction", "lower", "upper"))
        answers |= zip(names, values, strict=True)
    named = {f"series_{name}" if name in answers else name: each for name, each in columns.items()}
    return named | answers, table.notes
