"""CSV, TSV and their kin.

The file is read in runs of lines. Arrow parses a run in which each line is one regular record.
Python's csv module takes any other: it is slower, but follows quotes over lines and can name one.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from april_bp.core.errors import DataError

from .layout import HEAD_ROWS, Record, TableLayout, find_layout, looks_numeric, usual_width
from .options import SEPARATOR_NAMES, ReadOptions
from .table import Batch, Table, counted
from .text import TextFile

RUN = 1 << 22  # characters
SEPARATORS = "\t;|,"  # a tie goes to the first: commas also occur inside numbers


def read_delimited(file: TextFile, options: ReadOptions, expected: Sequence[str]) -> Table:
    source, skipped = str(file.path), options.skip_lines or 0
    with file.open() as text:
        lines = list(islice(text, skipped, skipped + HEAD_ROWS))
    separator = options.separator
    if lines and (declared := re.fullmatch(r'"?sep=([\t -!#-~])"?\W*', lines[0], re.IGNORECASE)):
        separator, skipped, lines = separator or declared[1], skipped + 1, lines[1:]  # Excel's
    separator = separator or _find_separator(lines)
    with file.open() as text:
        records = _records(source, islice(text, skipped, None), skipped + 1, separator)
        head = list(islice((record for record in records if record.filled), HEAD_ROWS))
    layout = find_layout(source, "line", head, options, expected)

    def batches() -> Iterator[Batch]:
        line, empty = _line_after(head[layout.skipped - 1]) if layout.skipped else skipped + 1, 0
        with file.open() as text:
            for _ in islice(text, line - 1):
                pass
            while run := text.readlines(RUN):
                batch = _parse_regular(run, line, separator, layout, usual_width(head))
                if batch is None:
                    found = list(_records(source, chain(run, text), line, separator, len(run)))
                    batch = layout.batch(record for record in found if record.filled)
                    empty += len(found) - len(batch.places)
                    line = _line_after(found[-1])
                else:
                    empty += len(run) - len(batch.places)
                    line += len(run)
                yield layout.without_headers(batch, table)
        if empty:
            table.note(f"skipped {counted(empty, 'empty line')}")

    table = Table(
        source,
        layout.names,
        file.line_count,
        batches,
        unit="line",
        is_text=True,
        has_names=layout.has_header,
        usual_decimal=None if separator == ";" else ".",
        notes=file.notes + layout.notes,
    )
    if separator != ",":
        names = {character: name for name, character in SEPARATOR_NAMES.items()}
        table.note(f"the separator is {names.get(separator, separator)}")
    return table


def _records(
    source: str, lines: Iterable[str], first_line: int, separator: str, limit: int | None = None
) -> Iterator[Record]:
    """Yield the records that start within `limit` lines."""
    padded = re.compile(f'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?')  # "a" , "b"
    if separator == " ":
        tidy = (f"{line.strip()}\n".replace("\t", " ") for line in lines)
    else:
        tidy = (padded.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield Record(first_line + done, cells)
            done = reader.line_num
            if limit is not None and done >= limit:
                return
    except csv.Error as error:
        raise DataError(
            f"{source}, line {first_line + done}: a quoted cell does not end as it should "
            f'({error}); a quote inside quotes is written ""'
        ) from error


def _line_after(record: Record) -> int:
    return record.line + 1 + sum(cell.count("\n") for cell in record.cells)


def _find_separator(lines: list[str]) -> str:
    """Choose the separator that gives the most records one width."""
    scores = {separator: _regular_records(lines, separator) for separator in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    words = " ".join(lines[-5:]).split()
    if any(map(looks_numeric, words)) and not any(re.search("[,;|\t]$", word) for word in words):
        is_spaced = not scores[best] and _regular_records(lines, " ")
        if is_spaced and not any(":" in word for word in words):  # a date and its time are one cell
            return " "
    return best if scores[best] else ","


def _regular_records(lines: list[str], separator: str) -> int:
    records: list[Record] = []
    with suppress(DataError):  # what was read so far still tells
        records.extend(record for record in _records("", lines, 1, separator) if record.filled)
    parted = [record for record in records if len(record.cells) > 1]
    if not parted:
        return 0
    width = usual_width(parted)
    count = sum(len(record.cells) == width for record in parted)
    return count if 2 * count >= len(records) - records.index(parted[0]) else 0


def _parse_regular(
    run: list[str], first_line: int, separator: str, layout: TableLayout, cells: int
) -> Batch | None:
    """Parse lines that each hold `cells` cells, or return None if they need a closer look."""
    blank = f'{separator}" \t\n\xa0'
    kept = [at for at, line in enumerate(run) if line[0] not in blank or line.lstrip(blank)]
    text, width = "".join([run[at] for at in kept]), len(layout.names)
    if separator == " " or not kept or cells < width:
        return None
    if '"' in text and (text.count('"') % 2 or f'{separator} "' in text or '  "' in text):
        return None
    names, content = list(map(str, range(cells))), text.encode()
    try:
        parsed = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(content), column_names=names),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in parsed.columns]
    has_more = any(pc.any(pc.not_equal(column, "")).as_py() for column in columns[width:])
    if parsed.num_rows != len(kept) or has_more:
        return None
    return Batch(columns[:width], first_line + np.array(kept))
