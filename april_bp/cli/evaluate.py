"""april-bp evaluate"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from april_bp import Trainer, datasets, load
from april_bp.cli import flags as shared
from april_bp.cli.output import print_facts, print_json, score


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    data: shared.Data,
    backend: Annotated[str, typer.Option(metavar="NAME", help="What computes.")] = "auto",
    data_dir: shared.DataDir = None,
    json: shared.Json = False,
) -> None:
    """Measure a model on a built-in data set's test part."""
    net = load(model).net
    splits = datasets.load(data, data_dir)
    part = splits.test or splits.validation or splits.train
    result = Trainer(net, backend=backend).evaluate(part)
    if json:
        print_json({"rows": len(part), **asdict(result)})
    else:
        print_facts({"rows": len(part), "result": score(result.loss, result.error)})
