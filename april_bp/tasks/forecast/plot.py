"""The picture of a run: the errors by step, and the last forecast beside what happened."""

import numpy as np

from april_bp.core.charts import new_figure, png
from april_bp.core.terminal import printable
from april_bp.models.intervals import COVERAGE
from april_bp.tasks.forecast.forecaster import Forecaster
from april_bp.tasks.forecast.report import METHODS, ForecastReport
from april_bp.tasks.forecast.windows import Sample


def forecast_picture(report: ForecastReport, forecaster: Forecaster, sample: Sample) -> bytes:
    """The example is the sample's last row."""
    figure, (errors, example) = new_figure(2)
    ahead = np.arange(1, report.horizon + 1)
    marker = "." if report.horizon <= 30 else None
    for name, label in METHODS.items():
        style = "-" if name == "model" else "--"
        curve = np.array(report.mae_by_step[name], float)
        errors.plot(ahead, curve, linestyle=style, marker=marker, label=label)
    errors.set(xlabel="steps ahead", ylabel="MAE", ylim=(0, None))

    windows, row = sample.windows, sample.rows[-1:]
    framing, (origin, target) = windows.framing, divmod(row[0], windows.targets)
    ((_, forecast),) = forecaster.forecasts(windows, row, "auto")
    past = windows.history(row, 1 - min(framing.window, 2 * report.horizon + 10))[0]
    actual = np.append(past, windows.future(row))
    example.plot(np.arange(1 - len(past), report.horizon + 1), actual, "0.3", label="actual")
    example.plot(ahead, forecast.values[0], "C0", marker=marker, label="forecast")
    ends = forecast.lower[0], forecast.upper[0]
    example.fill_between(ahead, *ends, color="C0", alpha=0.2, label=f"{COVERAGE:.0%} interval")
    (time,) = windows.grid.times_from(framing.frequency, np.array([origin]), range(1))
    example.set_xlabel(f"steps after {time}")
    name = framing.schema.targets[target] + windows.grid.called(windows.grid.series[origin])
    example.set_ylabel(printable(name, keep="")[:48], parse_math=False)
    for axes in (errors, example):
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend(edgecolor="none")
    return png(figure)
