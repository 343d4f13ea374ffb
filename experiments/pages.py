"""Measures `--task clean` with its defaults: errors, time and peak memory.

    python -m experiments.pages [office] [print] [handwriting] [a4] [--backend NAME]

`office` needs NoisyOffice as pages/{train,test}/{noisy,clean} in APRIL_BP_DATA. The other pages are
drawn. `print` also draws the README's picture anew.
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

import april_bp as ab
from april_bp.tasks.clean.report import FORMS
from april_bp.tasks.clean.view import THICK_WINDOW, THIN_WINDOW
from experiments import drawn_pages
from experiments.harness import results

TITLES = {"office": "NoisyOffice", "print": "Drawn print", "handwriting": "Drawn handwriting"}
CASES, USUAL = (*TITLES, "a4"), "office a4"
COSTS = ("seconds", "cpu_seconds", "megabytes", "load")
PARTS = ("train", "test")
WRITERS = {"print": drawn_pages.printed, "handwriting": drawn_pages.handwritten}
A4 = (3508, 2480)  # at 300 dpi
A4_CASES = ((THIN_WINDOW, 1), (THICK_WINDOW, 1), (THIN_WINDOW, 10))  # (window, pages)
PICTURE = Path(__file__).parents[1] / "docs" / "plots" / "page-before-and-after.png"
# A child starts with its parent's peak memory, so a small process stands between.
LAUNCHER = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "april_bp", *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""


def command(*arguments: object) -> tuple[str, dict[str, float]]:
    """Return its output, and what it took from start to exit."""
    load, started = os.getloadavg()[0], time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, arguments)])
    seconds = time.perf_counter() - started
    *lines, used = output.decode().splitlines()
    cpu_seconds, peak = map(float, used.split())
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    costs = round(seconds, 1), round(cpu_seconds, 1), round(megabytes), round(load, 1)
    return "\n".join(lines), dict(zip(COSTS, costs, strict=True))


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


def a4_costs(folder: Path, backend: str) -> dict[str, Any]:
    """The time depends on the window and not on the weights, so short runs make the nets."""
    scans, costs = drawn_pages.pairs(1, A4, scale=2)[0], {}
    small = drawn_pages.pairs(2, (400, 480))
    for window, count in A4_CASES:
        model = ab.train(small, task="clean", window=window, epochs=2, quiet=True)
        model.save(path := folder / "a4.safetensors")
        pages = drawn_pages.save(folder / f"a4-{window}-{count}", scans * count)
        flags = ["--output", pages / "cleaned", "--backend", backend]
        name = f"{count} A4 page{'s' * (count > 1)}, window {window}"
        costs[name] = command("predict", path, pages, *flags)[1]
    return costs


def draw_picture(model: Path) -> None:
    scan = drawn_pages.pairs(1, (200, 420), seed=5)[0][0]
    Image.fromarray(np.hstack([scan, ab.load(model).predict(scan)])).save(PICTURE, optimize=True)


def measured(case: str, folder: Path, backend: str) -> dict[str, Any]:
    if case == "a4":
        return a4_costs(folder, backend)
    office = Path(os.environ.get("APRIL_BP_DATA", "."), "pages")
    data = office if case == "office" else drawn(folder, case)
    figures = accuracy(data, folder / "run", "--backend", backend)
    if case == "print":
        draw_picture(folder / "run" / "model.safetensors")
    return figures


def tables(stored: dict[str, Any]) -> str:
    """Return the manual's two tables: the errors, and what the commands took."""
    trained = {title: stored[case] for case, title in TITLES.items() if case in stored}
    errors = [["Test pages", "RMSE", "PSNR, dB", "F-measure"]]
    for title, own in trained.items():
        rows = {"cleaned": own, "unchanged": own["unchanged"], "threshold": own["threshold"]}
        errors += [
            [f"{title}, {name}", *(format(row[key], FORMS[key]) for key in FORMS)]
            for name, row in rows.items()
        ]
    commands = {f"`train`: {title}": own for title, own in trained.items()}
    commands |= {f"`predict`: {title}": own for title, own in stored.get("a4", {}).items()}
    costs = [[stored["machine"]["name"], "Seconds", "CPU seconds", "Peak MB", "Load before"]]
    costs += [[title, *(f"{own[key]:g}" for key in COSTS)] for title, own in commands.items()]
    return "\n\n".join(map(results.markdown_table, (errors, costs)))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default {USUAL}")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--results", type=Path, default=results.DEFAULT_FOLDER)
    given = parser.parse_args(arguments)
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()}")
    machine = results.describe_machine(on_gpu=given.backend == "cupy")
    path = given.results / f"pages-{results.slug(machine['name'])}.json"
    for case in given.cases or USUAL.split():
        with tempfile.TemporaryDirectory() as name:
            figures = measured(case, Path(name), given.backend)
        results.write(path, results.read(path) | {"machine": machine, case: figures})
    print(tables(results.read(path)))


if __name__ == "__main__":
    main()
