"""The defaults for recordings: accuracy and time on the sets in APRIL_BP_DATA's eeg/ folder.

    python -m experiments.recordings [--only NAME] [--seeds N] [--threads N]

It updates results/recordings.json, and fails if a target is missed. A time is that of the whole
command, from reading the compressed files to the report.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

import april_bp as ab
from experiments.harness import results

PATH = results.DEFAULT_FOLDER / "recordings.json"
MOST_SECONDS, MOST_GROWTH = 60, 12
TARGETS = {"SelfRegulationSCP1": 0.87, "JapaneseVowels": 0.97}
ALCOHOLISM = {"Alcoholism, by subject": ("--group", "subject"), "Alcoholism, by trial": ()}
STEPS = (1000, 10_000)


def train(*arguments: object) -> dict[str, Any]:
    line = [sys.executable, "-m", "april_bp", "train", *map(str, arguments), "--json", "--quiet"]
    before = os.times()
    facts = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    after = os.times()
    return {
        "accuracy": facts["test_report"]["accuracy"],
        "cv_mean": facts["test_report"]["cv_mean"],
        "topology": facts["settings"]["topology"],
        "seconds": round(after.elapsed - before.elapsed, 2),
        "cpu_seconds": round(sum(after[2:4]) - sum(before[2:4]), 2),  # of the children
    }


def cpu_seconds_for(steps: int) -> float:
    """The trial is left out, since its recurrent net sees as many steps at any length."""
    x, y = np.random.default_rng(0).normal(size=(200, steps, 6)), np.arange(200) % 2
    started = time.process_time()
    ab.train((x, y), task="sequence", hidden=64, threads=1, quiet=True)
    return round(time.process_time() - started, 2)


def runs_of(stored: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    return {name: each["runs"] for name, each in stored["sets"].items()}


def report(stored: dict[str, Any]) -> str:
    rows = [["Data", "Accuracy", "Lowest to highest", "Recurrent net chosen", "CPU seconds"]]
    for name, runs in runs_of(stored).items():
        scores = [run["accuracy"] for run in runs]
        rows.append(
            [
                name,
                f"{fmean(scores):.3f}",
                f"{min(scores):.3f} to {max(scores):.3f}",
                f"{sum('gru' in run['topology'] for run in runs)} of {len(runs)} seeds",
                f"{median(run['cpu_seconds'] for run in runs):.1f}",
            ]
        )
    text = f"{results.markdown_table(rows)}\n\nMeasured on {stored['machine']['name']}."
    if "length" in stored:
        times = (
            f"{took:.1f} s at {steps:,} steps"
            for steps, took in zip(STEPS, stored["length"], strict=True)
        )
        text += f" 200 recordings of 6 channels take {' and '.join(times)}."
    return text


def misses(stored: dict[str, Any]) -> list[str]:
    found = []
    for name in TARGETS.keys() & stored["sets"].keys():
        runs = runs_of(stored)[name]
        if fmean(run["accuracy"] for run in runs) < TARGETS[name]:
            found.append(f"{name} scores less than {TARGETS[name]}")
        if max(run["seconds"] for run in runs) >= MOST_SECONDS:
            found.append(f"{name} takes {MOST_SECONDS} s or more")
    if "length" in stored and stored["length"][1] > MOST_GROWTH * stored["length"][0]:
        found.append(f"ten times the length takes over {MOST_GROWTH} times as long")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=[*TARGETS, "Alcoholism", "length"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    given, folder = parser.parse_args(), Path(os.environ["APRIL_BP_DATA"], "eeg")
    sets: dict[str, tuple[object, ...]] = {
        name: (folder / f"{name}_TRAIN.ts.xz", "--test", folder / f"{name}_TEST.ts.xz")
        for name in TARGETS
    }
    for name, flags in ALCOHOLISM.items():
        sets[name] = (folder / "alcoholism.npz", "--task", "sequence", *flags)
    stored = results.read(PATH) | {"machine": results.describe_machine(on_gpu=False)}
    stored.setdefault("sets", {})
    for name, arguments in sets.items():
        if name.startswith(given.only or ""):
            runs = [
                train(*arguments, "--seed", seed, "--threads", given.threads)
                for seed in range(given.seeds)
            ]
            stored["sets"][name] = {"threads": given.threads, "runs": runs}
            results.write(PATH, stored)
    if given.only in (None, "length"):
        cpu_seconds_for(10)  # pays for the imports
        stored["length"] = [*map(cpu_seconds_for, STEPS)]
        results.write(PATH, stored)
    print(report(stored))
    sys.exit("\n".join(misses(stored)) or None)


if __name__ == "__main__":
    main()
