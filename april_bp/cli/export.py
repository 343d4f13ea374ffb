"""april-bp export"""

from pathlib import Path
from typing import Annotated

import typer

from april_bp import load
from april_bp.core.files import refuse_to_replace


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
) -> None:
    """Write a model as an ONNX file, with its preprocessing and labels."""
    loaded = load(model)
    refuse_to_replace(out, model)
    loaded.export(out)
    print(f"wrote {out}")
