"""Reads a table's target columns: finds the task, and encodes each row's right answer."""

from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError

from ..readers.table import counted, listing, quoted
from ..recipes import FIRST_RECIPE
from . import notation
from .columns import Column, Columns, Texts, Wish
from .durations import parse_durations
from .features import level_key, magnitude, match_levels
from .kinds import (
    DISTINCT_SHARE,
    SAMPLED,
    Dates,
    as_durations,
    is_most,
    name_words,
    note_merged,
    shared_unit,
    typed,
    with_one_spelling,
)
from .targets import Classes, Flags, Target, Values

MAX_NUMBERED_CLASSES = 20  # a target with more distinct whole numbers is a quantity
CLASS_WORDS = {"class", "category", "cluster", "digit", "letter", "species", "type"}  # unless named
MAX_CLASSES = 10_000
AS_QUANTITY = "--task regression predicts a quantity"
NO_AND_YES = (("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"))
_TRUTH = {word: truth for pair in NO_AND_YES for truth, word in enumerate(pair)}


def wishes(names: Sequence[str]) -> dict[str, Wish]:
    """A lone target is read as text, so that its labels keep their spelling."""
    return dict.fromkeys(names, "text" if len(names) == 1 else "any")


def find_target(
    columns: Columns, names: Sequence[str], task: str | None, is_exact: bool, recipe: int
) -> tuple[Classes | Flags | None, HostArray]:
    """Return classes and (rows,) class numbers; or flags, or None, and (rows, columns) values.

    A row without an answer has -1 or NaN. Unless `is_exact`, Yes and yes are one class.
    """
    source = columns.table.source
    if len(names) > 1:
        return _find_several(columns, names, task)
    (name,), column = names, columns.take_texts(names[0])
    if task == "regression":
        return None, _quantities(columns, name, column)[:, None]
    if task is None:
        advice = "; mend it, or pass --missing with that text, or --task classification"
        # Months and times are labels here, as the first recipe reads them.
        is_typed = _has_many_labels(column)
        found = typed(columns, name, column, advice, FIRST_RECIPE) if is_typed else column
        if isinstance(found, Dates):
            raise DataError(
                f"{source}: the target {name!r} holds dates; name another with --target"
            )
        if isinstance(found, np.ndarray):
            if _is_quantity(found, name if recipe > FIRST_RECIPE else ""):
                return None, found[:, None]
            column = column.cleaned(columns.missing_numbers)
        elif (
            isinstance(found, Texts)
            and len(found.levels) > MAX_NUMBERED_CLASSES
            and _are_measures(columns, column)
        ):
            columns.table.note(
                f"the target {name!r} is taken for classes, though it holds texts such as "
                f"{quoted(found.levels[0].as_py())}; {AS_QUANTITY}"
            )
    texts = column.cleaned(columns.missing_texts)
    texts = texts if is_exact else with_one_spelling(columns, name, texts)
    keeps_apart = recipe > FIRST_RECIPE and _has_distinct_spellings(texts, is_exact)
    return _find_classes(columns, name, texts, task, keeps_apart)


def fit_values(names: Sequence[str], values: HostArray) -> Values:
    """Standardise each of the training rows' (rows, columns) values."""
    units = np.array([magnitude(column) for column in values.T])
    centers, scales = (values / units).mean(axis=0) * units, (values / units).std(axis=0) * units
    return Values(list(names), centers.tolist(), np.where(scales > 0, scales, 1).tolist())


def read_answers(columns: Columns, names: Sequence[str], target: Target) -> HostArray:
    """Read another table's answers for a known target, in the form that `find_target` gives."""
    source = columns.table.source
    if not isinstance(target, Classes):
        count = len(target.scales if isinstance(target, Values) else target.columns)
        if len(names) != count:
            raise DataError(f"{source} has {len(names)} targets; the model has {count}")
        return (_read_values if isinstance(target, Values) else _read_flags)(columns, names)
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
    numbers = texts.spread(match_levels(target.labels, texts.levels.to_pylist()), -1)
    if (is_unknown := (numbers < 0) & (texts.codes >= 0)).any():
        row = int(is_unknown.argmax())
        raise columns.error(
            row,
            f"the class {quoted(texts.text_at(row))} did not occur in training, whose classes are "
            f"{listing(target.labels)}",
        )
    return numbers


