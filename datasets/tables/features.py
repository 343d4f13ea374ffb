"""How one column becomes inputs of the net. Each feature is fitted on the training rows alone."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.recipes import unquoted

from .cycles import cycle

if TYPE_CHECKING:  # loading a model must not load pyarrow
    from .columns import Texts

# A scaled number passes unchanged up to this size. Beyond it only its logarithm counts, so that an
# outlier keeps its rank but cannot swamp the net. Saved models rely on this value.
LINEAR_LIMIT = 5.0
FENCE = 3  # scaling ignores how far values lie beyond this many (90% - 10%) spreads
MAX_LEVELS = 100  # of a category; rarer ones share one input
MAX_EMBEDDED_LEVELS, MIN_EMBEDDED_ROWS = 50_000, 10  # of a category; of a level
FEW_LEVELS = 10  # among so few, even a level that occurs once gets its own input


@dataclass(frozen=True)
class Number:
    """One input: compress((value - center) / scale), with `fill` for a missing value.

    Its further inputs, the flag and then the cycles', follow the first inputs of all features.
    The inputs of all bins come last.
    """

    name: str
    center: float
    scale: float
    fill: float
    is_date: bool = False
    date_order: str | None = None  # as the training file wrote its dates, if it showed
    unit: str = ""  # what followed each number in the training file
    has_flag: bool = False  # an input that is 1 where the value is missing
    cycles: Sequence[str] = ()  # of the calendar, each with inputs of its own
    bounds: Sequence[float] = ()  # (low, high), at which the first input is held
    clock: str = ""  # of durations and times of day: what 12:30 stands for
    knots: Sequence[float] = ()  # the edges of its bins, on the first input's scale

    @property
    def width(self) -> int:
        return 1 + self.further_width + len(self.knots[1:])

    @property
    def further_width(self) -> int:
        return self.has_flag + sum(cycle(name).table.shape[1] for name in self.cycles)

    @classmethod
    def fit(cls, name: str, values: HostArray, unit: str = "") -> Number:
        """Fit to the training rows' values, of which at least one is present."""
        present = values[~np.isnan(values)].astype(np.float64, copy=False)
        size = magnitude(present)
        present /= size
        # As np.quantile's "nearest", whose overhead would dominate a table of many columns.
        ranks = [round(share * (len(present) - 1)) for share in (0.1, 0.5, 0.9)]
        low, median, high = np.partition(present, ranks)[ranks]
        if high > low:
            np.clip(present, low - FENCE * (high - low), high + FENCE * (high - low), out=present)
            center, scale = present.mean(), present.std()
        else:  # most rows share one value, which becomes 0; the others typically become 2
            gaps = np.abs(present[present != median] - median)
            center, scale = median, np.median(gaps) / 2 if len(gaps) else 0
        scale = float(scale * size) or max(abs(float(center * size)), 1.0)
        return cls(name, float(center * size), scale, float(median * size), unit=unit)

    def encode(self, values: HostArray) -> HostArray:
        """Return (rows,) float32. It scales in float64, so that close large values stay apart."""
        scaled = values.astype(np.float64)
        scaled[np.isnan(scaled)] = self.fill
        if self.bounds:
            np.clip(scaled, self.bounds[0], self.bounds[1], out=scaled)
        with np.errstate(over="ignore"):
            scaled -= self.center
            scaled /= self.scale
        return compress(scaled)

    def further_inputs(self, values: HostArray) -> list[HostArray]:
        """Return (rows, inputs) arrays: the flag's, and each cycle's."""
        is_missing = np.isnan(values)
        further = [is_missing[:, None]] if self.has_flag else []
        for each in map(cycle, self.cycles):
            further.append(each.table[each.slots(np.where(is_missing, self.fill, values))])
        return further


