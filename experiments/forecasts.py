"""The forecasting defaults on three public series, and their time as a series grows.

    python -m experiments.forecasts [sml2010] [etth1] [melbourne] [growth]

The files are in series/, under APRIL_BP_DATA. The seconds are those of a whole `ab.train`: reading,
training, and scoring the test part.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import april_bp as ab
from experiments.harness import results

Job = tuple[str, Any, dict[str, Any]]  # a name, the data, and the options


def _file(name: str) -> Path:
    if not (path := Path(os.environ.get("APRIL_BP_DATA", "."), "series", name)).is_file():
        raise SystemExit(f"{path} is missing; APRIL_BP_DATA names the folder that holds series/")
    return path


def sml2010() -> Iterator[Job]:
    """Indoor temperature. The first file's last week validates, and the second file tests."""
    options = {"target": 3, "horizon": 12, "validation_share": 672 / 2764}
    test = _file("NEW-DATA-2.T15.txt.gz")
    yield "SML2010", _file("NEW-DATA-1.T15.txt.gz"), options | {"test": test}


def etth1() -> Iterator[Job]:
    """The usual split of 12, 4 and 4 months, with all columns standardised by the first part."""
    frame = pd.read_csv(_file("ETTh1.csv.gz"), index_col="date")
    frame = (frame - frame[:8640].mean()) / frame[:8640].std(ddof=0)
    parts = {"validation": frame[8640:11520], "test": frame[11520:14400]}
    yield "ETTh1", frame[:8640], {"target": list(frame), "horizon": 96, **parts}


def melbourne() -> Iterator[Job]:
    """Daily minimum temperatures: seven years train, one validates and two test."""
    frame = pd.read_csv(_file("daily-min-temperatures.csv"))
    parts = {"validation": frame[2555:2920], "test": frame[2920:]}
    yield "Melbourne", frame[:2555], {"horizon": 7, **parts}


def growth() -> Iterator[Job]:
    """A made-up hourly series at two lengths, for as many epochs."""
    for steps in (20_000, 200_000):
        noise = np.random.default_rng(0).normal(0, 0.3, steps)
        frame = pd.DataFrame(
            {"load": np.sin(np.arange(steps) * 2 * np.pi / 24) + noise},
            pd.date_range("2000-01-01", periods=steps, freq="h"),
        )
        yield f"{steps:,} hours", frame, {"horizon": 24, "epochs": 4}


JOBS = {job.__name__: job for job in (sml2010, etth1, melbourne, growth)}


def measure(name: str, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    started = time.perf_counter()
    report = ab.train(data, task="forecast", quiet=True, **options).report.as_dict()
    seconds = time.perf_counter() - started
    figures = {"mae": report["mae"], "mse": report["rmse"] ** 2, "coverage": report["coverage"]}
    figures |= {method: errors["mae"] for method, errors in report["baselines"].items()}
    figures = {key: round(value, 4) for key, value in figures.items()}
    return {"series": name, "origins": report["origins"], **figures, "seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=results.DEFAULT_FOLDER)
    arguments = parser.parse_args()
    machine = results.describe_machine(on_gpu=False)
    path = arguments.out / f"forecasts-{results.slug(machine['name'])}.json"
    for job in arguments.jobs:
        rows = [
            measure(name, data, options | {"seed": arguments.seed})
            for name, data, options in JOBS[job]()
        ]
        print(results.markdown_table([list(rows[0]), *([*map(str, r.values())] for r in rows)]))
        stored = {"date": results.now(), "seed": arguments.seed, "rows": rows}
        results.write(path, results.read(path) | {"machine": machine, job: stored})


if __name__ == "__main__":
    main()