def answered_rows(columns: Columns, answers: HostArray, written: Collection[Column]) -> HostArray:
    """Return the rows that have an answer, and quote what the target columns hold in the others."""
    is_empty = np.asarray(np.isnan(answers).any(axis=1) if answers.ndim == 2 else answers < 0)
    if is_empty.all():
        raise DataError(f"{columns.table.source}: no row has a value for the target")
    if is_empty.any():
        first = columns.place(int(is_empty.argmax()))
        marks = sorted({mark for column in written for mark in _marks(columns, column, is_empty)})
        columns.table.note(
            f"skipped {counted(int(is_empty.sum()), 'row')} with a missing target (first: {first})"
            + f", written as {listing(marks)}; --missing names other marks instead" * bool(marks)
        )
    return np.flatnonzero(~is_empty)


def _marks(columns: Columns, column: Column, is_skipped: HostArray) -> list[str]:
    if not isinstance(column, Texts):
        return []
    held = column.levels.filter(column.counts(is_skipped) > 0).to_pylist()
    known = {level_key(mark) for mark in columns.missing_numbers}
    return [text.strip() for text in held if level_key(text.strip()) in known]


def _find_several(
    columns: Columns, names: Sequence[str], task: str | None
) -> tuple[Classes | Flags | None, HostArray]:
    given = [columns.take(name) for name in names]
    advice = "; several targets must be numbers or yes-or-no, so train a model for each other one"
    read = [_as_values(columns, *pair, advice) for pair in zip(names, given, strict=True)]
    values = np.stack(read, axis=1, dtype=np.float64)
    if task == "regression":
        return None, values
    if (numbers := _one_hot_numbers(values)) is not None:
        return Classes.numbered(len(names), names), numbers
    nos = [_number_for_no(column) for column in read]
    if None not in nos:
        pairs = zip(given, nos, strict=True)
        labels = [_spelled(columns, column) or [str(no), "1"] for column, no in pairs]
        words = {label.lower() for pair in labels for label in pair}
        is_boolean, is_integer = words == {"false", "true"}, words <= {"-1", "0", "1"}
        label_type = "boolean" if is_boolean else "integer" if is_integer else "text"
        return Flags(list(names), labels, label_type), np.maximum(values, 0)
    if task == "classification":
        raise DataError(
            f"{columns.table.source}: to be classified together, {listing(names)} must each be "
            f"yes-or-no, but {names[nos.index(None)]!r} is not"
        )
    return None, values


def _number_for_no(values: HostArray) -> int | None:
    """Return 0 or -1, if a column holds only that and 1."""
    present = values[~np.isnan(values)]
    return next((no for no in (0, -1) if np.isin(present, (no, 1)).all()), None)


def _yes_or_no(columns: Columns, column: Column) -> tuple[Texts, list[int]] | None:
    """Return a column of words for yes and no, with 1 or 0 for each of its levels."""
    if not isinstance(column, Texts):
        return None
    texts = column.cleaned(columns.missing_numbers)
    words = pc.utf8_lower(texts.levels)
    is_word = pc.is_in(words, value_set=pa.array(list(_TRUTH))).to_numpy(zero_copy_only=False)
    if 2 * texts.counts()[is_word].sum() <= texts.counts().sum():
        return None
    if not is_word.all():
        row = int(texts.spread(~is_word, False).argmax())
        raise columns.error(row, f"the target {quoted(texts.text_at(row))} is neither yes nor no")
    return texts, [_TRUTH[word] for word in words.to_pylist()]


def _spelled(columns: Columns, column: Column) -> list[str] | None:
    """Return a column's commonest words for no and yes. One that never occurs suits the other."""
    if (found := _yes_or_no(columns, column)) is None:
        return None
    texts, truths = found
    levels = texts.levels.to_pylist()
    labels = list(next(pair for pair in NO_AND_YES if levels[0].lower() in pair))
    for at in np.argsort(texts.counts(), kind="stable").tolist():
        labels[truths[at]] = levels[at]
    return labels


def _as_values(columns: Columns, name: str, column: Column, advice: str = "") -> HostArray:
    if (found := _yes_or_no(columns, column)) is None:
        return _quantities(columns, name, column, advice)
    texts, truths = found
    return texts.spread(np.array(truths, np.float64), np.nan)


