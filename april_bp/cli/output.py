"""Prints results on standard output. Notes go to standard error, by `progress.tell`."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence


def print_json(result: Mapping[str, object]) -> None:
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

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")  # as Text, brackets are not markup
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def _finite(value: object) -> object:
    """Turn NaN and infinity, which JSON lacks, into null."""
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
