"""Helpers: processes that read users' data, so that a large or bad file cannot stall the server.

Their current folder is the workspace, so their messages are those of the command line there.
"""

import asyncio
import io
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TypeVar

from april_bp.core.errors import AprilError
from april_bp.web.workspace import Workspace

Result = TypeVar("Result")
PROCESSES = 2  # at most; the second starts when the first is busy


class Helpers:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._pool: ProcessPoolExecutor | None = None

    async def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(workspace, *arguments)`."""
        context = multiprocessing.get_context("spawn")
        pool = self._pool = self._pool or ProcessPoolExecutor(
            PROCESSES, context, _settle, (self._workspace,)
        )
        try:
            return await asyncio.wrap_future(pool.submit(function, self._workspace, *arguments))
        except BrokenProcessPool:
            self._pool = None if self._pool is pool else self._pool
            raise AprilError("the process that read the data died, perhaps out of memory") from None

    def close(self) -> None:
        for process in multiprocessing.active_children():
            process.terminate()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None


def _settle(workspace: Workspace) -> None:
    os.chdir(workspace.root)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is the server that ends us
    threading.Thread(target=_end_with_the_server, daemon=True).start()


def _end_with_the_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(0)


@contextmanager
def overheard() -> Iterator[dict[str, list[str]]]:
    """Collect the `notes` and `warnings` that a terminal would get."""
    said: dict[str, list[str]] = {}
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(notes := io.StringIO()),
        warnings.catch_warnings(record=True) as warned,
    ):
        warnings.simplefilter("always", UserWarning)
        try:
            yield said
        finally:
            said["notes"] = notes.getvalue().splitlines()
            said["warnings"] = list(dict.fromkeys(str(each.message) for each in warned))
