"""APRIL's third study: 1, 2 and 4 runs at once, with 1, 2 and 4 threads each.

    python -m experiments.study_parallelism run --backend scipy native cupy
    python -m experiments.study_parallelism run --backend mkl
    python -m experiments.study_parallelism report

A run is a process that trains 784-256-128-10 on 50,000 rows of MNIST at bunch 32, with the
parameter study's best settings. The runs start each epoch together, and the slowest counts. On a
CPU, a combination that needs more cores than there are is left out. Processes take turns on a GPU,
so there the runs are also timed as threads of one process, as a sweep has them.
"""

import argparse
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs without `-m`

from experiments.harness import race, results, studies
from experiments.harness.report import figure_text
from experiments.harness.studies import Run
from experiments.harness.suites import WHOLE
from experiments.harness.work import Case, Series

STUDY = "parallelism"
COUNTS = (1, 2, 4)
EPOCH_ROWS = 50_000
BLAS_ROWS = 12_800  # the slower backends run this part of an epoch, and their time is scaled


def combinations(name: str, case: Case, counts: tuple[int, ...]) -> dict[Series, dict[str, Any]]:
    """Map each way of running to its description."""
    settings, found = studies.SERIES[name], {}
    base = Series(name, on_gpu=settings["backend"] == "cupy", seconds=WHOLE, **settings)
    for runs, threads in product(counts, counts):
        if base.on_gpu or runs * threads <= results.core_count():
            series = replace(base, name=f"{runs} x {threads}", copies=runs, threads=threads)
            found[series] = {"runs": runs, "threads": threads, "one_process": False}
    for runs in counts if base.on_gpu else ():
        series = replace(base, name=f"{runs} in one", changes=(("rates", case.rates * runs),))
        found[series] = {"runs": runs, "threads": 1, "one_process": True}
    return found


def run(arguments: argparse.Namespace) -> None:
    rates, failures = studies.best_rates(arguments), []
    studies.load_data(arguments)  # so that it is fetched once, or missed before anything starts
    for name in arguments.backend:
        rows = EPOCH_ROWS if name in ("native", "cupy", "cublas") else BLAS_ROWS
        case = Case(name, bunch_size=studies.BUNCH_SIZE, rows=rows, rates=(rates,))
        if arguments.quick:
            case = replace(case, widths=(40, 32, 16, 10), inputs="sparse", rows=640)
        ways = combinations(name, case, COUNTS[:2] if arguments.quick else COUNTS)
        workers = race.Workers()
        try:
            entries = race.race(workers, case, list(ways), arguments.epochs)
        finally:
            workers.stop()
        timings = [
            ways[entry.series]
            | {"seconds": entry.median * EPOCH_ROWS / case.rows, "execution": entry.execution}
            for entry in entries
            if not entry.failure
        ]
        failures += [f"{name}, {e.series.name}: {e.failure}" for e in entries if e.failure]
        if timings:
            result = {"rates": rates, "epochs": arguments.epochs, "rows": case.rows}
            studies.store(arguments.out, STUDY, "grid", name, result | {"timings": timings})
    if failures:
        sys.exit("\n".join(["These failed; the rest are saved.", *failures]))


def lines_of(run: Run) -> dict[str, dict[int, float]]:
    """Map each kind of run to its seconds for an epoch, by the number of runs at once."""
    lines: dict[str, dict[int, float]] = {}
    for timing in run["timings"]:
        threads = f"{timing['threads']} thread{'s' * (timing['threads'] > 1)} each"
        name = "all in one process" if timing["one_process"] else threads
        lines.setdefault(name, {})[timing["runs"]] = timing["seconds"]
    return lines


def table(run: Run) -> str:
    def cell(seconds: float, runs: int) -> str:
        each = f" ({figure_text(seconds / runs, 'seconds')})" if runs > 1 else ""
        return figure_text(seconds, "seconds") + each

    rows = [
        [name, *(cell(line[runs], runs) if runs in line else "" for runs in COUNTS)]
        for name, line in lines_of(run).items()
    ]
    return results.markdown_table([["runs at once", *map(str, COUNTS)], *rows])


def times_figure(runs: list[Run]) -> Any:
    figure, (upper, lower) = studies.new_panels(2, len(runs))
    figure.set_figwidth(max(7, 3.6 * len(runs)))
    for run, whole, divided in zip(runs, upper, lower, strict=True):
        for name, line in lines_of(run).items():
            whole.plot(list(line), list(line.values()), marker="o", label=name)
            divided.plot(list(line), [time / count for count, time in line.items()], marker="o")
        for axes in (whole, divided):
            studies.label_sizes(axes, "runs at once", COUNTS)
            axes.set_ylim(0, 1.5 * axes.dataLim.y1)  # with room for the legend
        whole.set_title(run["label"].replace(" on ", " on\n", 1), fontsize=10)
        whole.legend(frameon=False, fontsize=9)
    upper[0].set_ylabel("seconds for an epoch")
    lower[0].set_ylabel("the same, divided by the runs")
    return figure


def report(runs: list[Run]) -> tuple[str, dict[str, Any]]:
    parts = [
        "# The parallelism study",
        f"The time for an epoch of {EPOCH_ROWS:,} rows, and in brackets that divided by the runs.",
    ]
    for run in runs:
        scaled = f" of {run['rows']:,} rows, scaled" if run["rows"] != EPOCH_ROWS else ""
        what = f"{run['timings'][0]['execution']}, at {studies.rates_text(run['rates'])}"
        parts += [f"## {run['label']}", f"{what}. Medians of {studies.epochs_text(run)}{scaled}."]
        parts.append(table(run))
    return "\n\n".join(parts), {"times": times_figure(runs)}


if __name__ == "__main__":
    parser = studies.new_parser(__doc__, ["scipy", "native"])
    studies.add_rates_flag(parser)
    parser.add_argument(
        "--epochs", type=int, choices=range(1, 100), default=3, metavar="N", help="timed ones (3)"
    )
    studies.main(parser, STUDY, run, report)
