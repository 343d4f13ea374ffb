"""april-bp ui"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from april_bp.core import checks
from april_bp.core.errors import BackendError


def ui(
    folder: Annotated[
        Path, typer.Argument(metavar="[FOLDER]", help="Holds the data and the runs.")
    ] = Path(),
    port: Annotated[
        int | None, typer.Option(metavar="N", help="By default 8642 if that is free; 0 takes any.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Train, watch and use models in the browser."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise BackendError('april-bp ui needs Starlette and uvicorn: pip install "april_bp[ui]"')
    from april_bp.web.server import serve

    serve(folder, port if port is None else checks.whole_number("port", port, 0, 65535), browser)
