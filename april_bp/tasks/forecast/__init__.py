"""Forecasts of time series. What loads pyarrow is imported on first use.

    a table -> Records -> Grid -> Windows -> ridge + nets -> forecasts, with their Bands
               read by    even    the rows   the nets learn
               a Schema   steps   of a net   what ridge leaves

A `Framing` holds all that the first three steps learn from the training part.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.answers import check_csv_name, write_csv
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.forecast.options import ForecastOptions


class ForecastTask(Task):
    names, options, options_title = ("forecast",), ForecastOptions, "Forecasts (--task forecast)"
    unused_options, own_flags = ("axes", "rate"), ("coverage",)

    def prepare(
        self, data: Any, options: ForecastOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        from april_bp.tasks.forecast.preparing import prepare

        return prepare(data, options, settings)

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        from april_bp.tasks.forecast.model import ForecastModel

        return ForecastModel._restored(net, stored)

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.forecast.answers import forecast_columns

        check_csv_name(output)
        write_csv(*forecast_columns(model, file, **flags), output)
