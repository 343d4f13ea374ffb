"""Trains MNIST by the recipe "distorted", and stores each seed's errors and time.

    python -m experiments.distorted

It is meant for a GPU. `--set epochs=2` changes a setting, and such a run is not stored.
"""

import argparse
import time
import timeit
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

import april_bp as ab
from april_bp.backends.memory import MemoryBlock
from april_bp.backends.plan import step_dtype
from april_bp.runs import settings
from april_bp.runs.run import Run
from april_bp.tasks import prepare
from april_bp.tasks.base import Prepared
from experiments.harness import results

NAME = "distorted"


def distortion_seconds(trainer: ab.Trainer, data: Any) -> float:
    """Time the distortions of one epoch alone."""
    backend, distortion = trainer._loop.backend, trainer._state.distortion
    assert distortion
    inputs, order = data._inputs(backend.dtype), np.arange(len(data), dtype=np.int32)
    warp, rows, step = (
        MemoryBlock.of(each).read(backend.side)
        for each in (distortion._warp(), order, np.zeros(1, step_dtype(backend.dtype)))
    )
    out = MemoryBlock((inputs.length, inputs.width), backend.dtype).write(backend.side)

    def distort() -> None:
        with backend.active():
            backend.distort(warp, inputs.read(backend.side), rows, out, step)

    return min(timeit.repeat(distort, number=1, repeat=5))


def measure(prepared: Prepared, given: dict[str, Any]) -> dict[str, Any]:
    """The time includes compiling, uploading the data, and validating after each epoch."""
    run = Run(prepared, settings.complete(given, prepared.splits, prepared.defaults))
    started = time.perf_counter()
    run.train()
    seconds = time.perf_counter() - started
    distorting = len(run.history) * distortion_seconds(run.trainer, prepared.splits.train)
    return {
        "seed": given["seed"],
        "execution": str(run.trainer.execution),
        "seconds": seconds,
        "distortion_share": distorting / seconds,
        **run.measures(),
    }


def table(stored: dict[str, Any]) -> str:
    runs = stored["runs"]
    forms = {
        "seconds": "{:.1f} s",
        "distortion_share": "{:.1%}",
        "validation_error": "{:.2%}",
        "test_error": "{:.2%}",
    }
    means = {name: mean(run[name] for run in runs) for name in forms} | {"seed": "Mean"}
    rows = [
        [str(run["seed"]), *(form.format(run[name]) for name, form in forms.items())]
        for run in [*runs, *[means] * (len(runs) > 1)]
    ]
    header = ["Seed", "Training", "Of that, distorting", "Validation error", "Test error"]
    return f"{results.markdown_table([header, *rows])}\n\nOn {runs[0]['execution']}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    parser.add_argument("--results", type=Path, default=results.DEFAULT_FOLDER)
    arguments = parser.parse_args()
    pairs = (each.split("=") for each in arguments.set)
    changed = {name: settings.from_text(name, text) for name, text in pairs}
    prepared, stored = prepare("mnist"), {"format_version": results.FORMAT_VERSION}
    runs: list[dict[str, Any]] = []
    for seed in arguments.seeds:
        runs.append(measure(prepared, {"recipe": NAME, "seed": seed} | changed))
        print(runs[-1], flush=True)
        if not changed:
            machine = results.describe_machine(runs[0]["execution"].startswith("cupy"))
            contents = stored | {"machine": machine, "date": results.now(), "runs": runs}
            results.write(arguments.results / f"{NAME}.json", contents)
    print(table({"runs": runs}))


if __name__ == "__main__":
    main()
