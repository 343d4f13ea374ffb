"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow frames."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from april_bp.core.errors import DataError, FormatError

from .table import CELLS_PER_BATCH, Batch, Cells, Table, check_width

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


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


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    def damaged(error: Exception) -> FormatError:
        return FormatError(f"{path} is a cut or damaged Parquet file: {error}")

    try:
        with parquet.ParquetFile(path) as file:
            names, rows = file.schema_arrow.names, file.metadata.num_rows
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damaged(error) from error
    kept = [at for at, name in enumerate(names) if not _PANDAS_INDEX.fullmatch(name)]

    def batches() -> Iterator[Batch]:
        done = 0
        try:
            with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
                for batch in file.iter_batches(rows_per_batch(len(names)), use_threads=False):
                    batch.validate(full=True)
                    if done + len(batch) > rows:
                        raise ValueError(f"it has more than the {rows} rows that it declares")
                    yield Batch(batch.select(kept).columns, np.arange(done, done + len(batch)) + 1)
                    done += len(batch)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(error) from error

    table = Table(str(path), [names[at] for at in kept], max(rows, 0), batches)
    if len(kept) < len(names):
        table.note("left out the unnamed index that pandas stored")
    return table


def rows_per_batch(columns: int) -> int:
    return max(1024, CELLS_PER_BATCH // columns)


def as_cells(source: str, name: str, column: Any) -> Cells:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if isinstance(column, str) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) != 1:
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
