"""CSV, TSV and their kin.

The file is read in runs of lines. Arrow parses a run in which each line is one regular record.
Python's csv module takes any other: it is slower, but follows quotes over lines and can name one.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from .dialect import (
    COMMENT,
    commented_header,
    find_requoting,
    find_separator,
    has_row_names,
    records,
)
from .file import DataFile
from .layout import HEAD_ROWS, Record, find_layout, looks_numeric, usual_width
from .options import SEPARATOR_NAMES
from .table import Batch, Table, counted

RUN = 1 << 22  # characters
RUN_PER_COLUMN = 320  # characters; each batch costs time for each column, so wide ones are longer
HEAD_CELLS, MIN_HEAD_ROWS = 1 << 17, 8  # fewer rows of a wide table tell its layout


def read_delimited(file: DataFile) -> Table:
    source, options, skipped = str(file.path), file.options, file.options.skip_lines or 0
    separator, header = options.separator, options.header
    with file.text() as text:
        lines = islice(text, skipped, None)
        top = list(islice(lines, 1))
        if top and (declared := re.fullmatch(r'(?i)"?sep=([\t -!#-~])"?\W*', top[0])):  # Excel's
            separator, skipped, top = separator or declared[1], skipped + 1, []
        comments, top = _split_comments(chain(top, lines))
    requote = find_requoting(top) or str
    top = [requote(line) for line in top if not COMMENT.match(line)]
    separator = separator or find_separator(top)
    start = skipped + len(comments)
    with file.text() as text:
        head = _head(records(source, map(requote, islice(text, start, None)), start + 1, separator))
    # Among rows that start with numbers, one that starts with "# " can only be a comment.
    rows = [record for record in head if not _is_comment(record, separator)]
    has_comments = bool(rows) and all(looks_numeric(row.cells[0]) for row in rows[1:] or rows)
    head = rows if has_comments else head
    if header is not False:
        if comments and (named := commented_header(comments, start, separator, head)):
            head, header = [named, *head], True
        elif head and has_row_names(head, is_quoted=top[-1].startswith('"')):
            head[0].cells.insert(0, "")
            file.notes.append(f"{source}: the header is a cell short, so column 1 names the rows")
    layout = find_layout(file, "line", head, header)
    width, cells, spaces = len(layout.names), usual_width(head), _spaces(separator)

    def is_record(record: Record) -> bool:
        if record.extent:
            return not (has_comments and _is_comment(record, separator))
        return len(record.cells) >= width

    def batches() -> Iterator[Batch]:
        line, blank = max(layout.first_line, start + 1), 0
        with file.text() as text:
            for _ in islice(text, line - 1):
                pass
            while run := list(map(requote, text.readlines(max(RUN, RUN_PER_COLUMN * width)))):
                batch = _parse_regular(run, line, separator, width, cells, has_comments)
                if batch is None:
                    lines = chain(run, map(requote, text))
                    found = list(records(source, lines, line, separator, len(run)))
                    written = (each for each in found if run[each.line - line].strip(spaces))
                    batch = layout.batch(filter(is_record, written))
                    blank, line = blank + len(found) - len(batch.places), found[-1].next_line
                else:
                    blank, line = blank + len(run) - len(batch.places), line + len(run)
                yield batch
        if blank:
            table.note(f"skipped {counted(blank, 'line')} without a record")

    table = layout.table(file.size.lines, batches)
    table.usual_decimal = None if separator == ";" else "."
    if separator != ",":
        names = {character: name for name, character in SEPARATOR_NAMES.items()}
        table.note(f"the separator is {names.get(separator, separator)}")
    return table


def _split_comments(lines: Iterator[str]) -> tuple[list[str], list[str]]:
    """Return the comments that open the text, and enough further lines to find the separator."""
    comments: list[str] = []
    top: list[str] = []
    for line in lines:
        if not top and (COMMENT.match(line) or (comments and line.isspace())):
            comments.append(line)
        else:
            top.append(line)
            if len(top) >= HEAD_ROWS or (len(top) >= MIN_HEAD_ROWS and sum(map(len, top)) > 1e6):
                break
    return comments, top


def _head(found: Iterable[Record]) -> list[Record]:
    head: list[Record] = []
    for record in filter(lambda record: record.extent, found):
        head.append(record)
        if len(head) >= min(HEAD_ROWS, max(MIN_HEAD_ROWS, HEAD_CELLS // len(record.cells))):
            break
    return head


def _spaces(separator: str) -> str:
    """Return what a blank line may hold. With separators it is a record of empty cells."""
    return " \n\xa0" + "\t" * (separator != "\t")


def _is_comment(record: Record, separator: str) -> bool:
    return bool(COMMENT.match(separator.join(record.cells[:2])))


def _parse_regular(
    run: list[str], first_line: int, separator: str, width: int, cells: int, has_comments: bool
) -> Batch | None:
    """Parse lines that each hold `cells` cells, or return None if they need a closer look.

    Arrow pays for each column, so it gets one: a cell on each line, and a zero after each record.
    """
    blank = _spaces(separator)
    kept = [at for at, line in enumerate(run) if line[0] not in blank or line.lstrip(blank)]
    if not kept or cells < width or (has_comments and any(line[0] == "#" for line in run)):
        return None
    content = "".join([run[at] for at in kept]).encode()
    if separator == " ":
        content = b"\n".join([b" ".join(line.split()) for line in content.splitlines()])
    content += b"" if content.endswith(b"\n") else b"\n"
    content = content.replace(b"\n", b"\n\0\n").replace(separator.encode(), b"\n")
    if b'"' in content and (separator == " " or b'\n "' in content or b'  "' in content):
        return None
    try:
        (flat,) = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(content), column_names=["0"]),
            arrow_csv.ParseOptions(
                delimiter="\x1f", newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types={"0": pa.string()}),
        ).columns
    except pa.ArrowInvalid:
        return None
    rows, flat = len(kept), flat.chunk(0) if flat.num_chunks == 1 else flat.combine_chunks()
    if len(flat) != rows * (cells + 1):
        return None
    del content
    if b"\n" in flat.buffers()[2].to_pybytes():  # separators within quotes
        flat = pc.replace_substring(flat, "\n", separator)
    by_column = flat.take(np.arange(len(flat), dtype=np.int32).reshape(rows, -1).T.ravel())
    ends, surplus = by_column[rows * cells :], by_column[rows * width : rows * cells]
    if pc.not_equal(ends, "\0").true_count or pc.not_equal(surplus, "").true_count:
        return None
    if pc.max(pc.binary_length(flat)).as_py() > csv.field_size_limit():
        return None
    return Batch(
        [by_column.slice(at * rows, rows) for at in range(width)], first_line + np.array(kept)
    )
