"""The labels of recordings, read by the rules for a table's target column."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.readers.columnar import table_of
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.recordings import Recordings
from april_bp.datasets.readers.table import listing
from april_bp.datasets.recipes import NEWEST_RECIPE
from april_bp.datasets.tables import target_columns
from april_bp.datasets.tables.columns import Columns
from april_bp.datasets.tables.targets import Classes, Target, Values

NAME = "label"
NO_CLASS = ("?", "nan", "NaN", "<NA>")  # "null" and "NA" are names, as of the idle class


def find_target(found: Recordings) -> tuple[Classes | None, HostArray]:
    """Return classes and (recordings,) class numbers, or None and (recordings, 1) quantities.

    Recordings without a label are taken out of `found`, here and in `read_answers`.
    """
    columns = _column(found)
    classes, y = target_columns.find_target(columns, [NAME], found.task, False, NEWEST_RECIPE)
    assert classes is None or isinstance(classes, Classes)
    return classes, _labelled(found, columns, y)


def read_answers(found: Recordings, target: Target) -> HostArray:
    """Return the answers on the net's own scale."""
    columns = _column(found)
    y = _labelled(found, columns, target_columns.read_answers(columns, [NAME], target))
    return target.encode(y) if isinstance(target, Values) else y


def _column(found: Recordings) -> Columns:
    if found.labels is None:
        others = f"; it gives {listing([*found.facts])}" * bool(found.facts)
        raise DataError(
            f"{found.source} has no labels: an EDF file's annotations, the array y beside x or the "
            f"one that --target names, or for an NPY file the one that --labels names{others}"
        )
    table = table_of(found.source, [NAME], [found.labels])
    table.unit, table.notes = "recording", found.notes
    missing = NO_CLASS if found.task == "classification" else ()
    return Columns(table, {NAME: "text"}, ReadOptions(), missing)


def _labelled(found: Recordings, columns: Columns, y: HostArray) -> HostArray:
    rows = target_columns.answered_rows(columns, y, [])
    found.keep(rows.tolist())
    return np.asarray(y[rows])
