"""Finds the table in the first rows of a text file or a sheet: its title, header and width."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from april_bp.backends.errors import DataError

from ..missing import MISSING_NUMBERS
from ..options import ReadOptions
from ..table import Batch, check_width, counted, is_position, name_key, quoted

HEAD_ROWS = 200
_NUMBER_OR_DATE = re.compile(r"[^\w]{0,4}\d[\d.,:/'\u2019\sT+-]*+(?:[eE][-+]?\d+)?Z?[^\w]{0,3}")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return max((at for at, cell in enumerate(self.cells, start=1) if cell.strip()), default=0)


@dataclass(frozen=True)
class Layout:
    source: str
    unit: str
    names: list[str]  # empty texts where there is no header
    has_header: bool
    skipped: int  # the records above the data: titles and the header
    notes: list[str]

    def batch(self, records: Iterable[Record]) -> Batch:
        """Turn records into columns of text, or name the first one that does not fit the table."""
        width, kept = len(self.names), list(records)
        for record in kept:
            if len(record.cells) < width or (len(record.cells) > width and record.extent > width):
                hint = "; a cell that holds the separator needs quotes" * (record.extent > width)
                raise DataError(
                    f"{self.source}, {self.unit} {record.line}: "
                    f"{counted(len(record.cells), 'cell')}, but the table has "
                    f"{counted(width, 'column')}{hint}"
                )
        columns = [pa.array([row.cells[at] for row in kept], pa.string()) for at in range(width)]
        return Batch(columns, np.array([record.line for record in kept], np.int64))


def usual_width(records: Sequence[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()))


def find_layout(
    source: str, unit: str, head: list[Record], options: ReadOptions, expected: Sequence[str]
) -> Layout:
    """`head` is the first records that are not empty, and `expected` names that may head them."""
    if not head:
        raise DataError(f"{source} is empty")
    check_width(source, usual_width(head))
    start = _count_titles(head) if options.skip_lines is None else 0
    titles, (first, *body) = head[:start], head[start:]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first, body, expected)
    if titles and not has_header and len(titles[-1].filled) > 1:
        raise DataError(
            f"{source}, {unit} {titles[-1].line}: {counted(len(titles[-1].filled), 'filled cell')}"
            f", but the rows below have {len(first.cells)}. Mend it, or say how many lines stand "
            "above the table with --skip-lines"
        )
    notes = [
        f"{source}, {unit} {title.line}: skipped as a title: {quoted(' '.join(title.filled))}"
        for title in titles
    ]
    # Empty cells at the end of every row come from a trailing separator, and are no columns.
    width = max(row.extent for row in (first, *body) if len(row.cells) == len(first.cells))
    if not has_header:
        notes.append(f"{source}: no header, so the columns are numbered from 1 (see --header)")
        return Layout(source, unit, [""] * width, False, start, notes)
    return Layout(source, unit, first.cells[:width], True, start + 1, notes)


def _count_titles(head: list[Record]) -> int:
    """Count the leading rows that start with words and are too short or too empty for the table."""
    width = usual_width(head)
    fullest = max(len(record.filled) for record in head if len(record.cells) == width)
    for count, record in enumerate(head[:-1]):
        if len(record.cells) == width:  # a spreadsheet pads a title with empty cells
            is_index_header = fullest == 2 and not record.cells[0].strip()
            fits = 2 * len(record.filled) > fullest or is_index_header
        else:
            fits = len(record.filled) >= fullest and record.extent <= width
        if fits or all(map(looks_numeric, record.filled)):
            return count
    return len(head) - 1


def _is_header(first: Record, body: list[Record], expected: Sequence[str]) -> bool:
    cells = [cell.strip() for cell in first.cells]
    names = {name_key(name) for name in expected if not is_position(name, len(cells))}
    if names & set(map(name_key, first.filled)):
        return True
    columns = zip_longest(*(record.cells for record in body), fillvalue="")
    below = [[text for cell in column if _is_value(text := cell.strip())] for column in columns]
    pairs = list(zip(cells, below, strict=False))
    over_numbers = [cell for cell, rest in pairs if 2 * sum(map(looks_numeric, rest)) > len(rest)]
    if any(_is_value(cell) and not looks_numeric(cell) for cell in over_numbers):
        return True
    # pandas heads unnamed columns 0, 1, 2, ...
    if len(first.filled) > 2 and first.filled == list(map(str, range(len(first.filled)))):
        return not all(cell.isdigit() for rest in below for cell in rest) or len(cells) > 5
    return not any(map(looks_numeric, cells)) and not any(cell in rest for cell, rest in pairs)


def _is_value(cell: str) -> bool:
    return bool(cell) and cell not in MISSING_NUMBERS
