"""The defaults for recordings: accuracy and time on the sets in APRIL_BP_DATA's eeg/ folder.

    python experiments/recordings.py [--seeds N] [--threads N] [--only NAME]

It prints the table of docs/recordings.md, and fails if a target is missed. A time is that of the
whole command, from reading the compressed files to the report.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import april_bp as ab

MOST_SECONDS = 60
TARGETS = {"SelfRegulationSCP1": 0.87, "JapaneseVowels": 0.97}


def command(*arguments: object) -> tuple[dict[str, Any], float]:
    started = time.perf_counter()
    line = [sys.executable, "-m", "april_bp", "train", *map(str, arguments), "--json", "--quiet"]
    printed = subprocess.run(line, capture_output=True, check=True).stdout
    return json.loads(printed), time.perf_counter() - started


def measure(title: str, seeds: int, *arguments: object) -> tuple[float, float]:
    """Print a row of the table, and return its mean accuracy and its longest time."""
    runs = [command(*arguments, "--seed", seed) for seed in range(seeds)]
    scores = [facts["test_report"]["accuracy"] for facts, _ in runs]
    recurrent = sum("gru" in facts["settings"]["topology"] for facts, _ in runs)
    spread = f" ({min(scores):.3f} to {max(scores):.3f})" * (seeds > 1)
    seconds = max(seconds for _, seconds in runs)
    print(
        f"| {title} | {fmean(scores):.3f}{spread} | {recurrent} of {seeds} | {seconds:.1f} |",
        flush=True,
    )
    return fmean(scores), seconds


def time_longer_recordings(threads: int) -> None:
    """The trial is left out, since its recurrent net sees as many steps at any length."""
    for steps in (100, 1000, 10_000):  # the first also pays for the imports
        x, y = np.random.default_rng(0).normal(size=(200, steps, 6)), np.arange(200) % 2
        started = time.process_time()
        ab.train((x, y), task="sequence", hidden=64, threads=threads, quiet=True)
        print(f"200 recordings of {steps:,} steps: {time.process_time() - started:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", choices=[*TARGETS, "alcoholism", "length"])
    given, folder = parser.parse_args(), Path(os.environ["APRIL_BP_DATA"], "eeg")
    threads, is_met = ("--threads", given.threads), True
    print("| Data | Accuracy | Recurrent net chosen | Seconds, at most |\n|---|---|---|--:|")
    for name, target in TARGETS.items():
        if given.only in (None, name):
            train, test = (folder / f"{name}_{part}.ts.xz" for part in ("TRAIN", "TEST"))
            accuracy, seconds = measure(name, given.seeds, train, "--test", test, *threads)
            is_met &= accuracy >= target and seconds < MOST_SECONDS
    if given.only in (None, "alcoholism"):
        alcoholism = (folder / "alcoholism.npz", "--task", "sequence", *threads)
        measure("Alcoholism, folds by subject", 1, *alcoholism, "--group", "subject")
        measure("Alcoholism, folds by trial", 1, *alcoholism)
    if given.only in (None, "length"):
        time_longer_recordings(given.threads)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
