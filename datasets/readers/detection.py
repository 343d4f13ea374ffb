"""Chooses the reader for a file by its content, and for an object by its type."""

import codecs
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from april_bp.core.errors import DataError, FormatError, SettingError
from april_bp.core.files import as_path

from . import columnar, matrices, patterns
from .compression import inflated
from .delimited import read_delimited
from .idx import is_idx
from .options import ReadOptions
from .table import Table
from .text import TextFile
from .workbook import read_workbook

ZIP_MAGIC, OLD_EXCEL_MAGIC, PARQUET_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
# What is often taken for a table, and would else be refused as a broken CSV.
UNREAD = {
    "JSON": rb'\s*(?:\[\s*)?\{\s*"',
    "HTML or XML": rb"(?i)\s*<(?:\?xml|!doctype|html|table)[\s>]",
    "an Arrow or Feather file": rb"ARROW1\0",
    "an SQLite database": rb"SQLite format 3\0",
    "a pickle": rb"\x80[\x02-\x05]",
}


def open_table(data: Any, options: ReadOptions, expected: Sequence[str] = ()) -> Table:
    """Open a file, a frame, a record or a list of them, an array, or a pair (x, y) of arrays.

    `expected` holds names that the columns may have, which helps to tell a header from data.
    """
    if isinstance(data, str | os.PathLike):
        return _open_file(as_path(data), options, expected)
    if isinstance(data, Mapping) and data and not any(map(_is_column, data.values())):
        data = [data]  # one record
    if columnar.is_frame(data):
        return columnar.read_frame(data)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return columnar.read_frame({name: [record.get(name) for record in data] for name in names})
    if isinstance(data, tuple) and len(data) == 2 and _has_rows(data[0]):
        return _open_pair(*data)
    return matrices.matrix_table("the data", matrices.as_array(data, "the data"))


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _has_rows(x: Any) -> bool:
    return hasattr(x, "shape") or (
        isinstance(x, list) and bool(x) and isinstance(x[0], list | tuple)
    )


def _open_pair(x: Any, y: Any) -> Table:
    targets = matrices.as_array(y, "y")
    if not columnar.is_frame(x):
        return matrices.matrix_table("the data", matrices.as_array(x, "x"), targets)
    if targets.ndim not in (1, 2) or not targets.size:
        raise DataError(f"y must be shaped (rows,) or (rows, outputs), not {targets.shape}")
    columns = targets.reshape(len(targets), -1).T
    names = matrices.target_names(len(columns))
    inputs = [x[name] for name in x.columns]
    table = columnar.table_of("the data", [*map(str, x.columns), *names], [*inputs, *columns])
    table.targets = names
    return table


def _open_file(path: Path, options: ReadOptions, expected: Sequence[str]) -> Table:
    with inflated(path) as file:
        start = file.read(64)
    if is_idx(start) or start.startswith(matrices.NPY_MAGIC):
        return matrices.read_array_file(path, options)
    if options.labels is not None:
        raise SettingError(f"labels goes with an IDX or NPY file; for {path}, name the target")
    if start.startswith(PARQUET_MAGIC) and not start[4:8].decode("latin-1").isprintable():
        return columnar.read_parquet(path)
    if start.startswith(ZIP_MAGIC) and _is_npz(path):
        return matrices.read_npz(path, options)
    if start.startswith((ZIP_MAGIC, OLD_EXCEL_MAGIC)):
        return read_workbook(path, options, expected)
    for kind, signature in UNREAD.items():
        if re.match(signature, start.removeprefix(codecs.BOM_UTF8)):
            raise FormatError(f"{path} is {kind}; save its table as CSV, Excel or Parquet")
    text = TextFile(path, options.encoding)
    if patterns.is_snns(text):
        return patterns.read_snns(text)
    if options.separator is None and patterns.is_fann(text):
        return patterns.read_fann(text)
    return read_delimited(text, options, expected)


def _is_npz(path: Path) -> bool:
    names = []
    with (
        suppress(zipfile.BadZipFile, OSError, ValueError, RuntimeError),
        zipfile.ZipFile(path) as archive,
    ):
        names = [name.lower() for name in archive.namelist()]
    if not names:
        raise FormatError(f"{path} is a cut or damaged workbook, NPZ or zip file")
    is_npz = any(name.endswith(".npy") for name in names)
    if not is_npz and not any(name.endswith(".xml") for name in names):
        raise FormatError(f"{path} is a zip archive; unpack it, and name the table's file")
    return is_npz
