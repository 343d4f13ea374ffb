"""What APRIL's three studies share: their flags, data, result files and sweeps."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import april_bp as ab

from . import results
from .work import Rates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Run: TypeAlias = dict[str, Any]  # one part of a study, on one series and machine

# `scipy` and `numpy` are OpenBLAS where they come from PyPI. Each result says what it really was.
SERIES = {
    **{name: {"backend": name, "fused": True} for name in ("numpy", "scipy", "mkl", "native")},
    "cupy": {"backend": "cupy", "fused": True},
    "cublas": {"backend": "cupy", "fused": False},
}
BUNCH_SIZE = 32  # of the second and third study
OUTCOMES = (
    "status",
    "reason",
    "validation_error",
    "test_error",
    "best_epoch",
    "seconds_per_epoch",
    "execution",
)


def new_parser(description: str | None, backends: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("step", choices=["run", "report"], help="report draws and tabulates what was run")
    add("--out", type=Path, help="the folder of results (experiments/results)")
    add(
        "--backend",
        nargs="+",
        choices=SERIES,
        default=backends,
        help=f"cublas is cupy with fused=False (default: {' '.join(backends)})",
    )
    add("--quick", action="store_true", help="a small version on small data, to see that it runs")
    return parser


def add_sweep_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--epochs", type=int, help="of each trial (20)")
    add("--workers", type=int, help="trials at once; by default as many as suit the machine")
    add(
        "--keep", type=Path, metavar="FOLDER", help="keep the sweeps there, so that they can resume"
    )


def add_rates_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rates",
        nargs=3,
        type=float,
        metavar=("LEARNING_RATE", "MOMENTUM", "WEIGHT_DECAY"),
        help="by default the parameter study's best for bunch 32, read from --out",
    )


def main(
    parser: argparse.ArgumentParser,
    study: str,
    run: Callable[[argparse.Namespace], None],
    report: Callable[[list[Run]], tuple[str, dict[str, Figure]]],
) -> None:
    """Take the step that was asked for. `report` returns Markdown, and figures by name."""
    arguments = parser.parse_args()
    if arguments.quick and arguments.step == "run" and not arguments.out:
        parser.error("--quick needs --out, so that its figures do not mix with real ones")
    arguments.out = arguments.out or results.DEFAULT_FOLDER
    if arguments.step == "run":
        try:
            run(arguments)
        except ab.AprilError as error:
            sys.exit(str(error))
        return
    if not (runs := stored_runs(arguments.out, study)):
        sys.exit(f"{arguments.out} holds no results of this study; `run` makes them.")
    text, figures = report(runs)
    print(path := arguments.out / f"study-{study}.md")
    path.write_text(text + "\n", encoding="utf-8")
    for name, figure in figures.items():
        print(path := arguments.out / f"study-{study}-{name}.png")
        figure.savefig(path, dpi=120)


def store(folder: Path, study: str, part: str, series: str, run: Run) -> None:
    """Put a run into its machine's file, in place of an earlier one of that part and series."""
    machine = results.describe_machine(on_gpu=SERIES[series]["backend"] == "cupy")
    path = folder / f"study-{study}-{results.slug(machine['name'])}.json"
    stored = results.read(path) | {"machine": machine}
    header = {"part": part, "series": series, "date": results.now()}
    stored.setdefault("runs", {})[f"{part} on {series}"] = header | run
    results.write(path, stored)
    print(f"Wrote {part} on {series} to {path}", flush=True)


def stored_runs(folder: Path, study: str) -> list[Run]:
    """Return every machine's runs, each with a `label` that says what ran where."""
    files = [results.read(path) for path in sorted(folder.glob(f"study-{study}-*.json"))]
    return [
        run | {"label": f"{run['series']} on {stored['machine']['name']}"}
        for stored in files
        for run in stored["runs"].values()
    ]


def load_data(arguments: argparse.Namespace) -> ab.datasets.Splits:
    return ab.datasets.load("digits" if arguments.quick else "mnist")


def sweep(
    arguments: argparse.Namespace,
    data: ab.datasets.Splits,
    name: str,
    trials: list[dict[str, Any]],
    workers: int | None,
    **settings: Any,
) -> Run:
    """Run the trials. Each one's errors are those of its epoch with the best validation error."""
    epochs = arguments.epochs if arguments.epochs is not None else 2 if arguments.quick else 20
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        swept = ab.sweep(
            data,
            trials,
            out=Path(arguments.keep or scratch, results.slug(name)),
            workers=workers,
            progress=True,
            epochs=epochs,
            loss="cross_entropy",
            metric="error",
            **settings,
        )
    seconds = time.perf_counter() - started
    print(f"{name}: {len(trials)} trials of {epochs} epochs took {seconds:.1f} s", flush=True)
    records = [
        given | {outcome: getattr(trial, outcome) for outcome in OUTCOMES}
        for given, trial in zip(trials, swept.trials, strict=True)
    ]
    # A sweep that was kept may have found trials finished, and then its time says nothing.
    return {"epochs": epochs, "seconds": None if arguments.keep else seconds, "trials": records}


def finished(run: Run) -> list[dict[str, Any]]:
    return [trial for trial in run["trials"] if trial["status"] == "finished"]


def best_rates(arguments: argparse.Namespace) -> Rates:
    """Return --rates, or those with the parameter study's lowest validation error at bunch 32."""
    if arguments.rates:
        return Rates(*arguments.rates)
    grids = [run for run in stored_runs(arguments.out, "parameters") if run["part"] == "grid"]
    trials = [
        trial for run in grids for trial in finished(run) if trial["bunch_size"] == BUNCH_SIZE
    ]
    if not trials:
        sys.exit(f"{arguments.out} holds no grid of the parameter study; run it, or give --rates.")
    best = min(trials, key=lambda trial: trial["validation_error"])
    return Rates(*(best[name] for name in Rates._fields))


def rates_text(rates: Sequence[float]) -> str:
    return "learning rate {:g}, momentum {:g}, weight decay {:g}".format(*rates)


def epochs_text(run: Run) -> str:
    return f"{run['epochs']} epoch{'s' * (run['epochs'] > 1)}"


def error_text(trial: dict[str, Any], name: str) -> str:
    return f"{trial[name]:.2%}" if trial["status"] == "finished" else trial["status"]


def summary(run: Run) -> str:
    took = f", in {run['seconds']:.1f} s" if run["seconds"] else ""
    executions = "; ".join(sorted({trial["execution"] for trial in finished(run)}))
    return (
        f"{len(finished(run))} of {len(run['trials'])} trials of {epochs_text(run)} finished"
        f"{took}. They ran on: {executions or 'nothing'}."
    )


def new_panels(rows: int, columns: int, **sharing: Any) -> tuple[Figure, list[list[Axes]]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(7, 5.2 * columns), 0.4 + 3.7 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in panels.flat:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, [list(row) for row in panels]


def label_sizes(axes: Axes, name: str, sizes: Sequence[int]) -> None:
    """Make the x axis logarithmic, with a tick at each size."""
    axes.set_xscale("log", base=2)
    ticks = sorted(set(sizes))
    # Only the powers of two are far enough apart for a label each.
    axes.set_xticks(ticks, [str(size) * (size.bit_count() == 1) for size in ticks], fontsize=8)
    axes.set_xticks([], minor=True)
    axes.set_xlabel(name)


def label_logarithmic(axes: Axes, name: str) -> None:
    """Make the y axis logarithmic, with plain numbers at 1, 2 and 5 of each decade."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axes.set(yscale="log", ylabel=name)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
