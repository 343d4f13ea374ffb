"""Excel and OpenDocument workbooks. Their cells become text, and are then typed as a CSV's are."""

from collections.abc import Iterator
from typing import Any

from april_bp.core.errors import DataError, FormatError

from .columnar import rows_per_batch
from .compression import inflated
from .file import DataFile
from .layout import HEAD_ROWS, Record, find_layout
from .matrices import ZIP_MAGIC, zip_entries
from .table import Batch, Table, listing, name_key

OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"


def is_workbook(file: DataFile) -> bool:
    is_zip = file.start.startswith(ZIP_MAGIC)
    if is_zip and not any(name.endswith(".xml") for name in zip_entries(file.path)):
        raise FormatError(f"{file.path} is a zip archive; unpack it, and name the table's file")
    return is_zip or file.start.startswith(OLD_EXCEL_MAGIC)


def read_workbook(file: DataFile) -> Table:
    sheets, chosen, rows = _read_sheet(file)
    skipped = file.options.skip_lines or 0
    lines = enumerate(rows[skipped:], start=1 + skipped)
    records = [Record(line, [_as_text(cell) for cell in row]) for line, row in lines]
    margin = min((_margin(record) for record in records if record.filled), default=0)
    records = [Record(line, cells[margin:]) for line, cells in records]
    head = [record for record in records if record.filled][:HEAD_ROWS]
    layout = find_layout(file, "row", head, file.options.header)
    data = [record for record in records if record.line >= layout.first_line]

    def batches() -> Iterator[Batch]:
        for start in range(0, len(data), step := rows_per_batch(len(layout.names))):
            yield layout.batch(data[start : start + step])

    table = layout.table(len(data), batches)
    if len(sheets) > 1:
        table.note(f"read the sheet {chosen!r}, of {listing(sheets)} (see --sheet)")
    return table


def _read_sheet(file: DataFile) -> tuple[list[str], str, list[list[Any]]]:
    """Return all the sheets' names, and the name and rows of the one to read.

    That is the wanted one, else the first visible one that shows an expected name, else the first
    that is more than a cover: it has several rows and columns.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    path, wanted = file.path, file.options.sheet
    keys, best = set(map(name_key, file.expected)), None
    try:
        with inflated(path) as content:
            workbook = CalamineWorkbook.from_filelike(content)
        sheets = workbook.sheet_names
        for name, sheet in zip(sheets, workbook.sheets_metadata, strict=True):
            is_visible = sheet.visible == SheetVisibleEnum.Visible
            if is_visible if wanted is None else name_key(name) == name_key(str(wanted)):
                rows = _sheet_named(workbook, name).to_python(skip_empty_area=False)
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
        lacking = "visible sheet" if wanted is None else f"sheet {wanted!r}"
        raise DataError(f"{path} has no {lacking}; its sheets are {listing(sheets)}")
    return sheets, best[1], best[2]


def _sheet_named(workbook: Any, name: str) -> Any:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    except TypeError:  # older releases of python-calamine lack the keyword; newer ones ask for it
        return workbook.get_sheet_by_name(name)


def _as_text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _margin(record: Record) -> int:
    return next(at for at, cell in enumerate(record.cells) if cell.strip())
