"""Reads a table's target columns: finds the task, and encodes each row's right answer."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from april_bp.backends.errors import DataError
from april_bp.backends.memory import HostArray

from . import notation
from .columns import Columns, Texts, Wish
from .features import level_key, magnitude, match_levels
from .kinds import DISTINCT_SHARE, Dates, typed, with_one_spelling
from .table import counted, listing, quoted
from .targets import Classes, Target, Values

MAX_NUMBERED_CLASSES = 20  # a target with more distinct whole numbers is a quantity
MAX_CLASSES = 10_000


def wishes(names: Sequence[str]) -> dict[str, Wish]:
    return dict.fromkeys(
        names, "text" if len(names) == 1 else "number"
    )  # labels keep their spelling


def find_target(
    columns: Columns, names: Sequence[str], task: str | None, is_exact: bool
) -> tuple[Classes | None, HostArray]:
    """Return the classes and (rows,) class numbers, or None and (rows, columns) values.

    A row without an answer has -1 or NaN. Unless `is_exact`, Yes and yes are one class.
    """
    source = columns.table.source
    if len(names) > 1:
        values = _read_values(columns, names)
        if task != "regression" and (numbers := _one_hot_numbers(values)) is not None:
            return Classes.numbered(len(names), names), numbers
        if task == "classification":
            raise DataError(
                f"{source}: to be classes, {listing(names)} need a single 1 in each row"
            )
        return None, values
    (name,), column = names, columns.take_texts(names[0])
    if task == "regression":
        return None, columns.numbers(name, column)[:, None]
    if task is None:
        advice = "; mend it, or pass --missing with that text, or --task classification"
        found = typed(columns, name, column, advice) if _has_many_labels(column) else column
        if isinstance(found, Dates):
            raise DataError(
                f"{source}: the target {name!r} holds dates; name another with --target"
            )
        if not isinstance(found, Texts):
            if _is_quantity(found):
                return None, found[:, None]
            column = column.cleaned(columns.missing_numbers)
    texts = column.cleaned(columns.missing_texts)
    return _find_classes(
        columns, name, texts if is_exact else with_one_spelling(columns, name, texts), task
    )


def fit_values(names: Sequence[str], values: HostArray) -> Values:
    """Standardise each of the training rows' (rows, columns) values."""
    units = np.array([magnitude(column) for column in values.T])
    centers, scales = (values / units).mean(axis=0) * units, (values / units).std(axis=0) * units
    return Values(list(names), centers.tolist(), np.where(scales > 0, scales, 1).tolist())


def read_answers(columns: Columns, names: Sequence[str], target: Target) -> HostArray:
    """Read another table's answers for a known target, in the form that `find_target` gives."""
    source = columns.table.source
    if isinstance(target, Values):
        if len(names) != len(target.scales):
            raise DataError(
                f"{source} has {len(names)} targets; the model has {len(target.scales)}"
            )
        return _read_values(columns, names)
    if len(names) > 1:
        numbers = _one_hot_numbers(_read_values(columns, names))
        if numbers is None or len(names) != len(target.labels):
            raise DataError(
                f"{source}: its targets do not mark one of {len(target.labels)} classes"
            )
        return numbers
    are_numbers = target.label_type in ("integer", "real")
    missing = columns.missing_numbers if are_numbers else columns.missing_texts
    texts = columns.take_texts(names[0]).cleaned(missing)
    numbers = texts.spread(match_levels(target.labels, texts), -1)
    if (is_unknown := (numbers < 0) & (texts.codes >= 0)).any():
        row = int(is_unknown.argmax())
        raise columns.error(
            row,
            f"the class {quoted(texts.text_at(row))} did not occur in training, whose classes are "
            f"{listing(target.labels)}",
        )
    return numbers


def answered_rows(columns: Columns, answers: HostArray) -> HostArray:
    """Return the rows that have an answer, and report the others."""
    is_empty = np.isnan(answers).any(axis=1) if answers.ndim == 2 else answers < 0
    if is_empty.all():
        raise DataError(f"{columns.table.source}: no row has a value for the target")
    if is_empty.any():
        first = columns.place(int(is_empty.argmax()))
        columns.table.note(
            f"skipped {counted(int(is_empty.sum()), 'row')} with a missing target (first: {first})"
        )
    return np.flatnonzero(~is_empty)


def _read_values(columns: Columns, names: Sequence[str]) -> HostArray:
    values = [columns.numbers(name, columns.take(name)) for name in names]
    return np.stack(values, axis=1, dtype=np.float64)


def _one_hot_numbers(values: HostArray) -> HostArray | None:
    is_empty = np.isnan(values).any(axis=1)
    whole = values[~is_empty]
    if np.isin(whole, (-1, 0, 1)).all() and ((whole == 1).sum(axis=1) == 1).all():
        return np.where(is_empty, -1, values.argmax(axis=1))
    return None


def _has_many_labels(column: Texts) -> bool:
    return len(column.cleaned(()).levels) > 2


def _is_quantity(values: HostArray) -> bool:
    present = values[~np.isnan(values)]
    distinct = len(np.unique(present))
    are_labels = (present % 1 == 0).all() and distinct <= min(
        MAX_NUMBERED_CLASSES, len(present) / 2
    )
    return distinct > 2 and not are_labels


def _find_classes(
    columns: Columns, name: str, texts: Texts, task: str | None
) -> tuple[Classes, HostArray]:
    source, count, rows = columns.table.source, len(texts.levels), texts.counts().sum()
    is_unique = task is None and count > MAX_NUMBERED_CLASSES and count >= DISTINCT_SHARE * rows
    if count > MAX_CLASSES or is_unique:
        raise DataError(
            f"{source}: the target {name!r} has {count:,} distinct values in {rows:,} rows, too "
            "many for classes; name another column with --target"
        )
    labels: list[str] = texts.levels.to_pylist()
    keys = {label: level_key(label) for label in labels}
    label_type = _label_type(texts, keys)
    if label_type == "text":
        labels.sort()
    else:  # 1 and 1.0 are one class, spelled as it first was
        firsts = {keys[label]: label for label in reversed(labels)}
        labels = [firsts[key] for key in sorted(firsts)]
    if len(labels) < 2:
        found = f"is {quoted(labels[0])} in every row" if labels else "is empty"
        raise DataError(f"{source}: the target {name!r} {found}, so there is nothing to learn")
    return Classes([name], labels, label_type), texts.spread(match_levels(labels, texts), -1)


def _label_type(texts: Texts, keys: dict[str, Decimal | str]) -> str:
    origin = texts.origin.removeprefix("category of ")
    numbers = [
        key for key in keys.values() if isinstance(key, Decimal) and abs(key.adjusted()) < 30
    ]
    if origin != "text" and set(keys.values()) <= {"true", "false"}:
        return "boolean"
    if origin == "text" or len(numbers) < len(keys) or notation.has_codes(texts.levels):
        return "text"
    is_whole = all(label.lstrip("+-").isdigit() for label in keys)
    return "integer" if is_whole and origin != "real" else "real"
