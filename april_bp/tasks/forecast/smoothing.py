"""Classical forecasts as weights on a window. Ridge regression shrinks towards the best of them.

forecast[h] = level + h * slope + profile[h mod season]

Each term is linear in the window, so each is held as its weights: the last axis is the window's.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from april_bp.backends.memory import HostArray

LEVEL_DECAYS = (0, 0.4, 0.7, 0.9, 1)  # a step; 0 is the last value, and 1 the mean
PROFILE_DECAYS = (0, 0.6, 1)  # a season; 0 is the last season
SLOPE_SHARES = (0, 0.5, 1)


def smoothers(window: int, season: int, horizon: int) -> Iterator[HostArray]:
    """Yield (window, horizon) weights, with the season and without."""
    ages, ahead = np.arange(window)[::-1], np.arange(1, horizon + 1)
    forms = [(1, 0.0)] + [(season, decay) for decay in PROFILE_DECAYS if 1 < season <= window]
    for (period, profile_decay), share in product(forms, SLOPE_SHARES):
        # From the first period's mean to the last one's.
        slope = 1.0 * (ages < period) - (ages >= window - period)
        slope *= share / period / max(1, window - period)
        phases = -ages % period
        profile = (phases == np.arange(period)[:, None]) * profile_decay ** (ages // period)
        profile = _mean(profile, ages, slope)  # (period, window)
        for decay in LEVEL_DECAYS:
            recent = decay**ages / np.sum(decay**ages)
            level = _mean(recent, ages, slope) - np.bincount(phases, recent, period) @ profile
            yield (level + np.outer(ahead, slope) + profile[ahead % period]).T


def _mean(weights: HostArray, ages: HostArray, slope: HostArray) -> HostArray:
    """Return a weighted mean of the values, each carried along the slope to the origin."""
    weights = weights / weights.sum(axis=-1, keepdims=True)
    return np.asarray(weights + (weights @ ages)[..., None] * slope)
