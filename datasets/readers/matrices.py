"""Arrays as tables: NumPy's in memory, and NPY, NPZ and IDX files."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, FormatError
from april_bp.core.files import as_path
from april_bp.core.machine import require_memory

from .columnar import as_cells, read_frame, rows_per_batch
from .compression import inflated
from .idx import is_idx, pixel_fractions, read_idx
from .options import ReadOptions
from .table import Batch, Table, check_width, listing, numbered

NPY_MAGIC = b"\x93NUMPY"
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
    if hasattr(data, "toarray"):
        raise DataError(f"{name} is a sparse matrix; pass its toarray()")
    try:
        is_list = isinstance(data, list | tuple)  # whose rows may mix text and numbers
        array = np.asanyarray(data)
        return np.array(data, object) if is_list and array.dtype.kind == "U" else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} is not a file's path, a frame or an array: {error}") from error


def read_array_file(path: Path, options: ReadOptions) -> Table:
    """Read an IDX or NPY file, with its labels from the given file or the one beside it."""
    x, is_from_idx = _read_array(path)
    labels = _labels_beside(path) if options.labels is None else as_path(options.labels)
    y = None if labels is None else _read_array(labels)[0]
    is_images = is_from_idx and x.dtype == np.uint8 and x.ndim > 2
    table = matrix_table(str(path), pixel_fractions(x) if is_images else x, y)
    if is_images:
        table.is_scaled = True
        table.note("its bytes are taken for pixels, and divided by 255")
    if labels is not None:
        table.note(f"its labels are in {labels}")
    return table


def read_npz(path: Path, options: ReadOptions) -> Table:
    """Read the arrays x and y, or x_train and y_train; or else take each array for a column."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(entry.file_size for entry in archive.infolist()), str(path))
            arrays = {}
            for entry in archive.namelist():
                with archive.open(entry) as file:
                    arrays[entry.removesuffix(".npy")] = np.lib.format.read_array(file)
    except _NUMPY_ERRORS as error:
        raise FormatError(f"{path} is not an NPZ file that can be read: {error}") from error
    part = str(options.sheet or "train").lower()

    def key_of(choices: tuple[str, ...]) -> str | None:
        spellings = [form for key in choices for form in (f"{key}_{part}", f"{part}_{key}")]
        spellings += [] if options.sheet else choices
        return next((key for form in spellings for key in arrays if key.lower() == form), None)

    inputs, targets = key_of(INPUT_KEYS), key_of(TARGET_KEYS)
    if all(array.ndim == 1 for array in arrays.values()) and len(arrays) > 1:
        return read_frame(arrays, str(path))
    if inputs is None and len(arrays) != 1:
        raise DataError(
            f"{path} holds {listing(list(arrays))}; name the inputs x and the targets y"
        )
    inputs = inputs or next(iter(arrays))
    table = matrix_table(str(path), arrays[inputs], arrays[targets] if targets else None)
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


def _read_array(path: Path) -> tuple[HostArray, bool]:
    """Return the array, and whether the file is IDX."""
    with inflated(path) as file:
        start = file.read(len(NPY_MAGIC))
    if is_idx(start):
        return read_idx(path), True
    if start != NPY_MAGIC:
        raise FormatError(f"{path} is neither an IDX nor an NPY file")
    try:
        return np.lib.format.open_memmap(path, "r"), False
    except _NUMPY_ERRORS as error:
        raise FormatError(f"{path} is not an NPY file that can be read: {error}") from error


def _labels_beside(path: Path) -> Path | None:
    if "images" not in path.name:
        return None
    stem = path.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    return next(filter(os.path.isfile, (path.with_name(stem + end) for end in ("", ".gz"))), None)
