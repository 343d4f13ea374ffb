"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow frames."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from april_bp.core.errors import DataError, FormatError

from .compression import inflated
from .file import DataFile
from .table import CELLS_PER_BATCH, Batch, Cells, Table, check_width, listing

BAD_METADATA = ValueError, TypeError, AttributeError, KeyError, OverflowError


def is_frame(data: object) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def read_frame(frame: Any, source: str = "the data") -> Table:
    """Read a frame, or a mapping from names to columns. A pandas index is not a column."""
    if hasattr(frame, "to_arrow"):
        frame = frame.to_arrow()
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return table_of(source, frame.schema.names, frame.columns)
    if not hasattr(frame, "items"):
        raise DataError(f"a {type(frame).__name__} is not a frame that can be read; collect it")
    pairs = list(frame.items())
    names = [name for name, _ in pairs]
    table = table_of(source, list(map(str, names)), [column for _, column in pairs])
    table.has_names = names != list(range(len(names)))
    return table


def table_of(source: str, names: list[str], given: Iterable[Any]) -> Table:
    check_width(source, len(names))
    columns = [as_cells(source, name, column) for name, column in zip(names, given, strict=True)]
    rows = len(columns[0])
    for name, column in zip(names, columns, strict=True):
        if len(column) != rows:
            raise DataError(f"{source}: {names[0]!r} has {rows} rows, but {name!r} {len(column)}")

    def batches() -> Iterator[Batch]:
        for start in range(0, rows, step := rows_per_batch(len(names))):
            parts = [_whole(column.slice(start, step)) for column in columns]
            yield Batch(parts, np.arange(start, start + len(parts[0])) + 1)

    return Table(source, names, rows, batches)


def is_parquet(file: DataFile) -> bool:
    return file.start.startswith(b"PAR1") and not file.start[4:8].decode("latin-1").isprintable()


def read_parquet(file: DataFile) -> Table:
    """As in a frame, the index that pandas stored is no column, unless it is asked for by name."""
    with _opened_parquet(file) as parquet:
        stored, rows = parquet.schema_arrow.names, parquet.metadata.num_rows
        indices = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        index = [name for name in stored if name in indices or name.startswith("__index_level_")]
        # An index of evenly spaced numbers is described, and not stored.
        ranges = {
            str(each["name"]): numbers
            for each in indices
            if isinstance(each, dict) and each["name"] not in (None, *stored)
            if len(numbers := range(each["start"], each["stop"], each["step"])) == rows
        }
    names = [name for name in stored if name not in index]
    index += ranges

    def batches() -> Iterator[Batch]:
        done, kept = 0, names + table.names[len(names) :]
        with _opened_parquet(file) as parquet:
            for batch in parquet.iter_batches(rows_per_batch(len(stored)), use_threads=False):
                batch.validate(full=True)
                if done + len(batch) > rows:
                    raise ValueError(f"it has more than the {rows} rows that it declares")
                for name in ranges.keys() & kept:
                    numbers = pa.array(ranges[name][done : done + len(batch)])
                    batch = batch.append_column(name, numbers)
                yield Batch(batch.select(kept).columns, np.arange(done, done + len(batch)) + 1)
                done += len(batch)

    table = Table(str(file.path), names, max(rows, 0), batches, index_names=index)
    if index:
        table.note(f"{listing(index)} is the index that pandas stored: left out, unless named")
    return table


@contextmanager
def _opened_parquet(file: DataFile) -> Iterator[Any]:
    from pyarrow import parquet

    with inflated(file.path) as content:
        try:
            yield parquet.ParquetFile(content, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError, *BAD_METADATA) as error:
            raise FormatError(f"{file.path} is a cut or damaged Parquet file: {error}") from error


def rows_per_batch(columns: int) -> int:
    return max(1024, CELLS_PER_BATCH // columns)


def as_cells(source: str, name: str, column: Any) -> Cells:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    is_list = hasattr(column, "__len__") and not isinstance(column, str | Mapping | set)
    if not is_list or getattr(column, "ndim", 1) != 1:
        raise DataError(f"{source}: the column {name!r} must be a list with a value for each row")
    if isinstance(column, np.ndarray) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder("="))
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        cells = pa.array(column, from_pandas=True)
        if not isinstance(getattr(cells.type, "value_type", cells.type), pa.BaseExtensionType):
            return cells
    # Values of several types, or of a type that only pandas knows, such as its intervals.
    return pa.array([None if value is None else str(value) for value in column], pa.string())


def _whole(cells: Cells) -> Cells:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
