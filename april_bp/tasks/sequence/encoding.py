"""Turns recordings into a net's inputs: each channel is scaled, and then a front does the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory
from april_bp.datasets import Dataset
from april_bp.datasets.readers.recordings import Recordings
from april_bp.datasets.readers.table import counted
from april_bp.tasks.sequence.features import Features

MAX_SCALED = 1000  # a glitch beyond this counts as this
OTHER_UNIT = 100  # so many times larger or smaller than in training
TOO_SHORT, UNUSUAL = 10, 2  # so many times shorter than any of training's, or longer


@dataclass(frozen=True)
class Scaling:
    centers: list[float]  # of each channel
    scales: list[float]

    @classmethod
    def fit(cls, series: Sequence[HostArray]) -> Scaling:
        """Take the medians over the recordings, so that a few with artefacts change nothing."""
        centers = np.median([each.mean(axis=0, dtype=np.float64) for each in series], axis=0)
        spreads = np.sqrt([((each - centers) ** 2).mean(axis=0) for each in series])
        # A channel that is flat in most recordings gets its scale from the others.
        is_moving = spreads > 1e-12 * np.abs(centers)
        moving = map(np.compress, is_moving.T, spreads.T)
        return cls(centers.tolist(), [float(np.median(e)) if len(e) else 1.0 for e in moving])

    def size_of(self, series: Sequence[HostArray]) -> float:
        """Return the usual root mean square of a channel, as a multiple of training's."""
        squares = [np.square(each, dtype=np.float64).mean(axis=0) for each in series]
        return float(np.median(np.sqrt(squares) / np.hypot(self.centers, self.scales)))

    def apply(self, series: Sequence[HostArray]) -> list[HostArray]:
        centers, scales = np.array(self.centers), np.array(self.scales)
        scaled = ((each - centers) / scales for each in series)
        return [each.clip(-MAX_SCALED, MAX_SCALED).astype(np.float32) for each in scaled]


@dataclass(frozen=True)
class Steps:
    """For a recurrent net: the mean of each `pool` steps."""

    pool: int

    def dataset(self, series: Sequence[HostArray], y: HostArray) -> Dataset:
        lengths = np.array([-(-len(each) // self.pool) for each in series])
        shape = len(series), int(lengths.max()), series[0].shape[1]
        require_memory(4 * int(np.prod(shape)), f"the recordings, padded to {shape},")
        x = np.zeros(shape, np.float32)
        for row, values in zip(x, series, strict=True):
            starts = np.arange(0, len(values), self.pool)
            sizes = np.diff(starts, append=len(values))[:, None]
            row[: len(starts)] = np.add.reduceat(values, starts) / sizes
        return Dataset(x, y, lengths=lengths if np.ptp(lengths) else None)


@dataclass(frozen=True)
class Flat:
    """For a dense net on the values themselves: the first step's, then the second's, and so on."""

    steps: int

    def dataset(self, series: Sequence[HostArray], y: HostArray) -> Dataset:
        if others := {len(each) for each in series} - {self.steps}:
            raise DataError(
                f"this net takes recordings of exactly {self.steps:,} steps, not of {min(others):,}"
            )
        return Dataset(np.stack([each.ravel() for each in series]), y)


Front: TypeAlias = Features | Steps | Flat
FRONTS: dict[str, type[Front]] = {"features": Features, "steps": Steps, "flat": Flat}


@dataclass(frozen=True)
class Encoder:
    scaling: Scaling
    front: Front
    steps: list[int]  # of training's shortest, median and longest recording

    def dataset(self, found: Recordings, y: HostArray) -> Dataset:
        shortest, _, longest = self.steps
        lengths = np.array([len(each) for each in found.series])
        usual = f"training's have {span(shortest, longest)}"
        for at in np.flatnonzero(lengths * TOO_SHORT < shortest)[:1]:
            raise found.error(at, f"{counted(lengths[at], 'step')} are too few; {usual}")
        if count := int(((lengths * UNUSUAL < shortest) | (lengths > UNUSUAL * longest)).sum()):
            found.note(
                f"{counted(count, 'recording')} of unusual length, for which the answers may be "
                f"poor: these have {span(lengths.min(), lengths.max())}, and {usual}",
                is_surprise=True,
            )
        if (size := self.scaling.size_of(found.series)) and not 1 / OTHER_UNIT < size < OTHER_UNIT:
            found.note(
                f"its values are {size:.2g} times the size of training's, so the answers may be "
                "poor; is the unit the same?",
                is_surprise=True,
            )
        return self.front.dataset(self.scaling.apply(found.series), y)

    def to_json(self) -> dict[str, Any]:
        kind = next(name for name, front in FRONTS.items() if isinstance(self.front, front))
        return asdict(self) | {"kind": kind}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Encoder:
        front = FRONTS[stored["kind"]]
        made = (
            Features.from_json(stored["front"]) if front is Features else front(**stored["front"])
        )
        return cls(Scaling(**stored["scaling"]), made, stored["steps"])


def span(shortest: int, longest: int) -> str:
    return f"{shortest:,} to " * bool(shortest != longest) + counted(longest, "step")
