"""Puts a command into a folder's journal, and starts it as a process that outlives the server."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from april_bp.backends.cuda.choice import gpu_states
from april_bp.core.errors import SettingError
from april_bp.core.files import as_path, holding
from april_bp.core.machine import usable_cores
from april_bp.datasets import builtin
from april_bp.runs.status import (
    JOURNAL,
    OUTPUT,
    QUEUED,
    RUNNING,
    STARTING,
    STOP,
    Status,
    write_status,
)
from april_bp.web import forms
from april_bp.web.forms import Arguments
from april_bp.web.orders import Order, task_of
from april_bp.web.workspace import Workspace

NO_COMMAND = (
    "its data or its trials were given in a way that a form cannot say, such as a frame in Python; "
    "go on with it there"
)


def enqueue(workspace: Workspace, name: str, status: Status) -> None:
    workspace.check_reach(name)
    folder, now = workspace.path(name), time.time()
    (folder / JOURNAL).mkdir(parents=True, exist_ok=True)
    (folder / STOP).unlink(missing_ok=True)
    write_status(folder, replace(status, state=QUEUED, began=now, updated=now, rate=0, cause=""))


def next_in_queue(runs: Mapping[str, Status]) -> Iterator[str]:
    """Yield the runs for which there is room. None overtakes another that waits for the same."""
    queued = [name for name in runs if runs[name].state == QUEUED]
    active = [status for status in runs.values() if status.state in (STARTING, RUNNING)]
    cores, gpus = usable_cores(), gpu_states() if any(runs[name].on_gpu for name in queued) else []
    # A run that is starting has not taken its GPU yet.
    claims = sum(status.on_gpu and status.state == STARTING for status in active)
    free = {
        "cores": cores - sum(status.cores for status in active if not status.on_gpu),
        "gpus": sum(not gpu.busy_because for gpu in gpus) - claims,
    }
    for name in sorted(queued, key=lambda name: runs[name].began):
        kind, wanted = ("gpus", 1) if runs[name].on_gpu and gpus else ("cores", runs[name].cores)
        free[kind] -= min(wanted, cores)
        if free[kind] >= 0:
            yield name


def arguments_of(workspace: Workspace, name: str, status: Status) -> Arguments:
    """Return a run's arguments, as they are typed in the workspace."""
    if not status.arguments:
        raise SettingError(NO_COMMAND)
    arguments, form = (
        forms.filled(status.arguments),
        forms.form(status.command, status.task or "table"),
    )
    origin = Path(os.path.normpath(workspace.path(name) / status.origin))

    def moved(path: str) -> str:
        if path in builtin.NAMES and not (origin / path).is_file():
            return path
        whole = Path(os.path.normpath(origin / as_path(path)))
        is_kept = origin == workspace.root and not os.path.isabs(path)
        return path if is_kept else os.path.relpath(whole, workspace.root)

    for key in (key for key in arguments if key in form and form[key].kind == "file"):
        paths = list(map(moved, forms.as_list(arguments[key])))
        arguments[key] = paths[0] if len(paths) == 1 else paths
    return arguments | {"out": name}


def checked_words(workspace: Workspace, command: str, arguments: Arguments) -> list[str]:
    """A journal is a file like any other, so what it says is checked as a form is."""
    Order(command, arguments, task_of(workspace, arguments)).check_paths(workspace)
    # With nothing to go on from, --resume starts afresh.
    return [
        command,
        *forms.words(command, arguments),
        "--quiet",
        *["--resume"] * (command == "train"),
    ]


def launch(
    workspace: Workspace, name: str, status: Status, words: list[str]
) -> subprocess.Popen[bytes]:
    """The process gets the output file with its lock, and so shows life from its first moment."""
    folder = workspace.path(name)
    with holding(folder / OUTPUT) as output:
        os.ftruncate(output, 0)
        write_status(folder, replace(status, state=STARTING, updated=time.time()))
        return subprocess.Popen(
            # -P keeps the workspace's own files from being imported.
            [sys.executable, "-P", "-X", "faulthandler", "-m", "april_bp", *words],
            cwd=workspace.root,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def note_death(workspace: Workspace, name: str, exit_status: int) -> None:
    """Only the parent learns which signal killed a process."""
    if exit_status < 0:
        hint = ", perhaps for lack of memory" * (-exit_status == signal.SIGKILL)
        cause = f"signal {-exit_status} ({signal.strsignal(-exit_status)}){hint}"
        with workspace.path(f"{name}/{OUTPUT}").open("a") as output:
            output.write(f"\nerror: the process was ended by {cause}\n")
