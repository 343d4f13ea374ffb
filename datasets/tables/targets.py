"""What a model predicts: classes or flags under the user's own labels, or values in their units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

import numpy as np

from april_bp.backends.memory import HostArray

LABEL_TYPES = ("text", "integer", "real", "boolean")


@dataclass(frozen=True)
class Classes:
    columns: Sequence[str]  # one of labels; one for each class; or none, where no table names any
    labels: Sequence[str]  # as the training file spelled them
    label_type: str = "integer"  # what Python gets them as
    thresholds: Sequence[float] = ()  # one at most, for the probability of the second of two

    @classmethod
    def numbered(cls, count: int, columns: Sequence[str] = ()) -> Classes:
        return cls(columns, [str(number) for number in range(count)])

    def typed_labels(self) -> HostArray:
        if self.label_type == "boolean":
            return np.array([label.lower() == "true" for label in self.labels])
        if self.label_type == "text":
            return np.array(self.labels, object)
        numbers = [Decimal(label.replace(",", ".")) for label in self.labels]
        return np.array([int(n) if self.label_type == "integer" else float(n) for n in numbers])


@dataclass(frozen=True)
class Flags:
    """Several yes-or-no columns, any of which may hold at once. The net has an output for each."""

    columns: Sequence[str]
    labels: Sequence[Sequence[str]]  # each column's no and yes, as the training file spelled them
    label_type: str = "integer"
    thresholds: Sequence[float] = ()  # none, or one for each column's probability of yes

    def each(self) -> list[Classes]:
        pairs = zip(self.columns, self.labels, strict=True)
        return [Classes([name], labels, self.label_type) for name, labels in pairs]

    def typed_labels(self) -> HostArray:
        """Return (columns, 2) labels."""
        return np.stack([classes.typed_labels() for classes in self.each()])


@dataclass(frozen=True)
class Values:
    """The net learns (value - center) / scale for each column."""

    columns: Sequence[str]
    centers: Sequence[float]
    scales: Sequence[float]
    quantile: float | None = None  # that is predicted, in place of the mean

    def encode(self, values: HostArray) -> HostArray:
        return np.asarray((values - np.array(self.centers)) / np.array(self.scales))

    def decode(self, outputs: HostArray) -> HostArray:
        return np.asarray(outputs * np.array(self.scales) + np.array(self.centers))


Target: TypeAlias = Classes | Flags | Values
