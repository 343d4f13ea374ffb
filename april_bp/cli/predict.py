"""april-bp predict"""

from pathlib import Path
from typing import Annotated, Any

import typer

from april_bp import load
from april_bp.cli import flags as shared
from april_bp.cli.export import refuse_to_replace
from april_bp.core.errors import SettingError
from april_bp.tasks import TASKS


@shared.with_flags(*shared.reading_flags())
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Records, or scans, to answer for.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy beside the answers."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "--out", metavar="FILE", help="Write here, and not to standard output."
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="Add intervals that hold this share of values, such as 0.9."
        ),
    ] = None,
    black_and_white: Annotated[
        bool, typer.Option("--black-and-white", help="Write cleaned pages with 1 bit a pixel.")
    ] = False,
    backend: Annotated[str, typer.Option(metavar="NAME", help="What computes.")] = "auto",
    **flags: Any,
) -> None:
    """Write a CSV with a prediction for each record of a file, or a PNG file for each scan."""
    loaded = load(model)
    if output:
        refuse_to_replace(output, model, file)
    task = TASKS[loaded._task]
    if coverage is not None:
        if not task.gives_intervals:
            raise SettingError(f"a {loaded._task} model has no intervals, so leave out --coverage")
        flags["coverage"] = coverage
    if black_and_white:
        if loaded._task != "clean":
            raise SettingError("--black-and-white is for a model that cleans pages")
        flags["black_and_white"] = True
    task.write_answers(loaded, file, output, keep=keep, backend=backend, **flags)
