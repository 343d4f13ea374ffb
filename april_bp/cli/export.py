"""april-bp export"""

import os
from pathlib import Path
from typing import Annotated

import typer

from april_bp import load
from april_bp.core.errors import SettingError


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
) -> None:
    """Write a model as an ONNX file, with its preprocessing and labels."""
    loaded = load(model)
    refuse_to_replace(out, model)
    loaded.export(out)
    print(f"wrote {out}")


def refuse_to_replace(output: Path, *inputs: Path) -> None:
    if os.path.isfile(output) and any(path.exists() and output.samefile(path) for path in inputs):
        raise SettingError(f"writing {output} would replace an input; choose another name")
