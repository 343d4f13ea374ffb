"""What a user can say about a forecast."""

from dataclasses import dataclass

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.datasets.readers.options import option
from april_bp.tasks.table.options import ColumnOptions, texts_of

MAX_HORIZON = MAX_WINDOW = 2048


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(ColumnOptions):
    horizon: int | None = option("The number of steps to forecast.")
    time: tuple[str, ...] = option("A column that holds the time, or a part of it.", ())
    window: int | None = option("The number of past steps that a forecast reads.")
    series: tuple[str, ...] = option("A column that names the series of each row.", ())
    known: tuple[str, ...] = option("A column whose future values are known in advance.", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("time", "series", "known"):
            vars(self)[name] = texts_of(name, getattr(self, name))
        if self.horizon is None:
            raise SettingError("a forecast needs its number of steps ahead; pass --horizon")
        vars(self)["horizon"] = checks.whole_number("horizon", self.horizon, 1, MAX_HORIZON)
        if self.window is not None:
            vars(self)["window"] = checks.whole_number("window", self.window, 2, MAX_WINDOW)
        if (total := (self.validation_share or 0) + (self.test_share or 0)) >= 1:
            raise SettingError(
                f"the validation and test shares add up to {total:g}; keep them below 1"
            )
        if self.validation is not None and self.test_share:
            raise SettingError(
                "the test part must follow the validation rows in time, so give it with --test"
            )
