"""Recordings: what the readers of .ts files, EDF files and 3-D arrays make of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError

from .table import listing, name_key

MAX_RATE_RATIO = 1000


@dataclass
class Recordings:
    source: str  # what messages call them
    series: list[HostArray]  # each (steps, channels), with NaN where a value is missing
    places: list[str]  # of each in the source, such as "line 9"
    labels: list[Any] | None = None
    task: str | None = None  # classification or regression, where the labels' form tells
    channels: list[str] | None = None  # their names
    rate: float | None = None  # steps a second
    axes: str | None = None  # their order, in the array that they came from
    facts: dict[str, list[str]] = field(default_factory=dict)  # of each, such as its subject
    unfit: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shapes of other arrays
    ignored: set[str] = field(default_factory=set)  # the keys of what was left out, as asked
    notes: list[str] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)  # the notes that also deserve a warning

    @property
    def channel_count(self) -> int:
        return int(self.series[0].shape[1])

    def find(self, name: str) -> str:
        """Find the fact that a user named."""
        if similar := [fact for fact in self.facts if name_key(fact) == name_key(name)]:
            return name if name in similar else similar[0]
        for other in (each for each in self.unfit if name_key(each) == name_key(name)):
            raise DataError(
                f"{self.source} has {len(self.series):,} recordings, so {other} must be shaped "
                f"({len(self.series)},), not {self.unfit[other]}"
            )
        known = f"; it gives their {listing([*self.facts])}" * bool(self.facts)
        raise DataError(f"{self.source} does not give the {name!r} of its recordings{known}")

    def keep(self, rows: Sequence[int]) -> None:
        lists: list[list[Any]] = [self.series, self.places, self.labels or [], *self.facts.values()]
        for each in filter(None, lists):
            each[:] = [each[at] for at in rows]

    def note(self, text: str, is_surprise: bool = False) -> None:
        self.notes.append(line := f"{self.source}: {text}")
        self.surprises += [line] * is_surprise

    def error(self, index: int, problem: str) -> DataError:
        return DataError(f"{self.source}, {self.places[index]}: {problem}")


def channel_key(name: str) -> str:
    """`Fc5.` is `FC5`: some amplifiers pad names with dots."""
    return name_key(name.strip(". "))


def resampled(values: HostArray, rate: float, new_rate: float) -> HostArray:
    """Resample (steps, ...) values through a low-pass filter, so that nothing is aliased."""
    from scipy.signal import resample_poly

    if not 1 / MAX_RATE_RATIO <= new_rate / rate <= MAX_RATE_RATIO:
        raise DataError(
            f"cannot resample {rate:g} Hz to {new_rate:g} Hz; the limit is a factor of "
            f"{MAX_RATE_RATIO:,}"
        )
    up, down = Fraction(new_rate / rate).limit_denominator(MAX_RATE_RATIO).as_integer_ratio()
    # The filter's gain ripples by 0.1%, which would turn a large offset into a tone.
    level = values.mean(axis=0, dtype=np.float64)
    return np.asarray(resample_poly(values - level, up, down, padtype="edge") + level)