def _quantities(columns: Columns, name: str, column: Column, advice: str = "") -> HostArray:
    """Read numbers, or else measures in one unit, or times on a clock."""
    try:
        return columns.numbers(name, column, advice)
    except DataError:
        if not (isinstance(column, Texts) and _are_measures(columns, column)):
            raise
    if unit := shared_unit(columns, column, is_numeric=True):
        values = columns.numbers(name, column, advice, unit)
    else:
        values, clock, _ = as_durations(columns, name, column, advice=advice)
        unit = "seconds" + " (12:30 is minutes and seconds)" * (clock == "m:s")
    columns.table.note(f"the target {name!r} is read in {unit}")
    return values


def _are_measures(columns: Columns, column: Texts) -> bool:
    sample = column.cleaned(columns.missing_numbers).levels[:SAMPLED].to_pylist()
    are_times = (
        bool(sample)
        and all(":" in text for text in sample)
        and is_most(parse_durations(sample, "h:m"))
    )
    return are_times or bool(shared_unit(columns, column, is_numeric=True))


def _read_values(columns: Columns, names: Sequence[str]) -> HostArray:
    values = [_as_values(columns, name, columns.take(name)) for name in names]
    return np.stack(values, axis=1, dtype=np.float64)


def _read_flags(columns: Columns, names: Sequence[str]) -> HostArray:
    values = _read_values(columns, names)
    for row, at in np.argwhere(~np.isin(values, (-1, 0, 1)) & ~np.isnan(values))[:1]:
        raise columns.error(row, f"the target {names[at]!r} is yes-or-no, not {values[row, at]:g}")
    return np.asarray(np.maximum(values, 0))


def _one_hot_numbers(values: HostArray) -> HostArray | None:
    is_empty = np.isnan(values).any(axis=1)
    whole = values[~is_empty]
    if np.isin(whole, (-1, 0, 1)).all() and ((whole == 1).sum(axis=1) == 1).all():
        return np.where(is_empty, -1, values.argmax(axis=1))
    return None


def _has_many_labels(column: Texts) -> bool:
    return len(column.cleaned(()).levels) > 2


def _is_quantity(values: HostArray, name: str) -> bool:
    present = values[~np.isnan(values)]
    distinct = len(np.unique(present))
    if distinct <= 2:
        return False
    last_word = set([word for word in name_words(name) if word not in ("id", "code")][-1:])
    # Some tools call every target a label, so that name counts only if the values number a list.
    is_list = present.min() in (0, 1) and np.ptp(present) < distinct
    is_named = last_word & CLASS_WORDS or (last_word == {"label"} and is_list)
    most = MAX_CLASSES if is_named else MAX_NUMBERED_CLASSES
    return not ((present % 1 == 0).all() and distinct <= min(most, len(present) / 2))


def _has_distinct_spellings(texts: Texts, is_exact: bool) -> bool:
    """Whether labels that are equal as numbers differ: 1.1 and 1.10 do, and 1 and 1.0 do not."""
    keys = Counter(map(level_key, texts.levels.to_pylist()))
    repeated = [key for key, count in keys.items() if count > 1]
    return any(
        is_exact or (isinstance(key, Decimal) and key != key.to_integral_value())
        for key in repeated
    )


def _find_classes(
    columns: Columns, name: str, texts: Texts, task: str | None, keeps_apart: bool
) -> tuple[Classes, HostArray]:
    source, count, rows = columns.table.source, len(texts.levels), texts.counts().sum()
    is_unique = task is None and count > MAX_NUMBERED_CLASSES and count >= DISTINCT_SHARE * rows
    if count > MAX_CLASSES or is_unique:
        hint = f"; {AS_QUANTITY}" if _are_measures(columns, texts) else ""
        raise DataError(
            f"{source}: the target {name!r} has {count:,} distinct values in {rows:,} rows, too "
            f"many for classes; name another column with --target{hint}"
        )
    labels: list[str] = texts.levels.to_pylist()
    keys = {label: level_key(label) for label in labels}
    label_type = "text" if keeps_apart else _label_type(texts, keys)
    if label_type == "text":
        labels.sort()
    else:  # 1 and 1.0 are one class, spelled as it first was
        firsts = {keys[label]: label for label in reversed(labels)}
        pairs = [(label, firsts[key]) for label, key in keys.items() if label != firsts[key]]
        note_merged(columns, name, pairs)
        labels = [firsts[key] for key in sorted(firsts)]
    if len(labels) < 2:
        found = f"is {quoted(labels[0])} in every row" if labels else "is empty"
        raise DataError(f"{source}: the target {name!r} {found}, so there is nothing to learn")
    return Classes([name], labels, label_type), texts.spread(match_levels(labels, list(keys)), -1)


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
