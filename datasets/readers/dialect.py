"""How a text file parts its cells, and how NumPy, R and Weka depart from CSV."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from april_bp.core.errors import DataError

from .layout import Record, is_header, looks_numeric, usual_width

SEPARATORS = "\t;|,"  # a tie goes to the first: commas also occur inside numbers
COMMENT = re.compile(r"#+(?: +(?!of )|$)")  # "# of rooms" is a name, and "#1" a value
_SINGLY_QUOTED = re.compile(r"(?<![^,])'((?:[^'\\]|\\.)*+)'(?![^,\n])")
_DATE_AND_TIME = re.compile(r"\S+\s+\d+:\S+(?: [AP]M)?", re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"(?:^|\t) *+(?:[-+.\d][-+.\deE]*+ ++)++[-+.\d][-+.\deE]*+ *+(?:\t|$)")


def records(
    source: str, lines: Iterable[str], first_line: int, separator: str, limit: int | None = None
) -> Iterator[Record]:
    """Yield the records that start within `limit` lines. A space stands for any run of blanks."""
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
        problem = f'a quoted cell does not end as it should ({error}); write a quote in it as ""'
        if "field limit" in str(error):
            problem = f"a cell is longer than {csv.field_size_limit():,} characters, the limit"
            problem += "; is a quote left open?" * (reader.line_num > done + 1)
        raise DataError(f"{source}, line {first_line + done}: {problem}") from error


def find_requoting(lines: list[str]) -> Callable[[str], str] | None:
    """Return what gives a line CSV's quotes, if it has Weka's 'a b' or R's "a \\"b\\"" instead."""
    cells = [cell for line in lines if "'" in line for cell in _SINGLY_QUOTED.findall(line)]
    has_double = any(re.search(r'(?<!\\)"', line) for line in lines if '"' in line)
    if not has_double and any(" " in cell or "," in cell for cell in cells):
        return lambda line: _SINGLY_QUOTED.sub(_doubly_quoted, line)
    if any(re.search(r'\\"\w', line) for line in lines):
        return lambda line: line.replace('\\"', '""')
    return None


def _doubly_quoted(cell: re.Match[str]) -> str:
    return '"' + re.sub(r"\\(\W)", r"\1", cell[1]).replace('"', '""') + '"'


def find_separator(lines: list[str]) -> str:
    """Choose the separator that gives the most records one width."""
    scores = {separator: _regular_records(lines, separator) for separator in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    last = [re.sub('"[^"]*"', "0", line.strip()) for line in lines if line.strip()][-5:]
    if scores[best]:  # a tab may be just one of the blanks between numbers
        is_spaced = best == "\t" and any(map(_SPACED_NUMBERS.search, last))
    else:
        words = " ".join(last).split()
        is_spaced = (
            any(map(looks_numeric, words))
            and not any(word[-1] in SEPARATORS for word in words)
            and not all(map(_DATE_AND_TIME.fullmatch, last[1:] or last))
        )
    if is_spaced and _regular_records(lines, " ") >= max(1, scores[best]):
        return " "
    return best if scores[best] else ","


def commented_header(
    comments: list[str], line: int, separator: str, head: list[Record]
) -> Record | None:
    """Return the header in the last comment above `head`, where `numpy.savetxt` puts it."""
    if not head or (is_header(head[0], head[1:]) and any(map(looks_numeric, head[-1].cells))):
        return None
    comment = next((line for line in reversed(comments) if line.strip("# \t\n")), "")
    for mark in (separator.strip(" ") or ",", *SEPARATORS, " "):
        for text in (COMMENT.sub("", comment, count=1), comment):  # a column may be named #
            for record in _readable([text], mark):
                fits = len(record.cells) == usual_width(head)
                if fits and not all(map(looks_numeric, record.filled)):
                    return Record(line, record.cells)
    return None


def has_row_names(head: list[Record], is_quoted: bool) -> bool:
    """Whether the first column holds the rows' names, for which R's header has no cell."""
    if len(head) < 2 or (len(head[0].cells) < 2 and not is_quoted):
        return False
    first, *body = head
    if any(len(row.cells) != len(first.cells) + 1 for row in body) or not body[0].cells[-1].strip():
        return False
    names = [row.cells[0] for row in body]
    counts = any(names == [str(at + start) for at in range(len(body))] for start in (0, 1))
    are_names = counts or is_quoted or not any(map(looks_numeric, names))
    is_named = is_header(Record(first.line, ["", *first.cells]), body)
    is_title = is_header(body[0], body[1:])
    return are_names and is_named and not is_title and len(set(names)) == len(names)


def _readable(lines: list[str], separator: str) -> list[Record]:
    found: list[Record] = []
    with suppress(DataError):  # what was read so far still tells
        found.extend(record for record in records("", lines, 1, separator) if record.extent)
    return found


def _regular_records(lines: list[str], separator: str) -> int:
    found = _readable(lines, separator)
    parted = [record for record in found if len(record.cells) > 1]
    if not parted:
        return 0
    width = usual_width(parted)
    count = sum(len(record.cells) == width for record in parted)
    return count if 2 * count >= len(found) - found.index(parted[0]) else 0
