"""Piecewise-linear bins, which let a net bend sharply where a column's values are dense."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray

from .features import Feature, Number
from .profiles import sample

NARROWEST = 1e-4  # in scaled values; a narrower bin would magnify float32's rounding


def knots_of(scaled: HostArray, bins: int) -> list[float]:
    """Return the edges of at most so many bins with equal shares of the rows, or none."""
    ordered = np.sort(sample(scaled))
    knots = ordered[np.linspace(0, len(ordered) - 1, bins + 1).round().astype(int)]
    knots = knots[np.diff(knots, prepend=-np.inf) > NARROWEST]
    return knots.tolist() if len(knots) > 2 else []


class Bins(NamedTuple):
    """Of all columns. A bin's input rises from -1/2 to 1/2 while the scaled number crosses it."""

    sources: HostArray  # (bins,): the input that holds that number
    middles: HostArray
    widths: HostArray

    @classmethod
    def of(cls, features: Sequence[Feature] | None) -> Bins:
        rows, source = [], 0
        for feature in features or ():
            knots = feature.knots if isinstance(feature, Number) else ()
            rows += [(source, (low + high) / 2, high - low) for low, high in pairwise(knots)]
            source += 1 if isinstance(feature, Number) else feature.width
        sources, middles, widths = np.reshape(rows, (-1, 3)).T
        return cls(sources.astype(np.int64), middles.astype(np.float32), widths.astype(np.float32))

    def fill(self, inputs: HostArray) -> None:
        """Work out the last of (rows, inputs), which are the bins', from those before them."""
        own = inputs[:, inputs.shape[1] - len(self.sources) :]
        crossed = (inputs.take(self.sources, axis=1) - self.middles) / self.widths
        np.minimum(np.maximum(crossed, -0.5), 0.5, out=own)
