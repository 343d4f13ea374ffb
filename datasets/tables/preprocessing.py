"""Preprocessing: all that a model knows about its table, and how that is stored."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..readers.options import DATE_ORDERS
from .features import Category, Feature, Id, Number
from .targets import LABEL_TYPES, Classes, Flags, Target, Values

_KINDS = {
    "number": Number,
    "category": Category,
    "id": Id,
    "classes": Classes,
    "flags": Flags,
    "values": Values,
}


@dataclass(frozen=True)
class Preprocessing:
    target: Target
    features: Sequence[Feature] | None = None  # None: the net takes its inputs as they are
    columns: Sequence[str] = ()  # all of the training table's, to place those of a headless file
    has_names: bool = False
    missing: Sequence[str] = ()  # the user's marks of a missing value, if not the usual ones

    @property
    def width(self) -> int | None:
        """The number of inputs that it makes."""
        return None if self.features is None else sum(feature.width for feature in self.features)

    def to_json(self) -> dict[str, Any]:
        features = None if self.features is None else [_tagged(part) for part in self.features]
        return {**vars(self), "target": _tagged(self.target), "features": features}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Preprocessing:
        """What `to_json` cannot give raises ValueError, TypeError, KeyError or ArithmeticError."""
        features = stored["features"] and [_untagged(part) for part in stored["features"]]
        whole = cls(**{**stored, "target": _untagged(stored["target"]), "features": features})
        whole._check()
        return whole

    def _check(self) -> None:
        texts: list[str] = [*self.columns, *self.missing, *self.target.columns]
        numbers: list[float] = []
        scales: list[float] = []
        for feature in self.features or ():
            if isinstance(feature, Number) and feature.date_order in (None, *DATE_ORDERS):
                numbers += [feature.center, feature.fill]
                scales.append(feature.scale)
                texts.append(feature.unit)
            elif isinstance(feature, Category) and {feature.has_pool, feature.has_missing} <= {
                True,
                False,
            }:
                texts += feature.levels
            elif not (isinstance(feature, Id) and type(feature.count) is int):
                raise ValueError("a feature is malformed")
            if feature.name not in self.columns:
                raise ValueError(f"the feature {feature.name!r} is not among the columns")
        if isinstance(self.target, Classes) and self.target.label_type in LABEL_TYPES:
            texts += self.target.labels
        elif isinstance(self.target, Flags) and self.target.label_type in LABEL_TYPES:
            texts += [label for no, yes in self.target.labels for label in (no, yes)]
        elif isinstance(self.target, Values) and len(self.target.centers) == len(
            self.target.scales
        ):
            numbers += self.target.centers
            scales += self.target.scales
        else:
            raise ValueError("the target is malformed")
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("a name is not text")
        if not (all(map(math.isfinite, numbers + scales)) and all(scales)):
            raise ValueError("a scale is zero or a number is not finite")
        if not isinstance(self.target, Values):
            self.target.typed_labels()


def _tagged(part: Feature | Target) -> dict[str, Any]:
    kind = next(name for name, cls in _KINDS.items() if isinstance(part, cls))
    return {"kind": kind, **asdict(part)}


def _untagged(stored: Mapping[str, Any]) -> Any:
    return _KINDS[stored["kind"]](**{name: stored[name] for name in stored if name != "kind"})
