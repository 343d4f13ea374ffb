"""april-bp evaluate"""

from pathlib import Path
from typing import Annotated, Any

import typer

from april_bp import load
from april_bp.cli import flags as shared
from april_bp.cli.output import print_json
from april_bp.core.terminal import tell


@shared.with_flags(*shared.reading_flags())
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    data: shared.Data,
    backend: Annotated[str, typer.Option(metavar="NAME", help="What computes.")] = "auto",
    data_dir: shared.DataDir = None,
    json: shared.Json = False,
    **reading: Any,
) -> None:
    """Measure a model on a file with targets, or on a built-in data set's test part."""
    report = load(model).evaluate(data, data_dir=data_dir, backend=backend, **reading)
    for line in report.notes:
        tell(line)
    if json:
        print_json(report.as_dict())
    else:
        print(report)
