"""Small data and readers for the sweeps' tests."""

import csv

import numpy as np

import april_bp as ab
from april_bp.datasets import Splits
from april_bp.sweeps.grids import points
from april_bp.sweeps.jobs import make_jobs
from april_bp.sweeps.trials import FINISHED, Trial
from april_bp.tasks import prepare


def quadrants(rows=300, shift=0.0):
    """Points whose class is whether their coordinates have the same sign. Always the same bits."""
    x = np.random.RandomState(0).uniform(-2, 2, (rows, 2)).astype(np.float32) + np.float32(shift)
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    return Splits(*(ab.Dataset(x[start::3], y[start::3]) for start in range(3)))


def jobs(grid, data=None, **fixed):
    return make_jobs(points(grid, None, 0), fixed, prepare(data or quadrants()))


def table(folder):
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stored(folder):
    """Tell each trial's file from any that replaces it."""
    files = (folder / "trials").glob("*.safetensors")
    return {path.stem: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def checkpoints(folder):
    return sorted(folder.glob("checkpoints/*/checkpoint.safetensors"))


def weights(net):
    return np.concatenate([array.ravel() for pair in net.get_weights() for array in pair])


def trial(name, status=FINISHED, settings=(), **findings):
    return Trial(name, {"metric": "loss", "seed": 0, **dict(settings)}, status, **findings)
