"""From a table to what the nets train on, with the recipe that suits it; and back to a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.datasets import Splits
from april_bp.datasets.readers.table import counted
from april_bp.models.held_out import HeldOut
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.base import Prepared
from april_bp.tasks.forecast.forecaster import Forecaster
from april_bp.tasks.forecast.framing import Framing
from april_bp.tasks.forecast.model import ForecastModel
from april_bp.tasks.forecast.options import ForecastOptions
from april_bp.tasks.forecast.parts import Parts, read_parts
from april_bp.tasks.forecast.plot import forecast_picture
from april_bp.tasks.forecast.repairs import note_repairs
from april_bp.tasks.forecast.report import ForecastReport, score
from april_bp.tasks.forecast.residuals import Residuals
from april_bp.tasks.forecast.ridge import fit_ridge
from april_bp.tasks.forecast.stages import Stage, cut_stages
from april_bp.tasks.forecast.windows import Sample
from april_bp.tasks.table.inputs import verdict_lines

NETS, UNITS = 3, 256
STEPS, MIN_EPOCHS, MAX_EPOCHS = 4000, 4, 40
FEW_ROWS, MANY_ROWS = 1000, 10_000
MAX_TRAINED_VALUES = 1 << 23  # rows x horizon; of more windows, the nets train on a sample
MAX_JUDGED_VALUES = 1 << 21  # the same for choosing the epoch, and for the bands
TITLES = {
    "train": "On the training part, which flatters the model",
    "validation": "On the validation part",
    "test": "On the test part",
}


@dataclass(frozen=True, kw_only=True)
class PreparedForecast(Prepared):
    stages: dict[str, Stage]  # the last is the report's
    ridge: HostArray

    def model(self, net: MLP) -> Model:
        return ForecastModel(self.stages["train"].windows.framing, Forecaster(net, self.ridge))

    def held_out(self, net: MLP, members: Sequence[MLP]) -> None:
        """`review` reads the windows themselves."""

    def review(self, model: Model, held_out: HeldOut | None) -> ForecastReport:
        assert isinstance(model, ForecastModel)
        train, validation = self.stages["train"], self.stages.get("validation")
        model._forecaster.calibrate(_judged(train), validation and _judged(validation))
        return replace(score(model._forecaster, *self.stages[self._last], "auto"), part=self._last)

    def pictures(self, model: Model) -> dict[str, bytes]:
        assert isinstance(model, ForecastModel)
        assert isinstance(model.report, ForecastReport)
        sample = self.stages[self._last].sample
        return {"forecast.png": forecast_picture(model.report, model._forecaster, sample)}

    @property
    def report_title(self) -> str:
        return TITLES[self._last]

    @property
    def _last(self) -> str:
        return list(self.stages)[-1]


def prepare(data: Any, options: ForecastOptions, settings: Mapping[str, Any]) -> Prepared:
    if settings.get("quantile") or settings.get("loss") in ("quantile", "poisson"):
        raise SettingError("a forecast's loss is mae, mse or huber; its intervals give quantiles")
    parts = read_parts(data, options)
    stages = cut_stages(parts, options)
    train, framing = stages["train"].sample, stages["train"].windows.framing
    validation = _judged(stages["validation"]) if "validation" in stages else None
    ridge = fit_ridge(train, validation)
    train = train.at_most(MAX_TRAINED_VALUES // framing.horizon)
    splits = Splits(Residuals(train, ridge), validation and Residuals(validation, ridge))
    for records in parts.tables:
        note_repairs(records, framing.grid(records), framing)
    tables = [records.table for records in parts.tables]
    surprises = [text for table in tables for text in table.surprises]
    notes = [text for table in tables for text in table.notes if text not in surprises]
    nets = settings.get("folds", NETS)
    return PreparedForecast(
        splits,
        _recipe(len(train.rows), framing),
        notes=[*notes, *_summary(parts, stages, framing)],
        warnings=surprises + parts.warnings,
        members=[splits] * nets * (nets > 1),
        verdicts=parts.verdicts,
        stages=stages,
        ridge=ridge,
    )


def _judged(stage: Stage) -> Sample:
    return stage.sample.at_most(MAX_JUDGED_VALUES // stage.windows.framing.horizon)


def _recipe(rows: int, framing: Framing) -> dict[str, Any]:
    """experiments/forecasts.py measures these settings."""
    bunch_size = 32 if rows < MANY_ROWS else 128
    return {
        "topology": f"{framing.width} inputs {UNITS} relu {framing.horizon} linear",
        "loss": "mae",
        "optimizer": "adamw",
        "learning_rate": 0.0003 if rows < FEW_ROWS else 0.001,  # few rows leave ridge much as it is
        "weight_decay": 0.5,
        "schedule": "cosine",
        "dropout": 0.3,
        "bunch_size": bunch_size,
        "epochs": min(MAX_EPOCHS, max(MIN_EPOCHS, STEPS * bunch_size // rows)),
    }


def _summary(parts: Parts, stages: Mapping[str, Stage], framing: Framing) -> Iterator[str]:
    records, frequency = parts.tables[0], framing.frequency
    series = f" in {len(records.names):,} series" * bool(framing.schema.series)
    rate = frequency if framing.schema.timing.columns else "taken as steps (see --time)"
    yield f"{records.table.source}: {counted(len(records), 'row')}{series}, {rate}"
    yield from verdict_lines(records.table.names, parts.verdicts)
    clock = f", with the {' and '.join(framing.cycles)}" * bool(framing.cycles)
    yield f"{counted(framing.horizon, 'step')} ahead from the last {framing.window}{clock}"
    for name, stage in stages.items():
        stamps = getattr(parts, name).stamps
        ends = stamps[np.array([stamps.instants.argmin(), stamps.instants.argmax()])]
        span = " to ".join(frequency.written(ends))
        yield f"  {name:<10}  {span}: {counted(len(stage.origins), 'origin')}"
