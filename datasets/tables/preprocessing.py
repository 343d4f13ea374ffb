"""Preprocessing: all that a model knows about its table, and how that is stored."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..readers.options import DATE_ORDERS
from .cycles import MIN_DAYS
from .durations import CLOCKS
from .features import Category, EmbeddedCategory, Feature, Id, Number
from .profiles import Profile
from .targets import LABEL_TYPES, Classes, Flags, Target, Values

_KINDS = {
    "number": Number,
    "embedded": EmbeddedCategory,
    "category": Category,
    "id": Id,
    "classes": Classes,
    "flags": Flags,
    "values": Values,
}
# Version 1 of a model's file lacks these fields, so they are left out while they are empty.
_LATER_FIELDS = ("has_flag", "cycles", "bounds", "clock", "knots", "thresholds", "quantile")


@dataclass(frozen=True)
class Preprocessing:
    target: Target
    features: Sequence[Feature] | None = None  # None: the net takes its inputs as they are
    columns: Sequence[str] = ()  # all of the training table's, to place those of a headless file
    has_names: bool = False
    missing: Sequence[str] = ()  # the user's marks of a missing value, if not the usual ones
    # What training saw, by column. Neither changes an answer, and older models have neither.
    profiles: Mapping[str, Profile] | None = None
    spellings: Mapping[str, Sequence[str]] | None = None  # other ones, of a category's levels
    weight: str = ""  # the column that weighs the rows, if any

    @property
    def width(self) -> int | None:
        """The number of inputs that it makes."""
        return None if self.features is None else sum(feature.width for feature in self.features)

    @property
    def reads_nonzeros(self) -> bool:
        """Whether its table stayed sparse, and so had no column but the targets."""
        return self.features is None and 0 < len(self.columns) == len(self.target.columns)

    @property
    def owners(self) -> list[int]:
        """For each input, the number of the feature that makes it."""
        first: list[int] = []
        further: list[int] = []
        bins: list[int] = []
        for at, feature in enumerate(self.features or ()):
            first += [at] * (1 if isinstance(feature, Number) else feature.width)
            if isinstance(feature, Number):
                further += [at] * feature.further_width
                bins += [at] * len(feature.knots[1:])
        return first + further + bins

    @property
    def embedded(self) -> list[EmbeddedCategory]:
        """They are the first features."""
        return [each for each in self.features or () if isinstance(each, EmbeddedCategory)]

    @property
    def format_version(self) -> int:
        parts = [*(self.features or ()), self.target]
        is_later = any(getattr(each, name, 0) for each in parts for name in _LATER_FIELDS)
        return 2 if is_later or self.embedded else 1

    def to_json(self) -> dict[str, Any]:
        """Return entries for a model's file. Readers of version 1 pass over all but the first."""
        features = None if self.features is None else [_tagged(part) for part in self.features]
        whole = {**vars(self), "target": _tagged(self.target), "features": features}
        beside = "profiles", "spellings", "weight"
        seen = {name: value for name in beside if (value := whole.pop(name, 0))}
        return {"preprocessing": whole, **seen}

    @classmethod
    def from_json(cls, entries: Mapping[str, Any]) -> Preprocessing:
        """What `to_json` cannot give raises ValueError, TypeError, KeyError or ArithmeticError."""
        stored = entries["preprocessing"]
        features = stored["features"] and [_untagged(part) for part in stored["features"]]
        profiles = {name: Profile(*row) for name, row in dict(entries.get("profiles", {})).items()}
        whole = replace(
            cls(**{**stored, "target": _untagged(stored["target"]), "features": features}),
            profiles=profiles or None,
            spellings=dict(entries.get("spellings", {})) or None,
            weight=entries.get("weight", ""),
        )
        whole._check()
        return whole

    def _check(self) -> None:
        texts: list[str] = [*self.columns, *self.missing, *self.target.columns, self.weight]
        numbers: list[float] = []
        scales: list[float] = []
        texts += [text for spellings in (self.spellings or {}).values() for text in spellings]
        for profile in (self.profiles or {}).values():
            numbers += [profile.low, profile.high, profile.small, profile.large]
            scales.append(profile.rows)
            texts.append(profile.symbol)
        for feature in self.features or ():
            if isinstance(feature, Number) and _is_well_formed(feature):
                numbers += [feature.center, feature.fill, *feature.bounds, *feature.knots]
                scales.append(feature.scale)
                texts.append(feature.unit)
            elif isinstance(feature, Category) and {feature.has_pool, feature.has_missing} <= {
                True,
                False,
            }:
                texts += feature.levels
                numbers.append(getattr(feature, "first_id", 0))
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
        if isinstance(self.target, Values):
            shares = [self.target.quantile or 0]
        else:
            shares, pairs = list(self.target.thresholds), self.target.typed_labels().size / 2
            if len(shares) not in (0, pairs):
                raise ValueError("the thresholds do not fit the classes")
        if not all(0 <= share < 1 for share in shares):
            raise ValueError("a threshold or quantile is not a share")


def _is_well_formed(number: Number) -> bool:
    return (
        number.date_order in (None, *DATE_ORDERS)
        and number.clock in ("", *CLOCKS)
        and isinstance(number.has_flag, bool)
        and set(number.cycles) <= MIN_DAYS.keys()
        and len(number.bounds) in (0, 2)
        and all(low < high for low, high in pairwise(number.knots))
    )


def _tagged(part: Feature | Target) -> dict[str, Any]:
    kind = next(name for name, cls in _KINDS.items() if isinstance(part, cls))
    kept = {name: value for name, value in vars(part).items() if value or name not in _LATER_FIELDS}
    return {"kind": kind, **kept}


def _untagged(stored: Mapping[str, Any]) -> Any:
    return _KINDS[stored["kind"]](**{name: stored[name] for name in stored if name != "kind"})
