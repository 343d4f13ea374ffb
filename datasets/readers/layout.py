"""Finds the table in the first rows of a text file or a sheet: its title, header and width."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError

from .file import DataFile
from .missing import MISSING_NUMBERS
from .table import Batch, Table, check_width, counted, is_position, listing, name_key, quoted

HEAD_ROWS = 200
MAX_WIDE_TITLES = 10
MAX_UNIT_LENGTH = 16
MAX_LABEL_WORDS = 4  # a first column with more is free text, which no note stands out from
_PADDING = ' \t\xa0"\ufeff'
_NUMBER_OR_DATE = re.compile(r"[^\w]{0,4}\d[\d.,:/'\u2019\sT+-]*+(?:[eE][-+]?\d+)?Z?[^\w]{0,3}")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    @property
    def next_line(self) -> int:
        return self.line + 1 + "".join(self.cells).count("\n")

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1].strip()), 0)


@dataclass(frozen=True)
class TableLayout:
    source: str
    unit: str
    names: list[str]  # empty texts where there is no header
    has_header: bool
    first_line: int  # of the data, below titles, the header and its units
    notes: list[str]
    label_words: int  # the most that a first cell has, in the first rows that hold more than it

    def batch(self, records: Iterable[Record]) -> Batch:
        """Turn records into columns of text, or name the first one that does not fit the table."""
        width, kept = len(self.names), list(records)
        for record in kept:
            if len(record.cells) < width or (len(record.cells) > width and record.extent > width):
                hint = "; a cell that holds the separator needs quotes" * (record.extent > width)
                raise DataError(
                    f"{self.source}, {self.unit} {record.line}: "
                    f"{counted(len(record.cells), 'cell')}, but the table has "
                    f"{counted(width, 'column')}{hint}. It holds {listing(record.filled)}; mend "
                    "it, or delete it if it is a note below the table"
                )
        columns = [pa.array([row.cells[at] for row in kept], pa.string()) for at in range(width)]
        return Batch(columns, np.array([record.line for record in kept], np.int64))

    def table(self, max_rows: int, batches: Callable[[], Iterator[Batch]]) -> Table:
        table: Table = Table(
            self.source,
            self.names,
            max_rows,
            lambda: self._records(batches(), table),
            unit=self.unit,
            is_text=True,
            has_names=self.has_header,
            notes=self.notes,
        )
        return table

    def _records(self, batches: Iterator[Batch], table: Table) -> Iterator[Batch]:
        """Leave out totals, joined files' headers, and the empty rows and notes that end it."""
        ending: list[Batch] = []  # the first cells of such rows, until a record follows
        for batch in batches:
            is_kept = batch.places != table.totals_place
            if self.has_header and len(self.names) > 1:
                if (repeats := _rows_holding(batch, self.names)).any():
                    table.note("skipped the rows that repeat the header")
                is_kept &= ~repeats
            records = np.flatnonzero(is_kept & ~self._may_end(batch))
            if len(records):
                for (first,), places in ending:
                    others = [pa.repeat("", len(places))] * (len(self.names) - 1)
                    yield Batch([first, *others], places)
                ending = []
            is_last = np.arange(len(is_kept)) > records.max(initial=-1)
            if len(held := np.flatnonzero(is_kept & is_last)):  # copied: columns share a buffer
                ending.append(Batch([batch.columns[0].take(held)], batch.places[held]))
            yield batch.only(is_kept & ~is_last)
        self._tell_of(ending, table)

    def _may_end(self, batch: Batch) -> HostArray:
        """Find the empty rows, and notes: lone first cells, wordier than those of the records."""
        first, *others = batch.columns
        is_lone = _rows_holding(Batch(others, batch.places), [""] * len(others))
        if not is_lone.any():
            return is_lone
        # A note starts with a word, which a colon or `label_words` more words follow.
        note = rf"\W*\pL\S*(:|(\s+\S+){{{self.label_words},}})"
        has_notes = len(others) > 1 and 0 < self.label_words <= MAX_LABEL_WORDS
        pattern = f"^({note})?$" if has_notes else "^$"
        fits = pc.match_substring_regex(pc.utf8_trim(first, _PADDING), pattern)
        return np.asarray(is_lone & fits.to_numpy(zero_copy_only=False))

    def _tell_of(self, ending: list[Batch], table: Table) -> None:
        texts = [cell.strip(_PADDING) for batch in ending for cell in batch.columns[0].to_pylist()]
        if empty := texts.count(""):
            table.note(f"skipped {counted(empty, f'empty {self.unit}')} at the end")
        if notes := list(filter(None, texts)):
            table.note(f"skipped as notes below the table: {listing(notes)}", is_surprise=True)


