"""What a folder says of its run, with the truth about a process that has died."""

import csv
import io
import os
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.core.errors import AprilError, FormatError
from april_bp.core.files import is_held, reading
from april_bp.runs import status as journal
from april_bp.runs.folder import HISTORY, MODEL, UNFINISHED
from april_bp.runs.status import FAILED, FINISHED, RUNNING, STARTING, STOPPED, Status
from april_bp.spiking.folder import COUNTS, NETWORK
from april_bp.sweeps.folder import MARKER, RESULTS
from april_bp.web.workspace import Workspace

SIGN_OF_LIFE = {STARTING: journal.OUTPUT, RUNNING: journal.LOCK}
# The files by which a folder without a journal is known: its command, and its state.
OLDER_FOLDERS = {
    (MARKER, MODEL): ("sweep", FINISHED),
    (MARKER,): ("sweep", STOPPED),
    (UNFINISHED,): ("train", STOPPED),
    (HISTORY, MODEL): ("train", FINISHED),
    (COUNTS, NETWORK): ("simulate", FINISHED),
}
OUTPUT_BYTES = 4000
NO_CAUSE = "the process ended without a word: it was killed, perhaps for lack of memory"


def status_of(workspace: Workspace, name: str) -> Status | None:
    """Return None if the folder holds no run."""
    folder = workspace.path(name)
    try:
        if not workspace.path(f"{name}/{journal.STATUS}").is_file():
            return _of_older_folder(folder)
        status = journal.read_status(folder)
        if status.state not in SIGN_OF_LIFE or is_held(folder / SIGN_OF_LIFE[status.state]):
            return status
        if (later := journal.read_status(folder)) != status:  # it has moved on meanwhile
            return later
        if os.path.lexists(folder / journal.STOP):
            return replace(status, state=STOPPED)
        cause = _last_words(workspace.path(f"{name}/{journal.OUTPUT}"))
        return replace(status, state=FAILED, cause=cause)
    except AprilError as error:
        return Status(state=FAILED, cause=str(error))


def _of_older_folder(folder: Path) -> Status | None:
    for names, (command, state) in OLDER_FOLDERS.items():
        with suppress(OSError):
            time = max((folder / name).lstat().st_mtime for name in names)
            return Status(command, state, began=time, updated=time)
    return None


def _last_words(output: Path) -> str:
    if not output.is_file():
        return NO_CAUSE
    with reading(output) as file:
        file.seek(max(0, output.stat().st_size - OUTPUT_BYTES))
        text = "\n" + file.read().decode(errors="replace")
    for start in ("\nFatal Python error", "\nTraceback", "\nerror: "):
        if start in text:
            return text[text.index(start) :].strip().removeprefix("error: ")
    return NO_CAUSE


def epochs(workspace: Workspace, name: str, first: int) -> bytes:
    """Return the rows of a run's history from the `first` on, as the journal holds them."""
    if workspace.path(f"{name}/{journal.EPOCHS}").is_file():
        return journal.read_epochs(workspace.path(name), first).tobytes()
    if not (history := workspace.path(f"{name}/{HISTORY}")).is_file():
        return b""
    try:
        rows = [[cell or "nan" for cell in row] for row in read_csv(history)["rows"][first:]]
        return np.array(rows, journal.FIGURE).tobytes()
    except ValueError:
        raise FormatError(f"{name}/{HISTORY} is damaged, or another program wrote it") from None


def trials(workspace: Workspace, name: str) -> dict[str, Any]:
    path = workspace.path(f"{name}/{RESULTS}")
    return read_csv(path) if path.is_file() else {"header": [], "rows": []}


def read_csv(path: Path, most_rows: int | None = None) -> dict[str, Any]:
    """Read a table that april_bp wrote."""
    with reading(path) as file:
        rows = csv.reader(io.TextIOWrapper(file, "utf-8", errors="replace", newline=""))
        try:
            return {"header": next(rows, []), "rows": list(islice(rows, most_rows))}
        except csv.Error as error:
            raise FormatError(f"{path} is damaged: {error}") from None
