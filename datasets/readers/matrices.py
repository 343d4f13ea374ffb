"""Arrays as tables: NumPy's in memory, and NPY, NPZ, IDX and .ts files."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, FormatError
from april_bp.core.files import as_path
from april_bp.core.machine import require_memory

from ..arrays import is_sparse
from .columnar import as_cells, read_frame, rows_per_batch, table_of
from .compression import SUFFIXES, compression_of, inflated
from .file import DataFile
from .idx import is_idx, pixel_fractions, read_idx
from .table import Batch, Table, check_width, listing, numbered
from .ts import read_recordings

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
INPUT_KEYS = ("x", "inputs", "data", "features", "images", "arr_0")
TARGET_KEYS = ("y", "targets", "target", "labels", "label", "outputs", "arr_1")
_NUMPY_ERRORS = (
    *(ValueError, TypeError, OSError, EOFError, OverflowError, MemoryError, RuntimeError),
    *(SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def matrix_table(source: str, x: HostArray, y: HostArray | None = None) -> Table:
    """Make a table of (rows, ...) inputs, flattened, with their targets as the last columns."""
    if x.dtype.names and y is None:
        return read_frame({name: x[name] for name in x.dtype.names}, source)
    parts = [_as_matrix(source, part) for part in (x, y) if part is not None]
    if y is not None and len(x) != len(y):
        raise DataError(f"{source} has {len(x):,} rows of inputs, but {len(y):,} of targets")
    names = [numbered(index) for index in range(parts[0].shape[1])]
    targets = [] if y is None else target_names(parts[1].shape[1])

    def batches() -> Iterator[Batch]:
        for start in range(0, len(x), step := rows_per_batch(len(names))):
            rows = [part[start : start + step] for part in parts]
            columns = [as_cells(source, "", column) for part in rows for column in part.T]
            yield Batch(columns, np.arange(start, start + len(rows[0])) + 1)

    return Table(source, names + targets, len(x), batches, has_names=False, targets=targets)


def target_names(count: int) -> list[str]:
    return ["target"] if count == 1 else [f"target {index + 1}" for index in range(count)]


def as_array(data: Any, name: str) -> HostArray:
    if is_sparse(data):
        raise DataError(f"{name} is a sparse matrix; pass its toarray()")
    try:
        is_list = isinstance(data, list | tuple)  # whose rows may mix text and numbers
        array = np.asanyarray(data)
        return np.array(data, object) if is_list and array.dtype.kind == "U" else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} is not a file's path, a frame or an array: {error}") from error


def is_array_file(file: DataFile) -> bool:
    return is_idx(file.start) or file.start.startswith(NPY_MAGIC)


def read_array_file(file: DataFile) -> Table:
    """Read an IDX or NPY file, with its labels from the given file or the one beside it."""
    path, options = file.path, file.options
    x, is_from_idx = read_array(path)
    labels = labels_beside(path) if options.labels is None else as_path(options.labels)
    y = None if labels is None else read_array(labels)[0]
    is_images = is_from_idx and x.dtype == np.uint8 and x.ndim > 2
    table = matrix_table(str(path), pixel_fractions(x) if is_images else x, y)
    if is_images:
        table.is_scaled = True
        table.note("its bytes are taken for pixels, and divided by 255")
    if labels is not None:
        table.note(f"its labels are in {labels}")
    return table


def read_ts(file: DataFile) -> Table:
    """Make a row of each recording: its first step's channels, then its second's, and so on."""
    source, recordings = str(file.path), read_recordings(file)
    steps, channels = recordings.series[0].shape
    for place, series in zip(recordings.places, recordings.series, strict=True):
        if len(series) != steps:
            raise FormatError(
                f"{source}, {place}: this recording has {len(series):,} steps, but the first has "
                f"{steps:,}; only recordings of equal length can be the rows of a table"
            )
    check_width(source, steps * channels)
    columns = list(np.stack([series.ravel() for series in recordings.series], axis=1))
    names = [numbered(index) for index in range(len(columns))]
    targets = [] if recordings.labels is None else target_names(1)
    if targets:
        labels = pa.array(recordings.labels)
        columns.append(
            labels.dictionary_encode() if recordings.task == "classification" else labels
        )
    table = table_of(source, names + targets, columns)
    table.unit, table.has_names, table.targets = "recording", False, targets
    table.note(f"each row is a recording of {steps:,} steps x {channels:,} channels")
    return table


def is_npz(file: DataFile) -> bool:
    return file.start.startswith(ZIP_MAGIC) and any(
        name.endswith(".npy") for name in zip_entries(file.path)
    )


def zip_entries(path: Path) -> list[str]:
    with inflated(path) as content:
        try:
            return [name.lower() for name in zipfile.ZipFile(content).namelist()]
        except _NUMPY_ERRORS as error:
            raise FormatError(f"{path} is a cut or damaged workbook, NPZ or zip file") from error


def npz_arrays(path: Path) -> dict[str, HostArray]:
    try:
        with inflated(path) as content, zipfile.ZipFile(content) as archive:
            require_memory(sum(entry.file_size for entry in archive.infolist()), str(path))
            arrays = {}
            for entry in archive.namelist():
                with archive.open(entry) as member:
                    arrays[entry.removesuffix(".npy")] = np.lib.format.read_array(member)
    except _NUMPY_ERRORS as error:
        raise FormatError(f"{path} is not an NPZ file that can be read: {error}") from error
    return arrays


def find_array(keys: Collection[str], choices: tuple[str, ...], sheet: str | None) -> str | None:
    """Find x_train or else x, for the choice x. With a `sheet` such as test, only x_test."""
    part = str(sheet or "train").lower()
    spellings = [form for key in choices for form in (f"{key}_{part}", f"{part}_{key}")]
    spellings += [] if sheet else choices
    return next((key for form in spellings for key in keys if str(key).lower() == form), None)


def read_npz(file: DataFile) -> Table:
    """Read the arrays x and y, or x_train and y_train; or else take each array for a column."""
    path, arrays = file.path, npz_arrays(file.path)
    inputs, targets = (
        find_array(arrays, keys, file.options.sheet) for keys in (INPUT_KEYS, TARGET_KEYS)
    )
    if all(array.ndim == 1 for array in arrays.values()) and len(arrays) > 1:
        return read_frame(arrays, str(path))
    if inputs is None and len(arrays) != 1:
        raise DataError(
            f"{path} holds {listing(list(arrays))}; name the inputs x and the targets y"
        )
    inputs = inputs or next(iter(arrays))
    table = matrix_table(str(path), arrays[inputs], arrays[targets] if targets else None)
    if arrays[inputs].ndim == 3:
        for name in arrays.keys() & file.expected:
            raise DataError(f"{path}: {name!r} is no column; for recordings, pass --task sequence")
        table.note(f"flattened each row of {inputs!r}; for recordings, pass --task sequence")
    if unused := [key for key in arrays if key not in (inputs, targets)]:
        table.note(f"read {inputs!r}, and left out {listing(unused)} (see --sheet)")
    return table


def _as_matrix(source: str, array: HostArray) -> HostArray:
    if array.ndim == 0:
        raise DataError(f"{source} is one value, not a file's path, a frame or rows of values")
    if array.dtype.kind == "c":
        raise DataError(f"{source} holds complex numbers, and not real ones")
    if not array.size:
        raise DataError(f"{source} is empty: its shape is {array.shape}")
    check_width(source, array.size // len(array))
    return array.reshape(len(array), -1)


def read_array(path: Path) -> tuple[HostArray, bool]:
    """Return the array, and whether the file is IDX."""
    with inflated(path) as file:
        start = file.read(len(NPY_MAGIC))
    if is_idx(start):
        return read_idx(path), True
    if start != NPY_MAGIC:
        raise FormatError(f"{path} is neither an IDX nor an NPY file")
    try:
        if compression_of(path):
            with inflated(path) as file:
                return np.lib.format.read_array(file), False
        return np.lib.format.open_memmap(path, "r"), False
    except _NUMPY_ERRORS as error:
        raise FormatError(f"{path} is not an NPY file that can be read: {error}") from error


def labels_beside(path: Path) -> Path | None:
    if "images" not in path.name:
        return None
    name = path.stem if path.suffix in SUFFIXES else path.name
    stem = name.replace("images", "labels").replace("idx3", "idx1")
    paths = (path.with_name(stem + suffix) for suffix in ("", *SUFFIXES))
    return next(filter(os.path.isfile, paths), None)
