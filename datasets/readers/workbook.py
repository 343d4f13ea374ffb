"""Excel and OpenDocument workbooks. Their cells become text, and are then typed as a CSV's are."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from april_bp.core.errors import DataError, FormatError
from april_bp.core.files import reading

from .layout import HEAD_ROWS, Record, find_layout
from .options import ReadOptions
from .table import CELLS_PER_BATCH, Batch, Table, counted, listing, name_key


def read_workbook(path: Path, options: ReadOptions, expected: Sequence[str]) -> Table:
    sheets, chosen, rows = _read_sheet(path, options.sheet, expected)
    lines = enumerate(rows[options.skip_lines :], start=1 + (options.skip_lines or 0))
    records = [Record(line, [_as_text(cell) for cell in row]) for line, row in lines]
    records = [record for record in records if record.filled]
    margin = min((_margin(record) for record in records), default=0)
    records = [Record(line, cells[margin:]) for line, cells in records]
    layout = find_layout(str(path), "row", records[:HEAD_ROWS], options, expected)
    data = records[layout.skipped :]

    def batches() -> Iterator[Batch]:
        step = max(1, CELLS_PER_BATCH // len(layout.names))
        for start in range(0, len(data), step):
            yield layout.without_headers(layout.batch(data[start : start + step]), table)

    table = Table(
        str(path),
        layout.names,
        len(data),
        batches,
        has_names=layout.has_header,
        is_text=True,
        notes=layout.notes,
    )
    if len(sheets) > 1:
        table.note(f"read the sheet {chosen!r}, of {listing(sheets)} (see --sheet)")
    if data and (empty := data[-1].line - data[0].line + 1 - len(data)):
        table.note(f"skipped {counted(empty, 'empty row')}")
    return table


def _read_sheet(
    path: Path, wanted: str | None, expected: Sequence[str]
) -> tuple[list[str], str, list[list[Any]]]:
    """Return all the sheets' names, and the name and rows of the one to read.

    That is the wanted one, else the first that shows an expected name, else the first that is more
    than a cover: it has several rows and columns.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    keys, best = set(map(name_key, expected)), None
    try:
        with reading(path) as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheets = workbook.sheet_names
        for name in sheets:
            if wanted is None or name_key(name) == name_key(str(wanted)):
                rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
                top = [[_as_text(cell) for cell in row if cell != ""] for row in rows[:HEAD_ROWS]]
                is_named = not keys or any(name_key(cell) in keys for row in top for cell in row)
                merit = bool(rows), is_named, sum(len(row) > 1 for row in top) > 1
                if best is None or merit > best[0]:
                    best = merit, name, rows
                if all(merit):
                    break
    except CalamineError as error:
        raise FormatError(f"{path} is not a workbook that can be read: {error}") from error
    if best is None:
        raise DataError(f"{path} has no sheet {wanted!r}; its sheets are {listing(sheets)}")
    return sheets, best[1], best[2]


def _as_text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _margin(record: Record) -> int:
    return next(at for at, cell in enumerate(record.cells) if cell.strip())
