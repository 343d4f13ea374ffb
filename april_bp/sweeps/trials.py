"""Trial: what is known of one run of a sweep. Outcome: that, as a worker hands it back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from april_bp.backends.memory import HostArray
from april_bp.models.model import net_from_tensors
from april_bp.nn.network import MLP
from april_bp.training.history import EpochRecord, History, record_fields

FINISHED, DIVERGED, FAILED, PENDING = STATUSES = ("finished", "diverged", "failed", "pending")
CURVES = ("train_loss", "validation_loss", "validation_error")  # a record's first figures


@dataclass(frozen=True, slots=True)
class Trial:
    """One row of results.csv. The figures are its best epoch's, and None where not measured.

    `status` is "finished", "diverged" or "failed", and `reason` explains the last two.
    """

    id: str
    settings: Mapping[str, Any]
    status: str
    validation_error: float | None = None
    validation_loss: float | None = None
    validation_roc_auc: float | None = None
    validation_rmse: float | None = None  # for regression, where losses of two kinds must compare
    test_error: float | None = None
    test_loss: float | None = None
    train_loss: float | None = None
    epochs: int | None = None  # those that were trained
    best_epoch: int | None = None
    stop_reason: str | None = None
    seconds_per_epoch: float | None = None
    execution: str | None = None
    reason: str | None = None
    warning: str | None = None


FINDINGS = tuple(each.name for each in fields(Trial) if each.name not in ("id", "settings"))


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    # W1, b1, W2, ..., and "curves", shaped (epochs, CURVES) with NaN for None.
    # A bag's weights are its members', stacked.
    arrays: Mapping[str, HostArray] = field(default_factory=dict)
    may_pass_later: bool = False  # it was killed or lacked memory, through no fault of its settings

    def nets(self) -> list[MLP]:
        topology, folds = (self.trial.settings[name] for name in ("topology", "folds"))
        if folds == 1:
            return [net_from_tensors(topology, self.arrays)]
        stacks = {name: stack for name, stack in self.arrays.items() if name != "curves"}
        members = (
            dict(zip(stacks, own, strict=True)) for own in zip(*stacks.values(), strict=True)
        )
        return [net_from_tensors(topology, tensors) for tensors in members]

    @property
    def history(self) -> History:
        """Of a finished trial, with the figures that its curves hold."""
        curves = enumerate(self.arrays["curves"].tolist(), start=1)
        records = (EpochRecord(**record_fields([epoch, *row])) for epoch, row in curves)
        return History(records, self.trial.best_epoch, str(self.trial.stop_reason))


def setback(trial_id: str, values: Mapping[str, Any], reason: str) -> Outcome:
    return Outcome(Trial(trial_id, values, FAILED, reason=reason), may_pass_later=True)
