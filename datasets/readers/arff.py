"""Weka's ARFF files, dense or sparse, through liac-arff."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from .columnar import rows_per_batch
from .file import DataFile
from .table import Batch, Cells, Table

# liac-arff knows no dates, and would cut an "integer" of 1.5, which Weka takes for any number.
_RESPELLED = {
    r"^(@\w+)\s+": r"\1 ",
    r"""^(@attribute (?:'[^']*+'|"[^"]*+"|\S++))\s++date\b.*""": r"\1 string",
    r"""^(@attribute (?:'[^']*+'|"[^"]*+"|\S++))\s++(?:integer|real|numeric)\b.*""": r"\1 real",
}


def is_arff(file: DataFile) -> bool:
    return any(re.match(r"(?i)@relation\s", line) for line in file.first_lines(1, "%"))


def read_arff(file: DataFile) -> Table:
    with _parsed(file) as (attributes, _):
        names = [name for name, _ in attributes]

    def batches() -> Iterator[Batch]:
        with _parsed(file) as (attributes, rows):
            while part := list(islice(rows, rows_per_batch(len(names)))):
                places, *columns = zip(*part, strict=True)
                pairs = zip(attributes, columns, strict=True)
                yield Batch([_cells(kind, column) for (_, kind), column in pairs], np.array(places))

    return Table(str(file.path), names, file.size.lines, batches, unit="line")


@contextmanager
def _parsed(file: DataFile) -> Iterator[tuple[list[tuple[str, Any]], Iterator[tuple[Any, ...]]]]:
    """Give the attributes' names and types, and the rows, each led by the number of its line."""
    import arff

    place = 0

    def lines(text: Iterator[str]) -> Iterator[str]:
        nonlocal place
        for line in map(str.strip, text):
            place += 1
            for pattern, spelling in _RESPELLED.items() if line.startswith("@") else ():
                line = re.sub(pattern, spelling, line, flags=re.IGNORECASE)
            yield line

    with file.text() as text:
        try:
            content = arff.load(lines(text), return_type=arff.DENSE_GEN)
            yield content["attributes"], ((place, *row) for row in content["data"])
        except (arff.ArffException, ValueError, TypeError, LookupError) as error:
            # Its own wording lacks the line for rows, and fails on a per cent sign in them.
            cause = re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()
            raise file.error(place, f"this is not ARFF that can be read ({cause})") from error


def _cells(kind: Any, values: tuple[Any, ...]) -> Cells:
    cells = pa.array(values, pa.float64() if kind == "REAL" else pa.string())
    return cells.dictionary_encode() if isinstance(kind, list) else cells  # {1, 2} are categories
