"""Sends files. A browser never runs what a user's file holds."""

import os
import tempfile
import zipfile
from pathlib import Path
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from april_bp.core.errors import StorageError
from april_bp.web.workspace import Workspace

SHOWN_TYPES = {".png": "image/png", ".html": "text/html"}
# Its origin is kept so that our page can measure it. Without scripts it can make no use of that.
SANDBOX = (
    "sandbox allow-same-origin; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "frame-ancestors 'self'"
)
BYTES = "application/octet-stream"


def shown(workspace: Workspace, name: str) -> Response:
    """Send a run's picture or report, to be shown inside the page."""
    path = _file(workspace, name)
    kind = SHOWN_TYPES.get(path.suffix, BYTES)
    return FileResponse(path, headers={"Content-Security-Policy": SANDBOX}, media_type=kind)


def download(workspace: Workspace, name: str) -> Response:
    """Send a file, or a folder's own files as a zip archive."""
    if not (folder := workspace.path(name)).is_dir():
        return FileResponse(path := _file(workspace, name), 200, attached(path.name), BYTES)
    files = [
        workspace.path(f"{name}/{each}") for each in sorted(os.listdir(folder)) if each[0] != "."
    ]
    with (
        tempfile.NamedTemporaryFile(delete=False) as packed,
        zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive,
    ):
        for file in filter(Path.is_file, files):
            archive.write(file, file.name)
    tidy_up = BackgroundTask(os.unlink, packed.name)
    return FileResponse(packed.name, 200, attached(f"{folder.name}.zip"), BYTES, tidy_up)


def attached(name: str) -> dict[str, str]:
    return {
        "Content-Disposition": f"attachment; filename*=utf-8''{quote(name, '', errors='replace')}"
    }


def _file(workspace: Workspace, name: str) -> Path:
    if not (path := workspace.path(name)).is_file():
        raise StorageError(f"there is no file {name}")
    return path
