"""Prints results on standard output. Notes go to standard error, by `terminal.tell`."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from april_bp.core.terminal import printable


@contextmanager
def showing_codes_as_text() -> Iterator[None]:
    """Pass all that a command prints through `printable`."""
    with redirect_stdout(sys.stdout and _Printable(sys.stdout)):
        yield


class _Printable:
    """A stream's stand-in. Bytes are data, such as a CSV: only on a terminal are they changed."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> Any:
        return _Printable(self._stream.buffer) if self._stream.isatty() else self._stream.buffer

    def write(self, data: str | bytes) -> int:
        if isinstance(data, str):
            self._stream.write(printable(data))
        else:
            self._stream.write(printable(data.decode(errors="backslashreplace")).encode())
        return len(data)

    def writelines(self, parts: Iterable[str | bytes]) -> None:
        for part in parts:
            self.write(part)


def print_json(result: Mapping[str, object]) -> None:
    try:
        print(json.dumps(result, allow_nan=False))
    except ValueError:  # going through a large confusion matrix would take seconds
        print(json.dumps(_finite(result)))


def print_facts(facts: Mapping[str, object]) -> None:
    """Print a line for each fact that is not None. Lines are never wrapped, for grep's sake."""
    shown = {name: value for name, value in facts.items() if value is not None}
    width = max(map(len, shown))
    for name, value in shown.items():
        print(f"{name:<{width}}  {value}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def text(cell: object) -> Text:  # in which brackets are not markup
        return Text("" if cell is None else printable(str(cell), keep=""))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    Console(width=None if sys.stdout.isatty() else 10_000, color_system=None).print(table)


def _finite(value: object) -> object:
    """Turn NaN and infinity, which JSON lacks, into null."""
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
