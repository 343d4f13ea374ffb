"""april-bp predict"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from april_bp import load
from april_bp.cli import flags as shared
from april_bp.cli.export import refuse_to_replace
from april_bp.core.errors import SettingError
from april_bp.core.files import replacing
from april_bp.core.terminal import tell
from april_bp.datasets.readers.options import ReadOptions

OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".json", ".npy", ".npz", ".tsv", ".gz"}


@shared.with_flags(*shared.reading_flags())
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The records to answer for.")],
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
    backend: Annotated[str, typer.Option(metavar="NAME", help="What computes.")] = "auto",
    **reading: Any,
) -> None:
    """Write a CSV with a prediction for each record of a file."""
    from april_bp.tasks.table.predictions import prediction_csv

    if output and output.suffix.lower() in OTHER_FORMATS:
        raise SettingError(f"predictions are written as CSV; name {output.with_suffix('.csv')}")
    parts, notes = prediction_csv(load(model), file, keep or (), ReadOptions(**reading), backend)
    for line in notes:
        tell(line)
    if output is None:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    else:
        refuse_to_replace(output, model, file)
        with replacing(output) as written:
            written.writelines(parts)
