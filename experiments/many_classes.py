"""Measures the time and peak memory of commands on tables with many classes.

    python -m experiments.many_classes

It fails if a command does, or takes more than 500 MB. It also times one small evaluation; for that
line alone it can be run on any release, with `--small`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import april_bp as ab

MOST_MEGABYTES = 500
INPUTS = 16


def write_table(path: Path, rows: int, classes: int) -> Path:
    """Write rows that scatter around a centre for each class."""
    random, labels = np.random.default_rng(0), np.arange(rows) % classes
    x = random.normal(size=(classes, INPUTS))[labels] + random.normal(0, 0.3, (rows, INPUTS))
    header = ",".join([*(f"x{column}" for column in range(INPUTS)), "label"])
    form = "%.3f," * INPUTS + "c%d"
    np.savetxt(path, np.column_stack([x, labels]), form, header=header, comments="")
    return path


def measure(title: str, *arguments: object) -> bool:
    """Run a command, print what it took, and tell whether it kept within the limit."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "april_bp", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{title}: {seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB", flush=True)
    return status == 0 and megabytes <= MOST_MEGABYTES


def time_a_small_evaluation() -> None:
    net, data = ab.MLP("64 inputs 128 relu 10 softmax"), ab.datasets.load("digits").validation
    trainer, model = ab.Trainer(net), ab.Model(net)
    for title, call in {
        "validation": partial(trainer.evaluate, data),
        "validation with ROC-AUC": partial(trainer.evaluate, data, roc_auc=True),
        "report": partial(model.evaluate, data),
    }.items():
        seconds = min(timeit.repeat(call, number=10, repeat=100)) / 10
        print(f"digits, {title}: {seconds * 1e6:.0f} µs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="only time the small evaluation")
    is_small = parser.parse_args().small
    time_a_small_evaluation()
    kept = []
    for rows, classes in [] if is_small else [(30_000, 10_000), (100_000, 1000)]:
        with tempfile.TemporaryDirectory() as folder:
            table, run = write_table(Path(folder, "table.csv"), rows, classes), Path(folder, "run")
            size = f"{rows:,} rows of {classes:,} classes"
            flags = ["--task", "classification", "--epochs", 1, "--metric", "roc_auc", "--json"]
            kept.append(measure(f"train, {size}", "train", table, *flags, "--out", run))
            kept.append(measure(f"evaluate, {size}", "evaluate", run / "model.safetensors", table))
    sys.exit(not all(kept))


if __name__ == "__main__":
    main()
