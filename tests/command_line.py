"""Runs the command line: inside the test's process, which is quick, or as a real process."""

import io
import json
import signal
import subprocess
import sys
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from april_bp.cli.app import main
from tests import CHECKOUT


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def error(self):
        """Return the one message of a refused command."""
        assert (self.status, self.out) == (1, "")
        last = self.err.splitlines()[-1]
        assert last.startswith("error: ")
        return last


def april_bp(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
    return Outcome(stop.value.code, out.buffer.getvalue().decode(), err.getvalue())


def start(*arguments):
    """Start the command in a process group of its own, as a shell does."""
    return subprocess.Popen(
        [sys.executable, "-m", "april_bp", *map(str, arguments)],
        cwd=CHECKOUT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        # The children of a background job inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def contents(folder):
    """Return the bytes of each visible file in a folder."""
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def write_customers(path):
    """Write a table, as a German spreadsheet would, in which those over 60 have churned."""
    rows = [
        f"{age};{'basic' if age % 3 else 'gold'};{age % 7},5;{'yes' if age > 60 else 'no'}"
        for age in list(range(20, 100)) * 3
    ]
    path.write_text("\n".join(["age;plan;noise;churned", *rows]))
    return path
