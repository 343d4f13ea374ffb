"""Measures `--task clean` with its defaults: errors, time and peak memory.

    python -m experiments.pages [office] [print] [handwriting] [a4] [picture] [--backend NAME]

`office` needs NoisyOffice as pages/{train,test}/{noisy,clean} in APRIL_BP_DATA. The other pages are
drawn. `picture` draws the README's picture anew, with the net of `print`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments import drawn_pages
from experiments.harness import results

CASES = ("office", "print", "handwriting", "a4", "picture")
PARTS = ("train", "test")
WRITERS = {"print": drawn_pages.printed, "handwriting": drawn_pages.handwritten}
A4 = (3508, 2480)  # at 300 dpi
PICTURE = Path(__file__).parents[1] / "docs" / "plots" / "page-before-and-after.png"
# A child starts with its parent's peak memory, so a small process stands between.
LAUNCHER = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "april_bp", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(*arguments: object) -> tuple[str, dict[str, float]]:
    """Return its output, and what it took from start to exit."""
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, arguments)])
    seconds = time.perf_counter() - started
    *lines, peak = output.decode().splitlines()
    megabytes = int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return "\n".join(lines), {"seconds": round(seconds, 2), "megabytes": round(megabytes)}


def drawn(folder: Path, case: str) -> Path:
    for seed, (part, count) in enumerate(zip(PARTS, (12, 8), strict=True)):
        noisy, clean = drawn_pages.pairs(count, (400, 480), WRITERS[case], seed=seed)
        drawn_pages.save(folder / part / "noisy", noisy)
        drawn_pages.save(folder / part / "clean", clean)
    return folder


def accuracy(data: Path, run: Path, *flags: object) -> dict[str, Any]:
    train, test = ([data / part / "noisy", "--target", data / part / "clean"] for part in PARTS)
    _, cost = command("train", *train, "--task", "clean", "--out", run, "--quiet", *flags)
    report, _ = command("evaluate", run / "model.safetensors", *test, "--json")
    return cost | json.loads(report)


def a4_costs(folder: Path, model: Path, backend: str) -> dict[str, Any]:
    scans = drawn_pages.pairs(1, A4, scale=2)[0]
    costs = {}
    for count in (1, 10):
        pages = drawn_pages.save(folder / f"a4-{count}", scans * count)
        flags = ["--output", pages / "cleaned", "--backend", backend]
        costs[f"a4 x {count}"] = command("predict", model, pages, *flags)[1]
    return costs


def draw_picture(folder: Path, model: Path) -> None:
    scan = drawn_pages.pairs(1, (200, 420), seed=5)[0][0]
    command("predict", model, drawn_pages.save(folder / "shown", [scan]), "--output", folder)
    with Image.open(folder / "1.png") as cleaned:
        Image.fromarray(np.hstack([scan, cleaned])).save(PICTURE, optimize=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "cases", nargs="*", help=f"of {', '.join(CASES)}; by default the first four"
    )
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--epochs", help="fewer than the default, for a quick look")
    parser.add_argument("--results", type=Path, default=results.DEFAULT_FOLDER)
    given = parser.parse_args(arguments)
    cases = given.cases or ["office", "print", "handwriting", "a4"]
    if unknown := set(cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}")
    flags = ["--backend", given.backend, *(["--epochs", given.epochs] if given.epochs else [])]
    figures: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wanted = {*cases, "print"} if "picture" in cases else set(cases)
        trained = [case for case in ("office", *WRITERS) if case in wanted] or ["print"]
        for case in trained:
            office = Path(os.environ.get("APRIL_BP_DATA", "."), "pages")
            data = office if case == "office" else drawn(folder / f"{case}-pages", case)
            figures[case] = accuracy(data, folder / case, *flags)
        if "a4" in cases:  # with the last net: handwriting's has the wider window
            figures |= a4_costs(folder, folder / trained[-1] / "model.safetensors", given.backend)
        if "picture" in cases:
            draw_picture(folder, folder / "print" / "model.safetensors")
    for case, figure in figures.items():
        print(f"{case}: {json.dumps(figure)}")
    if not given.epochs:
        machine = results.describe_machine(on_gpu=given.backend == "cupy")
        path = given.results / f"pages-{results.slug(machine['name'])}.json"
        results.write(path, results.read(path) | {"machine": machine} | figures)


if __name__ == "__main__":
    main()
