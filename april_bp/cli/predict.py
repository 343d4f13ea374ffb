"""april-bp predict"""

from pathlib import Path
from typing import Annotated, Any

import typer

from april_bp import load
from april_bp.cli import flags as shared
from april_bp.core.files import refuse_to_replace
from april_bp.tasks import TASKS, taken_by


@shared.with_flags(*shared.reading_flags())
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The data to answer for.")],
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
    """Write a model's answers for new data: a CSV, or a PNG file for each scan."""
    loaded = load(model)
    if output:
        refuse_to_replace(output, model, file)
    task = TASKS[loaded._task]
    flags |= {"keep": keep, "coverage": coverage, "black_and_white": black_and_white or None}
    given = taken_by(task, flags, training=False)
    task.write_answers(loaded, file, output, backend=backend, **given)
