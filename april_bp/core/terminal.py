"""Speaks to the user: lines and a progress bar on standard error, warnings, and safe text."""

import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

_HARMLESS = re.compile(r" *(?:[-+]+|[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?%?) *")
# What steers a terminal: control codes, changes of writing direction, and a name's undecoded bytes.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "\n") -> str:
    """Spell out what would steer a terminal, as Python does, but for the characters to `keep`."""
    return _STEERING.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], text)


def tell(text: str) -> None:
    """Write a line to standard error, if that can be done.

    A run must outlive its log: the disk may be full, and Ctrl-C also ends the `tee` that reads it.
    """
    if sys.stderr is not None:
        with suppress(OSError):
            print(printable(text), file=sys.stderr, flush=True)


def is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula. Numbers, such as -1, stay as they are."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not _HARMLESS.fullmatch(text) else text


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    frame, level, package = sys._getframe(), 1, Path(__file__).parents[1]
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)


class Bar:
    """A bar that counts `unit`s and the time left. One without a unit vanishes at its end."""

    def __init__(self, total: float, completed: float = 0, unit: str | None = None) -> None:
        from rich import console, progress

        text = progress.TextColumn("{task.description}", markup=False)
        columns: list[Any] = [progress.BarColumn(bar_width=None), text]
        if unit:
            time_left = progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True)
            columns = [unit, progress.MofNCompleteColumn(), *columns, time_left]
        self._bar = progress.Progress(
            *columns,
            console=console.Console(stderr=True),
            # Results that go to a file must stay there.
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            transient=not unit,
        )
        self._task = self._bar.add_task("", total=total, completed=int(completed))
        with suppress(OSError):  # the terminal may have been closed
            self._bar.start()

    def update(self, completed: float | None = None, text: str | None = None) -> None:
        self._bar.update(self._task, completed=completed, description=text and printable(text))

    def stop(self) -> None:
        with suppress(OSError):
            self._bar.stop()
