"""april-bp sweep"""

import json as json_module
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from april_bp.cli import flags as shared
from april_bp.cli.output import print_facts, print_json, print_table
from april_bp.core.errors import AprilError, FormatError, SettingError
from april_bp.core.files import reading
from april_bp.runs import settings
from april_bp.runs.folder import MODEL
from april_bp.runs.setting_kinds import as_text

if TYPE_CHECKING:
    from april_bp.sweeps import SweepResults

SHOWN_TRIALS = 10


@shared.with_flags(*shared.task_flags(), *shared.setting_flags())
def sweep(
    data: shared.Data,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Gets the trials, results, report and best model.")
    ],
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B", help="A setting's values, or with --draws LOW..HIGH, log:LOW..HIGH."
        ),
    ] = None,
    configurations: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="In place of a grid: a JSON list of trials' settings."),
    ] = None,
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Take so many points of the grid at random.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Trials at once, on the CPU or on each GPU.")
    ] = None,
    max_gpus: Annotated[
        int | None, typer.Option(metavar="N", help="Use at most so many of the free GPUs.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.")
    ] = None,
    checkpoint_interval: shared.CheckpointInterval = None,
    data_dir: shared.DataDir = None,
    json: shared.Json = False,
    quiet: shared.Quiet = False,
    **flags: Any,
) -> None:
    """Train many nets and keep the best. The same command again goes on where it stopped."""
    from april_bp import sweeps

    points = read_trials(grid, configurations)
    results = sweeps.sweep(
        data,
        points,
        out=out,
        draws=draws,
        workers=workers,
        max_gpus=max_gpus,
        scheduler=scheduler,
        checkpoint_interval=checkpoint_interval,
        data_dir=data_dir,
        progress=not quiet,
        **shared.task_options(flags),
        **shared.given_settings(flags),
    )
    if results.best is None:
        raise AprilError(
            f"no trial finished; see {out / 'results.csv'}: {results.trials[0].reason}"
        )
    counts = Counter(trial.status for trial in results.trials)
    if json:
        summary = {name: counts[name] for name in ("finished", "diverged", "failed")}
        best = {"ranked_by": results.ranked_by, "best": asdict(results.best)}
        print_json({"trials": len(results.trials), **summary, **best})
        return
    names = points if isinstance(points, dict) else {name: None for each in points for name in each}
    _print_best(results, list(names))
    print()
    print_facts(
        {
            "trials": ", ".join(f"{count} {status}" for status, count in counts.items()),
            "ranked by": results.ranked_by + ", the mean over seeds" * ("seed" in names),
            "results": out / "results.csv",
            "report": out / "report.html",
            "best model": out / MODEL,
        }
    )


def read_trials(
    grid: Sequence[str] | None, configurations: Path | None
) -> dict[str, Any] | list[dict[str, Any]]:
    if bool(grid) == (configurations is not None):
        raise SettingError("name the trials with either --grid NAME=A,B or --configurations FILE")
    return _read_configurations(configurations) if configurations else _read_grid(grid or [])


def _python_name(text: str) -> str:
    from april_bp.sweeps.grids import swept_name

    return swept_name(text.strip().lstrip("-").lower().replace("-", "_"))


def _read_grid(axes: Sequence[str]) -> dict[str, Any]:
    grid: dict[str, Any] = {}
    for axis in axes:
        text, equals, values = axis.partition("=")
        if not (equals and values.strip()):
            raise SettingError(f"--grid takes NAME=A,B, such as bunch-size=8,32, not {axis!r}")
        if (name := _python_name(text)) in grid:
            raise SettingError(f"--grid names {name} twice; give all its values at once")
        if ".." in values:
            grid[name] = values
        else:
            grid[name] = [settings.from_text(name, value) for value in values.split(",")]
    return grid


def _read_configurations(path: Path) -> list[dict[str, Any]]:
    with reading(path) as file:
        content = file.read()
    try:
        listed = json_module.loads(content, object_pairs_hook=_configuration)
    except SettingError as error:
        raise SettingError(f"in {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not JSON: {error}") from error
    if not (listed and isinstance(listed, list) and all(isinstance(one, dict) for one in listed)):
        raise FormatError(f'{path} must hold a list such as [{{"bunch_size": 8}}, {{"seed": 1}}]')
    return listed


def _configuration(pairs: list[tuple[str, Any]]) -> dict[Any, Any]:
    """Take each value as JSON or as the command line's text."""
    if all(text.isdecimal() for text, _ in pairs):  # the classes of a class_weight
        return {int(text): value for text, value in pairs}
    values: dict[str, Any] = {}
    for text, value in pairs:
        if (name := _python_name(text)) in values:
            raise SettingError(f"a configuration names {name} twice")
        values[name] = settings.from_text(name, value) if isinstance(value, str) else value
    return values


def _print_best(results: "SweepResults", names: Sequence[str]) -> None:
    from april_bp.sweeps.report import figure_text

    on_test = "test_loss" if results.ranked_by == "validation_loss" else "test_error"
    wanted = (results.ranked_by, on_test, "seconds_per_epoch")
    measures = [name for name in wanted if getattr(results.best, name) is not None]
    print_table(
        [name.replace("_", " ") for name in (*names, *measures)],
        (
            [as_text(trial.settings[name]) if name in trial.settings else "" for name in names]
            + [figure_text(name, getattr(trial, name)) for name in measures]
            for trial in results.ranked[:SHOWN_TRIALS]
        ),
    )
