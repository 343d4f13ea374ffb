"""Chooses the reader for a file by its content, and for an object by its type."""

import codecs
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from april_bp.core.errors import DataError, FormatError, SettingError
from april_bp.core.files import as_path

from ..arrays import is_sparse
from . import arff, columnar, delimited, edf, libsvm, matrices, patterns, ts, workbook
from .file import DataFile
from .nonzeros import matrix_of_nonzeros
from .options import ReadOptions
from .records import columns_of_records
from .table import Table


class Reader(NamedTuple):
    recognizes: Callable[[DataFile], object]
    read: Callable[[DataFile], Table]


def _refused(kind: str, signature: bytes) -> Reader:
    """What is often taken for a table, and would else be refused as a broken CSV."""

    def refuse(file: DataFile) -> NoReturn:
        raise FormatError(f"{file.path} is {kind}; save its table as CSV, Excel or Parquet")

    return Reader(
        lambda file: re.match(signature, file.start.removeprefix(codecs.BOM_UTF8)), refuse
    )


def _refuse_recordings(file: DataFile) -> NoReturn:
    raise FormatError(f"{file.path} is an EDF file, which only --task sequence reads")


# The first that recognizes a file reads it. Binary formats go first, since the others decode it.
READERS = (
    Reader(matrices.is_array_file, matrices.read_array_file),
    Reader(columnar.is_parquet, columnar.read_parquet),
    Reader(matrices.is_npz, matrices.read_npz),
    Reader(workbook.is_workbook, workbook.read_workbook),
    Reader(edf.is_edf, _refuse_recordings),
    _refused("JSON", rb'\s*(?:\[\s*)?\{\s*"'),
    _refused("HTML or XML", rb"(?i)\s*<(?:\?xml|!doctype|html|table)[\s>]"),
    _refused("an Arrow or Feather file", rb"ARROW1\0"),
    _refused("an SQLite database", rb"SQLite format 3\0"),
    _refused("an HDF5 file", rb"\x89HDF"),
    _refused("an RDS or RData file", rb"(?:RDX\d\n)?X\n\0\0\0"),
    _refused("compressed with Zstandard", rb"\x28\xb5\x2f\xfd"),
    _refused("a pickle", rb"\x80[\x02-\x05]"),
    Reader(arff.is_arff, arff.read_arff),
    Reader(ts.is_ts, matrices.read_ts),
    Reader(patterns.is_snns, patterns.read_snns),
    Reader(patterns.is_fann, patterns.read_fann),
    Reader(libsvm.is_libsvm, libsvm.read_libsvm),
    Reader(lambda file: True, delimited.read_delimited),
)


def open_table(
    data: Any,
    options: ReadOptions,
    expected: Sequence[str] = (),
    stays_sparse: Callable[[Table], bool] = lambda table: False,
) -> Table:
    """Open a file, a frame, a record or a list of them, an array, or a pair (x, y) of arrays.

    `expected` holds names that the columns may have, which helps to tell a header from data.
    Sparse inputs become columns, unless their table `stays_sparse`.
    """
    table = _open(data, options, expected)
    if table.widened is None or stays_sparse(table):
        return table
    wide = table.widened()
    wide.notes[:0] = table.notes
    return wide


def _open(data: Any, options: ReadOptions, expected: Sequence[str]) -> Table:
    if options.axes or options.rate:
        raise SettingError("axes and rate are for recordings, which --task sequence trains on")
    if isinstance(data, str | os.PathLike):
        return _open_file(DataFile(as_path(data), options, expected))
    if (columns := columns_of_records(data, expected)) is not None:
        return columnar.read_frame(columns)
    if columnar.is_frame(data):
        return columnar.read_frame(data)
    if isinstance(data, tuple) and len(data) == 2 and _has_rows(data[0]):
        return _open_pair(*data)
    if is_sparse(data):
        return matrix_of_nonzeros("the data", data, {})
    return matrices.matrix_table("the data", matrices.as_array(data, "the data"))


def _has_rows(x: Any) -> bool:
    return hasattr(x, "shape") or (
        isinstance(x, list) and bool(x) and isinstance(x[0], list | tuple)
    )


def _open_pair(x: Any, y: Any) -> Table:
    targets = matrices.as_array(y, "y")
    if not (columnar.is_frame(x) or is_sparse(x)):
        return matrices.matrix_table("the data", matrices.as_array(x, "x"), targets)
    if targets.ndim not in (1, 2) or not targets.size:
        raise DataError(f"y must be shaped (rows,) or (rows, outputs), not {targets.shape}")
    columns = targets.reshape(len(targets), -1).T
    names = matrices.target_names(len(columns))
    if is_sparse(x):
        return matrix_of_nonzeros("the data", x, dict(zip(names, columns, strict=True)))
    inputs = [x[name] for name in x.columns]
    table = columnar.table_of("the data", [*map(str, x.columns), *names], [*inputs, *columns])
    table.targets = names
    return table


def _open_file(file: DataFile) -> Table:
    if file.options.labels is not None and not matrices.is_array_file(file):
        raise SettingError(f"labels goes with an IDX or NPY file; for {file.path}, name the target")
    table = next(reader for reader in READERS if reader.recognizes(file)).read(file)
    table.notes[:0] = file.notes
    return table
