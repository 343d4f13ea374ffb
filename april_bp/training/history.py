"""History: what `fit` measured, epoch by epoch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import overload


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
