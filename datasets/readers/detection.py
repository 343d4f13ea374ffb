"""Chooses the reader for a file by its content, and for an object by its type."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from april_bp.backends.errors import DataError, FormatError, SettingError

from ..files import as_path, inflated
from ..options import ReadOptions
from ..table import Table
from . import columnar, matrices, patterns
from .delimited import read_delimited
from .idx import is_idx
from .text import TextFile
from .workbook import read_workbook

ZIP_MAGIC, OLD_EXCEL_MAGIC, PARQUET_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


def open_table(data: Any, options: ReadOptions, expected: Sequence[str] = ()) -> Table:
    """Open a file, a frame, a list of mappings, an array, or a pair (x, y) of arrays.

    `expected` holds names that the columns may have, which helps to tell a header from data.
    """
    if isinstance(data, str | os.PathLike):
        return _open_file(as_path(data), options, expected)
    if columnar.is_frame(data):
        return columnar.read_frame(data)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return columnar.read_frame({name: [record.get(name) for record in data] for name in names})
    if isinstance(data, tuple) and len(data) == 2 and _has_rows(data[0]):
        return _open_pair(*data)
    return matrices.matrix_table("the data", matrices.as_array(data, "the data"))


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
        start = file.read(8)
    if is_idx(start) or start.startswith(matrices.NPY_MAGIC):
        return matrices.read_array_file(path, options)
    if options.labels is not None:
        raise SettingError(f"labels goes with an IDX or NPY file; for {path}, name the target")
    if start.startswith(PARQUET_MAGIC) and not start[4:].decode("latin-1").isprintable():
        return columnar.read_parquet(path)
    if start.startswith(ZIP_MAGIC) and _is_npz(path):
        return matrices.read_npz(path, options)
    if start.startswith((ZIP_MAGIC, OLD_EXCEL_MAGIC)):
        return read_workbook(path, options, expected)
    text = TextFile(path, options.encoding)
    if patterns.is_snns(text):
        return patterns.read_snns(text)
    if options.separator is None and patterns.is_fann(text):
        return patterns.read_fann(text)
    return read_delimited(text, options, expected)


def _is_npz(path: Path) -> bool:
    with (
        suppress(zipfile.BadZipFile, OSError, ValueError, RuntimeError),
        zipfile.ZipFile(path) as archive,
    ):
        return any(name.endswith(".npy") for name in archive.namelist())
    raise FormatError(f"{path} is a cut or damaged workbook, NPZ or zip file")
