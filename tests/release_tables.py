"""A table that release 0.1.0 read otherwise than today, and the folders that it made of it.

Run from a checkout of the release, `python path/to/release_tables.py FOLDER` writes them.
"""

import sys
from pathlib import Path

import numpy as np

import april_bp as ab

ROWS = 100
GRID = {"learning_rate": [0.01, 0.02]}
SETTINGS = {"hidden": 3, "schedule_epochs": 4, "backend": "numpy"}
INPUTS = 3  # the release leaves out the temperature and the lap, and adds no flag or calendar


def table():
    random = np.random.RandomState(0)
    x = random.normal(size=ROWS).round(3)
    return {
        "x": x,
        "gaps": np.where(random.uniform(size=ROWS) < 0.2, np.nan, x.round(1)),
        "day": (np.datetime64("2024-01-01") + random.randint(0, 200, ROWS)).astype(str),
        "temperature": 20 + random.permutation(ROWS),
        "lap": [f"1:{row // 2:02}:{row % 2:02}" for row in random.permutation(ROWS)],
        "class": 1 + np.argsort(np.argsort(x)) % 26,  # a quantity to the release
    }


def write(folder):
    ab.train(table(), out=folder / "run", epochs=2, quiet=True, **SETTINGS)
    ab.sweep(table(), GRID, out=folder / "sweep", epochs=2, **SETTINGS)
    whole = ab.train(table(), epochs=4, quiet=True, **SETTINGS)
    early = ab.load(folder / "run" / "model.safetensors")
    np.savez(folder / "answers.npz", whole=whole.predict(table()), early=early.predict(table()))
    for made_anew in ("**/*.lock", "*/*.html", "*/*.csv", "*/*.png", "sweep/model.*"):
        for path in folder.glob(made_anew):
            path.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
