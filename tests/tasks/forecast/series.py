"""Made-up series, and the least training that forecasts them."""

import numpy as np
import pandas as pd

import april_bp as ab
from april_bp.tasks import prepare

QUICK = {"task": "forecast", "folds": 1, "hidden": [8], "epochs": 2, "threads": 1, "quiet": True}


def hourly(steps=600, seed=0, start="2024-01-01", **zone):
    """A daily wave of 5 around 20, with noise of 0.3."""
    times = pd.date_range(start, periods=steps, freq="h", **zone)
    noise = np.random.default_rng(seed).normal(0, 0.3, steps)
    return pd.DataFrame({"date": times, "temp": 20 + 5 * np.sin(times.hour * np.pi / 12) + noise})


def train(data, horizon=6, **options):
    return ab.train(data, horizon=horizon, **QUICK | options)


def notes(data, horizon=3, **options):
    return "\n".join(prepare(data, {"task": "forecast", "horizon": horizon, **options}).notes)
