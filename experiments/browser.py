"""Measures what watching costs a run, and the page with many runs and a long curve.

    python -m experiments.browser --out experiments/results [--threads N]

It needs Chromium, playwright and psutil.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from april_bp.runs.journal import Journal
from april_bp.runs.run import train_run
from april_bp.runs.status import EPOCHS, JOURNAL, STATUS, Status, read_status, write_status
from april_bp.training.events import Event, Started, Stopped
from april_bp.training.history import HISTORY_COLUMNS
from experiments.harness import results
from experiments.harness.serving import PROGRAM, Server, serving

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def journal_share(data: str, epochs: int, folder: Path) -> float:
    """Return the share of training's CPU time that a journal takes, less the clock's own."""
    journal, spent, ends = Journal(folder), 0.0, []

    def listen(event: Event) -> None:
        nonlocal spent
        before, started = time.thread_time(), time.thread_time()
        journal(event)
        spent += time.thread_time() - started - (started - before)
        if isinstance(event, Started | Stopped):
            ends.append(started)

    folder.mkdir()
    unsaved: Any = dict.fromkeys(("out", "checkpoint_interval", "data_dir"))
    with journal.kept(Status(), lambda: None):
        options = {"epochs": epochs, "threads": 1}
        train_run(data, options, [listen], resume=False, overwrite=False, **unsaved)
    return spent / (ends[-1] - ends[0])


def cpu_seconds(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


def watching(
    page: Page, server: Server, threads: int, seconds: float, repeats: int
) -> dict[str, float]:
    """One run trains on, while its page is opened and closed in turn."""
    out = server.folder / "watched"
    command = [*PROGRAM, "train", "digits", "--hidden", "512x512", "--epochs", "1000000"]
    samples: dict[bool, list[list[float]]] = {False: [], True: []}
    with subprocess.Popen([*command, "--threads", str(threads), "--quiet", "--out", out]) as run:
        try:
            while not (out / STATUS).exists() and run.poll() is None:
                time.sleep(0.1)
            for turn in range(2 * repeats):
                is_watched = turn % 4 in (1, 2)  # so that a drift cancels
                page.goto(f"{server.address}#/run?run=watched" if is_watched else "about:blank")
                page.wait_for_selector("canvas" if is_watched else "body", state="attached")
                time.sleep(0.5)
                before = _clocks(server)
                time.sleep(seconds)
                samples[is_watched].append(_per_second(before, _clocks(server)))
        finally:
            run.terminate()
    alone, watched = (np.mean(samples[key], axis=0).tolist() for key in (False, True))
    variance = sum(np.var(each, axis=0, ddof=1)[0] / repeats for each in samples.values())
    found = {
        "epochs a second, alone": alone[0],
        "epochs a second, watched": watched[0],
        "slowdown by watching, %": 100 * (alone[0] / watched[0] - 1),
        "its standard error, %": 100 * float(variance) ** 0.5 / watched[0],
        "server while it is watched, % of a core": 100 * watched[1],
        "Chromium while it watches, % of a core": 100 * watched[2],
    }
    return {f"threads={threads}: {name}": found[name] for name in found}


def _clocks(server: Server) -> list[tuple[float, float]]:
    """Return (when, how much) of the run's epochs, the server's CPU time and the browser's."""
    browser = [each for each in psutil.Process().children(True) if "chrom" in each.name()]
    earlier = read_status(folder := server.folder / "watched")
    while (status := read_status(folder)) == earlier:  # so that all three clocks read the same time
        time.sleep(0.25)
    now = time.time()
    serving = psutil.Process(server.pid)
    return [
        (status.updated, status.done),
        (now, cpu_seconds(serving)),
        (now, cpu_seconds(*browser)),
    ]


def _per_second(before: list[tuple[float, float]], after: list[tuple[float, float]]) -> list[float]:
    return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(before, after, strict=True)]


def milliseconds(page: Page, act: Callable[[], object], repeats: int) -> float:
    """Return the median time from an act to the next picture."""
    samples = []
    for _ in range(repeats):
        started = time.perf_counter()
        act()
        page.evaluate(PAINTED)
        samples.append(1000 * (time.perf_counter() - started))
    return median(samples)


def newcomer(page: Page, server: Server) -> dict[str, float]:
    started = time.perf_counter()
    page.goto(server.address)
    page.get_by_text("Train on handwritten digits").click()
    page.wait_for_selector(".state.finished")
    return {"from opening the page to a model of the digits, s": time.perf_counter() - started}


def large(page: Page, server: Server, runs: int, points: int, repeats: int) -> dict[str, float]:
    """The runs are copies of the newcomer's journal, and one has a made-up long curve."""
    status = read_status(server.folder / "runs/digits")
    for number in range(1, runs):
        (folder := server.folder / f"runs/copy-{number}").joinpath(JOURNAL).mkdir(parents=True)
        write_status(folder, replace(status, began=status.began - number))
    epochs = np.arange(1.0, points + 1)[:, None]
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (points, len(HISTORY_COLUMNS) - 1))
    np.hstack([epochs, noise / epochs**0.2]).tofile(folder / EPOCHS)

    def opening(place: str, shown: str) -> None:
        page.goto("about:blank")
        page.goto(f"{server.address}#/{place}")
        page.wait_for_function(f"() => document.querySelector({shown!r})")

    def pressing(selector: str) -> Callable[[], object]:
        return lambda: page.evaluate("each => document.querySelector(each).click()", selector)

    listed, curve = f"{runs:,} runs", f"{points:,} points"
    found = {
        f"{listed}: opening, ms": milliseconds(page, lambda: opening("runs", "tbody tr"), repeats)
    }
    found[f"{listed}: sorting, ms"] = milliseconds(page, pressing("th button"), repeats)
    before = cpu_seconds(process := psutil.Process(server.pid))
    time.sleep(seconds := 2 * repeats)
    found[f"{listed}: server, % of a core"] = 100 * (cpu_seconds(process) - before) / seconds
    place = f"run?run={folder.relative_to(server.folder)}"
    found[f"{curve}: opening, ms"] = milliseconds(page, lambda: opening(place, "canvas"), repeats)
    found[f"{curve}: redrawing, ms"] = milliseconds(page, pressing("[type=checkbox]"), repeats)
    return found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=1, help="of the watched run")
    parser.add_argument("--seconds", type=float, default=5, help="of each turn at watching")
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--out", type=Path, help="a folder for the results")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        found = {
            f"journal, % of training on {data}": 100 * journal_share(data, epochs, Path(name, data))
            for data, epochs in {"digits": 1500, "xor": 15_000}.items()
        }
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        (folder := Path(name, "served")).mkdir()
        with serving(folder) as server:
            found |= newcomer(page, server)
            found |= large(page, server, given.runs, given.points, given.repeats)
            found |= watching(page, server, given.threads, given.seconds, given.repeats)
    found["load of the machine"] = psutil.getloadavg()[0]
    print(results.markdown_table([["", ""], *([key, f"{found[key]:,.2f}"] for key in found)]))
    if given.out:
        machine = results.describe_machine(on_gpu=False)
        path = given.out / f"browser-{results.slug(machine['name'])}.json"
        figures = (stored := results.read(path)).get("figures", {}) | found
        results.write(
            path, stored | {"machine": machine, "date": results.now(), "figures": figures}
        )


if __name__ == "__main__":
    main()
