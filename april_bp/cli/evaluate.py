"""april-bp evaluate"""

from pathlib import Path
from typing import Annotated, Any

import typer

from april_bp import load
from april_bp.cli import flags as shared
from april_bp.cli.output import print_json
from april_bp.core.terminal import tell
from april_bp.models.measures import aligned
from april_bp.tasks import TASKS, taken_by


@shared.with_flags(*shared.reading_flags())
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    data: shared.Data,
    importance: Annotated[
        bool, typer.Option("--importance", help="Also measure what each column is worth.")
    ] = False,
    target: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The clean pages, if DATA holds scans.")
    ] = None,
    backend: Annotated[str, typer.Option(metavar="NAME", help="What computes.")] = "auto",
    data_dir: shared.DataDir = None,
    json: shared.Json = False,
    **reading: Any,
) -> None:
    """Measure a model on a file with targets, or on a built-in data set's test part."""
    loaded, flags = load(model), reading | {"target": target, "importance": importance or None}
    options = taken_by(TASKS[loaded._task], flags, training=False)
    options |= {"data_dir": data_dir, "backend": backend}
    gains = loaded.importance(data, **options) if options.pop("importance", False) else {}
    report = loaded.evaluate(data, **options)
    for line in report.notes:
        tell(line)
    if json:
        print_json(report.as_dict() | ({"importance": gains} if gains else {}))
        return
    print(report)
    if gains:
        rows = ([name, f"{gain:.4f}"] for name, gain in gains.items())
        print(f"\n{aligned([['importance', 'gain in loss when shuffled'], *rows])}")
