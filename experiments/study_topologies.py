"""APRIL's second study: the widths of one or two hidden layers, on MNIST at bunch 32.

    python -m experiments.study_topologies run --backend cupy
    python -m experiments.study_topologies run --backend mkl --epochs 5
    python -m experiments.study_topologies report

The learning rate, momentum and weight decay are the parameter study's best for bunch 32.
"""

import argparse
import sys
from itertools import product
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs without `-m`

from experiments.harness import studies
from experiments.harness.results import markdown_table
from experiments.harness.studies import Run, error_text
from experiments.harness.work import topology

STUDY = "topologies"
FIRST_WIDTHS = (32, 64, 128, 256, 512, 1024)
SECOND_WIDTHS = (0, 32, 64, 128, 256)  # 0: no second layer
ERRORS = ("validation_error", "test_error")


def run(arguments: argparse.Namespace) -> None:
    rates, data = studies.best_rates(arguments), studies.load_data(arguments)
    count = 2 if arguments.quick else None
    widths = list(product(FIRST_WIDTHS[:count], SECOND_WIDTHS[:count]))
    inputs = data.train.x.shape[1]
    trials = [{"topology": topology((inputs, *filter(None, pair), 10))} for pair in widths]
    for series in arguments.backend:
        settings = {"bunch_size": studies.BUNCH_SIZE, **rates._asdict(), **studies.SERIES[series]}
        name = f"{STUDY} on {series}"
        result = studies.sweep(arguments, data, name, trials, arguments.workers, **settings)
        for trial, (first, second) in zip(result["trials"], widths, strict=True):
            trial.update(first=first, second=second)
        studies.store(arguments.out, STUDY, "grid", series, {"rates": rates, **result})


def widths_in(run: Run, layer: str) -> list[int]:
    return sorted({trial[layer] for trial in run["trials"]})


def second_name(width: int) -> str:
    return f"second layer of {width}" if width else "no second layer"


def table(run: Run) -> str:
    cells = {
        (trial["first"], trial["second"]): " / ".join(error_text(trial, name) for name in ERRORS)
        for trial in run["trials"]
    }
    seconds = widths_in(run, "second")
    rows = [
        [str(first), *(cells[first, second] for second in seconds)]
        for first in widths_in(run, "first")
    ]
    return markdown_table([["first layer", *map(second_name, seconds)], *rows])


def errors_figure(runs: list[Run]) -> Any:
    figure, panels = studies.new_panels(len(runs), len(ERRORS), sharey="row")
    for run, row in zip(runs, panels, strict=True):
        for axes, name in zip(row, ERRORS, strict=True):
            for second in widths_in(run, "second"):
                trials = [trial for trial in studies.finished(run) if trial["second"] == second]
                firsts, errors = [t["first"] for t in trials], [100 * t[name] for t in trials]
                axes.plot(firsts, errors, marker=".", label=second_name(second))
            studies.label_sizes(axes, "units of the first hidden layer", widths_in(run, "first"))
            axes.set_ylabel(f"{name.replace('_', ' ')} (%)")
            axes.set_title(f"{run['label']}, {studies.epochs_text(run)}", fontsize=10)
    panels[0][0].legend(frameon=False, fontsize=9)
    return figure


def report(runs: list[Run]) -> tuple[str, dict[str, Any]]:
    parts = ["# The topology study", "Validation error / test error, at the best epoch."]
    for run in runs:
        settings = f"Bunch {studies.BUNCH_SIZE}, {studies.rates_text(run['rates'])}."
        parts += [f"## {run['label']}", f"{settings} {studies.summary(run)}", table(run)]
    return "\n\n".join(parts), {"errors": errors_figure(runs)}


if __name__ == "__main__":
    parser = studies.new_parser(__doc__, ["native"])
    studies.add_sweep_flags(parser)
    studies.add_rates_flag(parser)
    studies.main(parser, STUDY, run, report)