def _rows_holding(batch: Batch, texts: list[str]) -> HostArray:
    is_same = np.ones(len(batch.places), bool)
    for text, cells in zip(texts, batch.columns, strict=True):
        if not is_same.any():
            break
        same = pc.equal(pc.utf8_trim(cells, _PADDING), text.strip(_PADDING))
        is_same &= same.to_numpy(zero_copy_only=False)
    return is_same


def usual_width(records: Sequence[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()))


def find_layout(file: DataFile, unit: str, head: list[Record], header: bool | None) -> TableLayout:
    """`head` is the first records that are not empty, and `header` whether they have one."""
    source, options = str(file.path), file.options
    if not head:
        raise DataError(f"{source} is empty")
    check_width(source, usual_width(head))
    keys = {name_key(name) for name in file.expected if not is_position(name, usual_width(head))}
    start = 0 if options.skip_lines is not None else _find_named(head, keys) or _count_titles(head)
    titles, (first, *body) = head[:start], head[start:]
    has_header = header
    if has_header is None:
        has_header = bool(_named(first, keys)) or is_header(first, body)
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
    words = max((len(row.cells[0].split()) for row in body if len(row.filled) > 1), default=0)
    if not has_header:
        notes.append(f"{source}: no header, so the columns are numbered from 1 (see --header)")
        line = first.line if titles else 1 + (options.skip_lines or 0)
        return TableLayout(source, unit, [""] * width, False, line, notes, words)
    if header is None and any(map(looks_numeric, first.filled)):
        notes.append(f"{source}, {unit} {first.line}: taken for the header (see --no-header)")
    if has_units := len(body) > 1 and _is_units(body[0], body[1:]):
        units = quoted(" ".join(body[0].filled))
        notes.append(f"{source}, {unit} {body[0].line}: skipped as a row of units: {units}")
    line = (body[0] if has_units else first).next_line
    return TableLayout(source, unit, first.cells[:width], True, line, notes, words)


def _named(record: Record, keys: set[str]) -> int:
    return len(keys and keys & set(map(name_key, record.filled)))


def _find_named(head: list[Record], keys: set[str]) -> int:
    """Return the place of the one row that holds expected names, whatever is above it; or 0."""
    for place, record in enumerate(head[: MAX_WIDE_TITLES + 1]):
        if found := _named(record, keys):
            is_words = not any(map(looks_numeric, record.filled))
            is_unique = not any(_named(other, keys) for other in head[place + 1 :])
            is_whole = len(record.filled) > 1 and len(record.cells) == usual_width(head)
            return (
                place if is_words and is_unique and is_whole and found >= min(2, len(keys)) else 0
            )
    return 0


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
        is_data = all(map(looks_numeric, record.filled)) and (len(record.filled) > 1 or width < 3)
        if fits or is_data:
            return count
    return len(head) - 1


def is_header(first: Record, body: list[Record]) -> bool:
    cells, below = [cell.strip() for cell in first.cells], _values_by_column(body)
    pairs = list(zip(cells, below, strict=False))
    over_numbers = [cell for cell, rest in pairs if _are_numbers(rest)]
    if any(_is_value(cell) and not looks_numeric(cell) for cell in over_numbers):
        return True
    # pandas heads unnamed columns 0, 1, 2, ...
    if len(first.filled) > 2 and first.filled == list(map(str, range(len(first.filled)))):
        return not all(cell.isdigit() for rest in below for cell in rest) or len(cells) > 5
    return not any(map(looks_numeric, cells)) and not any(cell in rest for cell, rest in pairs)


def _is_units(row: Record, body: list[Record]) -> bool:
    """Short words, new to their columns, over numbers. A lone one beside text may be a slip."""
    if any(map(looks_numeric, row.filled)):
        return False
    pairs = list(zip(map(str.strip, row.cells), _values_by_column(body), strict=False))
    if any(cell in rest or len(cell) > MAX_UNIT_LENGTH for cell, rest in pairs):
        return False
    over_numbers = [cell for cell, rest in pairs if _are_numbers(rest)]
    units = {cell for cell in over_numbers if _is_value(cell)}
    if any(re.match(r"\W*\d(?!/)", cell) for cell in units):  # 12 kg is a value; 1/s is not
        return False
    is_alone = units == set(filter(_is_value, row.filled))
    return len(units) > 1 or (len(over_numbers) > 1 and bool(units) and is_alone)


def _values_by_column(body: list[Record]) -> list[list[str]]:
    columns = zip_longest(*(record.cells for record in body), fillvalue="")
    return [[text for cell in column if _is_value(text := cell.strip())] for column in columns]


def _are_numbers(cells: list[str]) -> bool:
    return 2 * sum(map(looks_numeric, cells)) > len(cells)


def _is_value(cell: str) -> bool:
    return bool(cell) and cell not in MISSING_NUMBERS
