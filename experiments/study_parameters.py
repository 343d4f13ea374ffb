"""APRIL's first study: bunch size, learning rate, momentum and weight decay on 784-256-128-10.

    python -m experiments.study_parameters run --backend cupy
    python -m experiments.study_parameters run --part bunches --backend scipy mkl native --epochs 2
    python -m experiments.study_parameters report

The part `grid` is all 132 trials, as many at once as suit the machine. The part `bunches` is one
trial for each bunch size, each alone, so that its time for an epoch is the backend's own. MNIST's
first 50,000 rows train, and 10,000 validate. The benchmark's suite `twelve` times an epoch of the
same grid beside JAX.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs without `-m`

from experiments.harness import studies
from experiments.harness.report import figure_text
from experiments.harness.results import markdown_table
from experiments.harness.studies import Run, error_text, finished
from experiments.harness.work import STANDARD, STUDY_BUNCH_SIZES, STUDY_RATES, Rates, topology

STUDY = "parameters"
LONE_RATES = Rates(0.02, 0.02, 1e-6)  # of the part `bunches`


def run(arguments: argparse.Namespace) -> None:
    data = studies.load_data(arguments)
    net = topology((64, 32, 16, 10) if arguments.quick else STANDARD)
    sizes = arguments.bunch_size or ((32, 256) if arguments.quick else STUDY_BUNCH_SIZES)
    for part in arguments.part:
        all_rates, workers = (
            (STUDY_RATES, arguments.workers) if part == "grid" else ([LONE_RATES], 1)
        )
        trials = [{"bunch_size": size, **rates._asdict()} for size in sizes for rates in all_rates]
        for series in arguments.backend:
            name, settings = f"{STUDY}, {part} on {series}", studies.SERIES[series]
            result = studies.sweep(arguments, data, name, trials, workers, topology=net, **settings)
            studies.store(arguments.out, STUDY, part, series, result)


def rates_of(trial: dict[str, Any]) -> Rates:
    return Rates(*(trial[name] for name in Rates._fields))


def bunch_sizes(runs: list[Run]) -> list[int]:
    return sorted({trial["bunch_size"] for run in runs for trial in run["trials"]})


def grid_table(grid: Run) -> str:
    rows = [["bunch", "best validation error", "its test error", "its settings", "worst"]]
    for size in bunch_sizes([grid]):
        trials = [trial for trial in finished(grid) if trial["bunch_size"] == size]
        if ranked := sorted(trials, key=lambda trial: trial["validation_error"]):
            best, worst = ranked[0], ranked[-1]
            errors = [error_text(best, "validation_error"), error_text(best, "test_error")]
            settings = studies.rates_text(rates_of(best))
            rows.append([str(size), *errors, settings, error_text(worst, "validation_error")])
    return markdown_table(rows)


def lone_table(runs: list[Run]) -> str:
    def cell(run: Run, size: int) -> str:
        for trial in finished(run):
            if trial["bunch_size"] == size:
                time = figure_text(trial["seconds_per_epoch"], "seconds")
                return f"{time}, {error_text(trial, 'validation_error')}"
        return ""

    header = ["bunch", *(f"{run['label']} ({studies.epochs_text(run)})" for run in runs)]
    rows = [[str(size), *(cell(run, size) for run in runs)] for size in bunch_sizes(runs)]
    return markdown_table([header, *rows])


def draw(axes: Any, trials: list[dict[str, Any]], name: str, scale: float, **style: Any) -> None:
    sizes = [trial["bunch_size"] for trial in trials]
    axes.plot(sizes, [scale * trial[name] for trial in trials], marker=".", **style)


def grid_figure(grids: list[Run]) -> Any:
    figure, (panels,) = studies.new_panels(1, len(grids), sharey=True)
    for axes, grid in zip(panels, grids, strict=True):
        # A colour for each learning rate; momentum and decay move the curves far less.
        for index, rates in enumerate(STUDY_RATES):
            trials = [trial for trial in finished(grid) if rates_of(trial) == rates]
            label = None if index % 4 else f"learning rate {rates.learning_rate:g}"
            draw(axes, trials, "validation_error", 100, color=f"C{index // 4}", lw=1, label=label)
        studies.label_sizes(axes, "bunch size", bunch_sizes(grids))
        axes.set_title(f"{grid['label']}, best of {studies.epochs_text(grid)}", fontsize=10)
    studies.label_logarithmic(panels[0], "validation error (%)")
    panels[0].legend(frameon=False, title="a line for each momentum and decay")
    return figure


def lone_rates_of(grid: Run) -> Run:
    trials = [trial for trial in grid["trials"] if rates_of(trial) == LONE_RATES]
    return grid | {"label": f"{grid['label']}, beside other trials", "trials": trials}


def lone_figure(runs: list[Run]) -> Any:
    figure, ((times, errors),) = studies.new_panels(1, 2)
    for run in runs:
        label = f"{run['label']}, {studies.epochs_text(run)}"
        draw(times, finished(run), "seconds_per_epoch", 1, label=label)
        draw(errors, finished(run), "validation_error", 100)
    for axes in (times, errors):
        studies.label_sizes(axes, "bunch size", bunch_sizes(runs))
    studies.label_logarithmic(times, "seconds for an epoch")
    studies.label_logarithmic(errors, "validation error (%)")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def report(runs: list[Run]) -> tuple[str, dict[str, Any]]:
    parts, figures = ["# The parameter study"], {}
    if grids := [run for run in runs if run["part"] == "grid"]:
        figures["grid"] = grid_figure(grids)
        for grid in grids:
            parts += [f"## The grid, {grid['label']}", studies.summary(grid), grid_table(grid)]
    if lone := [run for run in runs if run["part"] == "bunches"]:
        figures["bunches"] = lone_figure([*lone, *map(lone_rates_of, grids)])
        parts += [
            "## One trial for each bunch size",
            f"The time for an epoch and the validation error, at {studies.rates_text(LONE_RATES)}.",
            lone_table(lone),
            "\n".join(f"- {run['label']}: {studies.summary(run)}" for run in lone),
        ]
    return "\n\n".join(parts), figures


if __name__ == "__main__":
    parser = studies.new_parser(__doc__, ["native"])
    studies.add_sweep_flags(parser)
    parser.add_argument("--part", nargs="+", choices=["grid", "bunches"], default=["grid"])
    parser.add_argument("--bunch-size", nargs="+", type=int, metavar="N", help="only these")
    studies.main(parser, STUDY, run, report)
