"""Times april_bp beside scikit-learn, PyTorch and JAX, and reports the figures.

    python -m experiments.benchmark run                 every CPU suite
    python -m experiments.benchmark run --gpu           every GPU suite
    python -m experiments.benchmark run --suite mnist --case "bunch 32" --series native JAX
    python -m experiments.benchmark report              tables and plots of what was run

All libraries do the same arithmetic in strict float32, on data that is already on the device, with
rows shuffled in each epoch. Each result is checked against the float64 reference, and each series
is warmed up once. Then they are timed in turns, and the median counts. On a CPU a peer gets its
best thread count. A slow series runs part of an epoch, and its time is scaled.

Each case is saved as it ends, and runs merge into one file for each machine. On a GPU, JAX first
compiles for 10 to 100 s a case, and keeps the result. MNIST is read from APRIL_BP_DATA, or else
downloaded.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs without `-m`

import april_bp as ab
from experiments.harness import race, results, suites
from experiments.harness.report import figure_text, write_report
from experiments.harness.suites import Suite
from experiments.harness.work import Series


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("step", choices=["run", "report", "list"], help="list shows what run would measure")
    add("--out", type=Path, help="the folder of results (experiments/results)")
    add("--gpu", action="store_true", help="run the GPU's suites, and not the CPU's")
    for name in ("suite", "case", "series"):
        add(
            f"--{name}",
            nargs="+",
            default=["*"],
            metavar="NAME",
            help="only these; * is a wildcard",
        )
    add("--no-peers", action="store_true", help="time april_bp alone")
    add("--rounds", type=int, help="timings of each series (5 on a CPU, 3 on a GPU)")
    add("--longer", type=float, default=1.0, metavar="FACTOR", help="lengthen each timing")
    add("--quick", action="store_true", help="tiny made-up cases, to see that everything runs")
    arguments = parser.parse_args()
    if arguments.quick and arguments.step == "run" and not arguments.out:
        parser.error("--quick needs --out, so that its figures do not mix with real ones")
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.quick else 3 if arguments.gpu else 5
    if not (arguments.rounds > 0 and arguments.longer > 0):
        parser.error("--rounds and --longer must be above 0")
    arguments.out = arguments.out or results.DEFAULT_FOLDER
    return arguments


def is_installed(series: Series) -> bool:
    if series.library != "april_bp":
        return find_spec(series.library) is not None
    return series.backend != "mkl" or "mkl" in ab.backends.available()


def selected(everything: dict[str, Suite], arguments: argparse.Namespace) -> dict[str, Suite]:
    def is_asked_for(kind: str, name: str) -> bool:
        return any(fnmatchcase(name.lower(), each.lower()) for each in getattr(arguments, kind))

    chosen, missing = {}, set()
    for name, suite in everything.items():
        cases = [case for case in suite.cases if is_asked_for("case", case.name)]
        asked = [
            replace(series, seconds=series.seconds * arguments.longer)
            for series in suite.series
            if is_asked_for("series", series.name)
            and (series.library == "april_bp" or not arguments.no_peers)
        ]
        if is_asked_for("suite", name) and cases:
            missing |= {series.name for series in asked if not is_installed(series)}
            if field := [series for series in asked if series.name not in missing]:
                chosen[name] = replace(suite, cases=cases, series=field)
    if missing:
        print(f"Not installed, so left out: {', '.join(sorted(missing))}", file=sys.stderr)
    if not chosen:
        sys.exit("Nothing matches; `list` without --suite, --case and --series shows the names.")
    return chosen


def merge(stored: dict[str, Any], whole: Suite, case: str, records: dict[str, Any]) -> None:
    """Put a case's new records over the old, and keep the suite's own order of things."""
    cases = stored.get("cases", {})
    cases[case] = cases.get(case, {}) | records
    stored.update(
        title=whole.title,
        unit=whole.unit,
        series=list(dict.fromkeys(series.name for series in whole.series)),
        cases={each.name: cases[each.name] for each in whole.cases if each.name in cases},
    )


def run(everything: dict[str, Suite], arguments: argparse.Namespace) -> None:
    chosen, started, stamp = selected(everything, arguments), time.monotonic(), results.now()
    machine = results.describe_machine(arguments.gpu)
    path = arguments.out / f"benchmark-{results.slug(machine['name'])}.json"
    stored = results.read(path) | {"machine": machine}
    if any(case.reads_mnist for suite in chosen.values() for case in suite.cases):
        ab.datasets.load("mnist")  # so that it is fetched once, or missed before anything starts
    workers, failures = race.Workers(), 0
    try:
        for name, suite in chosen.items():
            for case in suite.cases:
                if suite.unit == "MB":
                    entries = race.weigh(case, suite.series)
                else:
                    with race.busy(suite.busy_processes):
                        entries = race.race(workers, case, suite.series, arguments.rounds)
                records = {each.series.name: each.record() | {"run": stamp} for each in entries}
                section = stored.setdefault("suites", {}).setdefault(name, {})
                merge(section, everything[name], case.name, records)
                results.write(path, stored)
                figures = [
                    f"{each.series.name} {each.failure or figure_text(each.median, suite.unit)}"
                    for each in entries
                ]
                seconds = time.monotonic() - started
                print(f"[{seconds:3.0f} s] {name}, {case.name}: {'; '.join(figures)}", flush=True)
                failures += sum(entry.failure is not None for entry in entries)
    finally:
        workers.stop()
    print(f"Wrote {path}")
    if failures:
        sys.exit(f"{failures} of the measurements failed; the rest are saved.")


def usual_suites(on_gpu: bool) -> dict[str, Suite]:
    return suites.gpu_suites() if on_gpu else suites.cpu_suites(results.core_count())


def main(suites_for: Callable[[bool], dict[str, Suite]], description: str) -> None:
    arguments = parse_arguments(description)
    everything = suites_for(arguments.gpu)
    if arguments.quick:
        everything = {name: suites.quick(suite) for name, suite in everything.items()}
    if arguments.step == "run":
        run(everything, arguments)
    elif arguments.step == "list":
        for name, suite in selected(everything, arguments).items():
            print(f"{name}: {suite.title}")
            print(f"  cases:  {'; '.join(case.name for case in suite.cases)}")
            print(f"  series: {'; '.join(dict.fromkeys(each.name for each in suite.series))}")
    else:
        if not (paths := sorted(arguments.out.glob("benchmark-*.json"))):
            sys.exit(f"{arguments.out} holds no results of the benchmark; `run` makes them.")
        for path in paths:
            print(*write_report(results.read(path), path.with_suffix("")), sep="\n")


if __name__ == "__main__":
    try:
        main(usual_suites, __doc__)
    except ab.AprilError as error:
        sys.exit(str(error))
