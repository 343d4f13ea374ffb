"""The Poisson and the quantile loss, which also say how a table's target is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets.tables.target_columns import fit_values
from april_bp.datasets.tables.targets import Values
from april_bp.tasks.table.options import TableOptions


@dataclass(frozen=True)
class ValueLoss:
    is_poisson: bool = False
    quantile: float | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        loss, ends_in_exp = settings.get("loss"), settings.get("topology", "").endswith(" exp")
        quantile = settings.get("quantile") or (0.5 if loss == "quantile" else None)
        return cls(loss == "poisson" or ends_in_exp, quantile)

    def with_task(self, options: TableOptions) -> TableOptions:
        """A few small counts would otherwise be taken for classes."""
        if not (self.is_poisson or self.quantile):
            return options
        if options.task == "classification":
            name = "poisson" if self.is_poisson else "quantile"
            raise SettingError(f"the {name} loss is for regression, not classification")
        return replace(options, task="regression")

    def fit(self, names: Sequence[str], values: HostArray, rows: HostArray) -> Values:
        """Scale the (all rows, columns) values by the training `rows`."""
        if not self.is_poisson:
            return replace(fit_values(names, values[rows]), quantile=self.quantile)
        for name, least in zip(names, np.nanmin(values, axis=0), strict=True):
            if least < 0:
                raise DataError(
                    f"the poisson loss needs targets of 0 or more, but {name!r} holds {least:g}"
                )
        means = values[rows].mean(axis=0)  # which is where an exp output starts
        return Values(list(names), [0.0] * len(names), np.where(means > 0, means, 1).tolist())

    def suited(self, defaults: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self.is_poisson:
            return defaults
        return {**defaults, "topology": defaults["topology"].removesuffix("linear") + "exp"}
