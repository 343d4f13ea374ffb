"""A run's folder: the files that it gets, and the rules for touching those of an earlier run."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import astuple
from pathlib import Path

from april_bp.core import checks
from april_bp.core.errors import SettingError, StorageError
from april_bp.core.files import csv_bytes, locked, remove_leftovers, write_atomically
from april_bp.training.bag import members_folder
from april_bp.training.history import HISTORY_COLUMNS, History

MODEL, CHECKPOINT, HISTORY, CURVES, REPORT = FILES = (
    "model.safetensors",
    "checkpoint.safetensors",
    "history.csv",
    "curves.png",
    "report.html",
)
# Marks a run that was let in and has not ended. It may resume even before its first checkpoint.
UNFINISHED = ".unfinished"


def check_folder(folder: Path | None, *, resume: bool, overwrite: bool) -> None:
    """Refuse to replace files that nobody asked to have replaced."""
    resume, overwrite = checks.flag("resume", resume), checks.flag("overwrite", overwrite)
    if resume and overwrite:
        raise SettingError("resume goes on with a run and overwrite discards it; choose one")
    if folder is None:
        if resume:
            raise SettingError("resume needs the run's folder; name it with --out")
        return
    may_resume = any(os.path.lexists(folder / name) for name in (CHECKPOINT, UNFINISHED))
    if not (overwrite or (resume and may_resume)):
        advice = "--resume to go on, " if may_resume else ""
        refuse_existing(folder, FILES, f"pass {advice}--overwrite to replace, or another --out")


def refuse_existing(folder: Path, names: Iterable[str], advice: str) -> None:
    if existing := [name for name in names if os.path.lexists(folder / name)]:
        raise StorageError(f"{folder} already holds {', '.join(existing)}; {advice}")


def claimed(folder: Path) -> AbstractContextManager[None]:
    """Make the folder, and keep other runs and sweeps out of it."""
    return locked(folder / ".lock", folder)


def start(folder: Path, *, overwrite: bool) -> None:
    """An earlier run's model stays until this one has its own."""
    for name in (*FILES, UNFINISHED):
        remove_leftovers(folder / name)
    write_atomically(folder / UNFINISHED, b"")
    if overwrite:
        (folder / CHECKPOINT).unlink(missing_ok=True)
        shutil.rmtree(members_folder(folder / CHECKPOINT), ignore_errors=True)


def finish(folder: Path, history: History, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_atomically(folder / name, content)
    write_atomically(folder / HISTORY, csv_bytes([HISTORY_COLUMNS, *map(astuple, history)]))
    (folder / UNFINISHED).unlink(missing_ok=True)
