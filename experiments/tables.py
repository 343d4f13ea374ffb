"""Measures what `ab.train` does with tables.

    python experiments/tables.py quality    its defaults beside scikit-learn's MLP, over seeds
    python experiments/tables.py load       the time and memory to load tall and wide tables
    python experiments/tables.py cost       those to train on the tall one, and to predict a record

`quality` uses scikit-learn's bundled tables, and each NAME.train with its NAME.test in the folder
fann/ under --data-dir. Both trainers get the same training rows and are scored on the same test
rows; april_bp holds its validation part out of its share.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import april_bp as ab

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Sequence[Array]  # x and y

BUNDLED = ("iris", "wine", "breast_cancer", "digits", "diabetes", "linnerud")
WIDE = 500, 20_000  # rows and columns, as in a table of gene expressions


def read_fann(path: Path) -> Rows:
    numbers = np.array(path.read_text().split(), float)
    patterns, inputs = int(numbers[0]), int(numbers[1])
    rows = numbers[3:].reshape(patterns, -1)
    x, y = rows[:, :inputs], rows[:, inputs:]
    if not np.isin(y, (0, 1)).all():
        return x, y
    return x, y[:, 0].astype(int) if y.shape[1] == 1 else y.argmax(axis=1)


def splits_of(name: str, data_dir: Path, seed: int) -> Sequence[Rows]:
    """Return (x, y) to train on and (x, y) to test. Whole-numbered y are classes."""
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    if name not in BUNDLED:
        return [read_fann(data_dir / "fann" / f"{name}.{part}") for part in ("train", "test")]
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    strata = y if y.dtype.kind == "i" else None
    parts = train_test_split(x, y, test_size=0.25, random_state=seed, stratify=strata)
    return parts[0::2], parts[1::2]


def score(y: Array, predicted: Array) -> float:
    """Return the error in percent for classes, and else the root mean squared error."""
    if y.dtype.kind == "i":
        return 100 * np.mean(y != predicted)
    return np.sqrt(np.mean((y - predicted) ** 2))


def scikit_learn(x: Array, y: Array, seed: int) -> Any:
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    estimator = MLPClassifier if y.dtype.kind == "i" else MLPRegressor
    return make_pipeline(StandardScaler(), estimator(random_state=seed)).fit(x, y)


def april_bp(x: Array, y: Array, seed: int) -> ab.Model:
    return ab.train((x, y), test_share=0, seed=seed, quiet=True)


def quality(arguments: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    fann = sorted(path.stem for path in (arguments.data_dir / "fann").glob("*.train"))
    print("| Table | Measure | april_bp | scikit-learn | Difference |\n|---|---|---|---|---|")
    for name in arguments.tables or [*BUNDLED, *fann]:
        scores = []
        for seed in range(arguments.seeds):
            train, (x, y) = splits_of(name, arguments.data_dir, seed)
            models = (fit(*train, seed) for fit in (april_bp, scikit_learn))
            scores.append([score(y, model.predict(x)) for model in models])
        ours, theirs = np.transpose(scores)
        error = np.std(ours - theirs) / np.sqrt(max(1, len(scores) - 1))
        measure = "error, %" if y.dtype.kind == "i" else "RMSE"
        print(
            f"| {name} | {measure} | {ours.mean():.3g} | {theirs.mean():.3g} "
            f"| {round(np.mean(ours - theirs), 6):+.2g} ± {error:.1g} |",
            flush=True,
        )


def write_table(path: Path, rows: int, columns: int) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    random = np.random.default_rng(0)
    table = {f"x{index}": random.normal(size=rows).round(6) for index in range(columns)}
    table["target"] = np.where(table["x0"] > 0, "yes", "no")
    (parquet.write_table if path.suffix == ".parquet" else csv.write_csv)(pa.table(table), path)


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss would count the parent's peak
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_load(arguments: argparse.Namespace) -> None:
    """Load one file as `ab.train` does, and print the seconds and the process's peak memory."""
    from april_bp.tasks import prepare

    started = time.perf_counter()
    prepare(arguments.file)
    print(json.dumps([time.perf_counter() - started, peak_bytes()]))


def measure_cost(arguments: argparse.Namespace) -> None:
    """It uses public names alone, so that any release can be measured."""
    import pandas as pd

    warnings.simplefilter("ignore")
    started = time.perf_counter()
    ab.train(arguments.file, "target", quiet=True)
    figures = [time.perf_counter() - started, peak_bytes() / 1e6]
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{index}": random.normal(size=2000) for index in range(15)})
    frame = frame.assign(**{name: random.choice(list("vwxyz"), len(frame)) for name in "abcde"})
    model = ab.train(frame.assign(target=frame.x0 > 0), "target", epochs=1, quiet=True)
    for record in ([frame.iloc[0].to_dict()], frame[:1]):
        figures.append(
            1e3 * np.median(timeit.repeat(partial(model.predict, record), number=1, repeat=300))
        )
    print(json.dumps(figures))


def cost(arguments: argparse.Namespace) -> None:
    print("| Checkout | Training, s | Peak, MB | A record as a mapping, ms | As a frame, ms |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "table.csv"), arguments.rows, arguments.columns)
        for checkout in (Path(__file__).parents[1], *arguments.against):
            command = [sys.executable, __file__, "measure-cost", path]
            printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": checkout})
            print(f"| {checkout} |", *(f"{figure:.4g} |" for figure in json.loads(printed)))


def load(arguments: argparse.Namespace) -> None:
    print("The matrix is the table as float32. The fixed memory is that of 100 x 50 numbers.\n")
    print("| File | Matrix, MB | Seconds | Peak, MB | Fixed, MB | (Peak - fixed) / matrix |")
    print("|---|---|---|---|---|---|")
    tall = arguments.rows, arguments.columns
    for suffix, (rows, columns) in (("csv", tall), ("parquet", tall), ("csv", WIDE)):
        results = []
        for shape in ((100, 50), (rows, columns)):
            with tempfile.TemporaryDirectory() as folder:
                write_table(path := Path(folder, f"table.{suffix}"), *shape)
                command = [sys.executable, __file__, "measure-load", path]
                results.append(json.loads(subprocess.check_output(command)))
        (_, fixed), (seconds, peak) = results
        matrix = 4 * rows * columns
        print(
            f"| {suffix}, {rows:,} x {columns:,} | {matrix / 1e6:.0f} | {seconds:.1f} "
            f"| {peak / 1e6:.0f} | {fixed / 1e6:.0f} | {(peak - fixed) / matrix:.2f} |"
        )


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("quality")
    command.add_argument("tables", nargs="*", help="by default all")
    command.add_argument("--seeds", type=int, default=10)
    command.add_argument("--data-dir", type=Path, default=os.environ.get("APRIL_BP_DATA", "."))
    command.set_defaults(run=quality)
    for name, run, measure in (("load", load, measure_load), ("cost", cost, measure_cost)):
        command = commands.add_parser(f"measure-{name}")
        command.add_argument("file", type=Path)
        command.set_defaults(run=measure)
        command = commands.add_parser(name)
        command.add_argument("--rows", type=int, default=1_000_000)
        command.add_argument("--columns", type=int, default=50)
        command.set_defaults(run=run)
    command.add_argument("--against", type=Path, nargs="*", default=[], help="built checkouts")
    arguments = parser.parse_args(words)
    arguments.run(arguments)


if __name__ == "__main__":
    main()
