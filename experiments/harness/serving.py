"""Runs `april-bp ui` as a user would, for its benchmark and its tests."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

PROGRAM = (sys.executable, "-m", "april_bp")


class Server(NamedTuple):
    folder: Path
    address: str  # with the token
    pid: int

    @property
    def origin(self) -> str:
        return self.address.partition("/?")[0]

    @property
    def token(self) -> str:
        return self.address.partition("=")[2]


@contextmanager
def serving(
    folder: Path, port: int = 0, program: Sequence[Any] = PROGRAM, **how: Any
) -> Iterator[Server]:
    command = [*program, "ui", folder, "--port", str(port), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **how) as process:
        try:
            yield Server(folder, process.stdout.readline().strip(), process.pid)
        finally:
            process.terminate()