@dataclass(frozen=True)
class Category:
    """One input for each level; then one for all pooled levels, and one for missing, if needed."""

    name: str
    levels: Sequence[str]
    has_pool: bool
    has_missing: bool

    @property
    def width(self) -> int:
        return len(self.levels) + self.has_pool + self.has_missing

    @property
    def missing_input(self) -> int:
        return self.width - 1 if self.has_missing else -1

    @classmethod
    def fit(cls, name: str, texts: Texts, rows: HostArray) -> Category:
        counts = texts.counts(rows)
        seen = np.count_nonzero(counts)
        commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        kept = commonest[counts[commonest] >= (1 if seen <= FEW_LEVELS else 2)]
        levels = sorted(texts.levels.take(kept).to_pylist())
        return cls(name, levels, bool(len(kept) < seen), bool(counts.sum() < len(rows)))

    def encode(self, texts: Texts) -> tuple[HostArray, HostArray]:
        """Return each row's input that is 1, or -1 for none; and whether its level is unknown."""
        inputs = texts.spread(
            match_levels(self.levels, texts.levels.to_pylist()), self.missing_input
        )
        is_unknown = (inputs < 0) & (texts.codes >= 0)
        if self.has_pool:
            inputs[is_unknown] = len(self.levels)
        return inputs, is_unknown


@dataclass(frozen=True)
class EmbeddedCategory(Category):
    """One input, an id for the net's embedding: `first_id` plus the place of a Category's 1."""

    first_id: int = 0

    @property
    def width(self) -> int:
        return 1

    @property
    def id_count(self) -> int:
        return super().width

    @property
    def missing_input(self) -> int:
        return self.id_count - 1

    @classmethod
    def where_needed(
        cls, name: str, texts: Texts, rows: HostArray, first_id: int
    ) -> EmbeddedCategory | None:
        counts = texts.counts(rows)
        commonest = np.argsort(-counts, kind="stable")[:MAX_EMBEDDED_LEVELS]
        kept = commonest[counts[commonest] >= MIN_EMBEDDED_ROWS]
        if len(kept) <= MAX_LEVELS:
            return None
        return cls(name, sorted(texts.levels.take(kept).to_pylist()), True, True, first_id)


@dataclass(frozen=True)
class Id:
    """One input, unchanged: a whole number below `count`, for a net that reads ids."""

    name: str
    count: int

    width = 1


Feature: TypeAlias = Number | Category | Id


def compress(scaled: HostArray) -> HostArray:
    """Keep only the logarithm of what lies beyond LINEAR_LIMIT, in place. Return float32."""
    if (far := np.flatnonzero(np.abs(scaled) > LINEAR_LIMIT)).size:
        excess = np.minimum(np.abs(scaled[far]), 1e300) - LINEAR_LIMIT
        scaled[far] = np.copysign(LINEAR_LIMIT + np.log1p(excess), scaled[far])
    return scaled.astype(np.float32)


def magnitude(values: HostArray) -> float:
    """Return a power of two near the largest value. Dividing by it is exact and safe."""
    return float(np.ldexp(1.0, np.frexp(max(values.max(), -values.min()))[1] - 1))


def match_levels(known: Sequence[str], levels: Sequence[str]) -> HostArray:
    """Return the place in `known` of each of the `levels`, or -1.

    A level that is not known as it stands matches the one known level, if there is just one, that
    is another spelling of it or the same number: programs respell TRUE, 1.0 and 007,
    and write booleans as 0 and 1.
    """
    exact = {level: index for index, level in enumerate(known)}
    similar: dict[object, int] = {}
    for level, index in () if exact.keys() >= set(levels) else exact.items():
        similar[level_key(level)] = -1 if level_key(level) in similar else index
    if similar.keys() == {"false", "true"}:
        similar |= {0: similar["false"], 1: similar["true"]}
    places = [
        exact[level] if level in exact else similar.get(level_key(level), -1) for level in levels
    ]
    return np.array(places, np.int32)


def level_key(level: str) -> Decimal | str:
    """Return a level's number, or its text whatever its case, Unicode form and final full stop."""
    level = unquoted(level)
    if level[-1:].isdigit():
        try:
            if (number := Decimal(level.replace(",", ".").replace("_", " "))).is_finite():
                return number
        except ArithmeticError:
            pass
    return unicodedata.normalize("NFKC", " ".join(level.split())).casefold().removesuffix(".")
