"""History: what `fit` measured, epoch by epoch."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, overload

import numpy as np

from april_bp.backends.memory import HostArray


@dataclass(frozen=True)
class EpochRecord:
    """One epoch's figures. One that was not measured is None."""

    epoch: int  # counted from 1 over the trainer's life
    train_loss: float
    validation_loss: float | None = None
    validation_error: float | None = None
    validation_roc_auc: float | None = None
    learning_rate: float = 0.0  # of the epoch's last step
    seconds: float = 0.0  # spent training, without validation, callbacks and checkpoints


HISTORY_COLUMNS = [column.name for column in fields(EpochRecord)]


def record_rows(records: Iterable[EpochRecord]) -> HostArray:
    """Return (epochs, HISTORY_COLUMNS) float64 as files hold them, with NaN for None."""
    rows = [list(vars(record).values()) for record in records]
    return np.array(rows, np.float64).reshape(-1, len(HISTORY_COLUMNS))


def record_fields(row: Sequence[float]) -> dict[str, Any]:
    """Read such a row, or its first columns."""
    values = zip(HISTORY_COLUMNS[: len(row)], row, strict=True)
    named = {name: None if math.isnan(value) else value for name, value in values}
    return named | {"epoch": int(row[0])}


class History(Sequence[EpochRecord]):
    """The records of one run, in order.

    `best_epoch` is the number of the epoch that did best on the validation data, or None without
    any. `stop_reason` is "epochs", "patience", "time_budget" or "callback".
    """

    best_epoch: int | None
    stop_reason: str

    def __init__(
        self,
        records: Iterable[EpochRecord],
        best_epoch: int | None = None,
        stop_reason: str = "epochs",
    ) -> None:
        self._records = tuple(records)
        self.best_epoch = best_epoch
        self.stop_reason = stop_reason

    @property
    def best(self) -> EpochRecord:
        """The record of the weights that `fit` left in the net: the last, without validation."""
        return next((record for record in self if record.epoch == self.best_epoch), self[-1])

    @overload
    def __getitem__(self, index: int) -> EpochRecord: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[EpochRecord]: ...
    def __getitem__(self, index: int | slice) -> EpochRecord | Sequence[EpochRecord]:
        return self._records[index]

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return (
            f"History({len(self)} epochs, best_epoch={self.best_epoch}, "
            f"stop_reason={self.stop_reason!r})"
        )
