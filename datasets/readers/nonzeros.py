"""The table of a sparse matrix with targets. It becomes columns only if its user wants those."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError

from ..sparse import as_csr
from .columnar import as_cells, rows_per_batch, table_of
from .table import Batch, Table, check_width, numbered


def sparse_table(source: str, x: Any, targets: dict[str, HostArray]) -> Table:
    """Return a table of the targets alone, which carries the CSR matrix `x`."""
    table = table_of(source, list(targets), targets.values())
    if x.shape[0] != table.max_rows:
        raise DataError(
            f"{source} has {x.shape[0]:,} rows of inputs, but {table.max_rows:,} of targets"
        )
    table.targets, table.nonzeros = list(targets), x
    return table


def matrix_of_nonzeros(source: str, matrix: Any, targets: dict[str, HostArray]) -> Table:
    """Take one of SciPy's matrices. Without targets it is to be predicted, column by column."""
    x = as_csr(matrix, "x")

    def widened() -> Table:
        check_width(source, x.shape[1])
        table = dense_table(source, x, list(map(numbered, range(x.shape[1]))), targets)
        table.has_names = False
        return table

    if not targets:
        return widened()
    table = sparse_table(source, x, targets)
    table.has_names, table.widened = False, widened
    return table


def dense_table(source: str, x: Any, names: list[str], targets: dict[str, HostArray]) -> Table:
    """Return a column for each of the `names`, which are those of x's last columns."""

    def batches() -> Iterator[Batch]:
        for start in range(0, x.shape[0], step := rows_per_batch(len(names))):
            rows = slice(start, min(start + step, x.shape[0]))
            columns = list(map(pa.array, x[rows].toarray(order="F").T[-len(names) :]))
            columns += [as_cells(source, name, y[rows]) for name, y in targets.items()]
            yield Batch(columns, np.arange(rows.start, rows.stop) + 1)

    return Table(source, [*names, *targets], x.shape[0], batches, targets=list(targets))
