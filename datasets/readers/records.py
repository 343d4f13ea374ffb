"""Rows that carry their columns' names, and so must not be matched by their places."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .table import name_key


def as_record(row: Any) -> Mapping[Any, Any] | None:
    """Return a mapping, a named tuple or a row of a pandas frame as a mapping; else None."""
    if isinstance(row, Mapping):
        return row
    if isinstance(row, tuple) and (fields := getattr(row, "_fields", ())):
        is_renamed = any(name.startswith("_") for name in fields)  # what is no identifier
        return None if is_renamed else dict(zip(fields, row, strict=True))
    is_series = hasattr(row, "iloc") and row.ndim == 1
    if is_series and row.index.is_unique and all(isinstance(name, str) for name in row.index):
        return dict(row.items())
    return None


def columns_of_records(data: Any, expected: Collection[str]) -> dict[Any, list[Any]] | None:
    """Return the columns of one record or of several; or None, if `data` is something else.

    A series may as well be a column, and a tuple's fields its maker's own words. So those are
    records only if their names mostly agree with the `expected` ones.
    """
    if (lone := as_record(data)) is not None and any(map(_is_column, lone.values())):
        return None
    rows = data if lone is None and isinstance(data, list | tuple) else [data]
    if not rows or as_record(rows[0]) is None:
        return None
    records = [record for row in rows if (record := as_record(row)) is not None]
    names = dict.fromkeys(name for record in records for name in record)
    if len(records) < len(rows) or not (isinstance(rows[0], Mapping) or _agree(names, expected)):
        return None
    return {name: [record.get(name) for record in records] for name in names}


def _agree(names: Collection[Any], expected: Collection[str]) -> bool:
    shared = {name_key(str(name)) for name in names} & set(map(name_key, expected))
    return 2 * len(shared) > min(len(names), len(expected))


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
