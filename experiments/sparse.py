"""Fits wide sparse rows with our MLPClassifier and with scikit-learn's, and stores the result.

    python -m experiments.sparse

Both get float32 rows, one seed and the default solver, so they take the same steps. Ours is first
checked against scikit-learn in float64. Each fit has a process of its own, they take turns, and the
median counts. scikit-learn gets its best number of threads, and ours its default.
"""

import argparse
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from april_bp import sklearn as ours
from experiments.harness import results

NAME = "sparse"
ROWS, INPUTS, NONZEROS, HIDDEN, EPOCHS = 4000, 100_000, 30, 16, 20
LIBRARIES = {"april_bp": ours, "scikit-learn": neural_network}


def problem() -> tuple[Any, Any]:
    """Return rows whose class is the side of a random plane."""
    random = np.random.default_rng(0)
    columns = [np.sort(random.choice(INPUTS, NONZEROS, replace=False)) for _ in range(ROWS)]
    places = np.ravel(columns).astype(np.int32), np.arange(ROWS + 1, dtype=np.int32) * NONZEROS
    x = csr_array((random.random(ROWS * NONZEROS, np.float32), *places), (ROWS, INPUTS))
    return x, x @ random.standard_normal(INPUTS) > 0


def fitted(library: str, x: Any, y: Any, epochs: int) -> Any:
    estimator = LIBRARIES[library].MLPClassifier((HIDDEN,), max_iter=epochs, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator.fit(x, y)


def difference_from_float64() -> float:
    x, y = problem()
    pair = fitted("april_bp", x, y, 3), fitted("scikit-learn", x.astype(np.float64), y, 3)
    return float(np.abs(np.subtract(*(each.predict_proba(x) for each in pair))).max())


def measure(library: str, threads: int | None) -> dict[str, float]:
    x, y = problem()
    fitted(library, x[:, :100], y, 1)  # loads what a first fit loads
    before = peak_megabytes()
    with threadpool_limits(threads):
        started, cpu = time.perf_counter(), time.process_time()
        estimator = fitted(library, x, y, EPOCHS)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    assert estimator.n_iter_ == EPOCHS
    peak = peak_megabytes()
    return {"seconds": seconds, "cpu_seconds": cpu, "megabytes": peak, "added": peak - before}


def peak_megabytes() -> float:
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def table(stored: dict[str, Any]) -> str:
    forms = {"seconds": "{:.2f} s", "cpu_seconds": "{:.2f} s", "added": "{:.0f} MB"}
    fits, size = stored["fits"], f"{ROWS:,} x {INPUTS:,}, {NONZEROS} non-zeros a row"
    rows = [[name, *(forms[key].format(fits[name][key]) for key in forms)] for name in fits]
    leads = (fits["scikit-learn"][key] / fits["april_bp"][key] for key in forms)
    work = f"{size}, {HIDDEN} units, {EPOCHS} epochs of Adam"
    header = [f"{work}, on {stored['machine']['name']}", "Fit", "CPU time", "Peak memory added"]
    return results.markdown_table([header, *rows, ["Lead", *(f"**{x:.2f}x**" for x in leads)]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=results.DEFAULT_FOLDER)
    arguments = parser.parse_args()
    series = [("april_bp", None), *(("scikit-learn", n) for n in {1, results.core_count()})]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        if not (difference := pool.submit(difference_from_float64).result()) < 1e-3:
            raise SystemExit(f"the probabilities differ from float64's by {difference:.2g}")
        rounds = [
            [pool.submit(measure, *each).result() for each in series]
            for _ in range(arguments.rounds)
        ]
    own, *peers = (
        {key: median(fit[key] for fit in fits) for key in fits[0]}
        for fits in zip(*rounds, strict=True)
    )
    stored = {
        "format_version": results.FORMAT_VERSION,
        "machine": results.describe_machine(on_gpu=False),
        "date": results.now(),
        "difference_from_float64": difference,
        "fits": {"april_bp": own, "scikit-learn": min(peers, key=lambda fit: fit["seconds"])},
    }
    results.write(arguments.results / f"{NAME}.json", stored)
    print(table(stored))


if __name__ == "__main__":
    main()
