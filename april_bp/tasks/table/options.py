"""What a user can say about how to train on a table."""

# ruff: noqa: RUF009  (`option` makes a dataclass field)

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.datasets.readers.options import ReadOptions, option
from april_bp.models.decisions import checked_threshold

TARGET_KINDS = ("classification", "regression")
SPLITS = ("stratified", "random", "ordered")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(ReadOptions):
    """For each task that reads a table. A column is given by its name, or its number from 1."""

    target: tuple[str, ...] = option("The column to predict; by default the last.", ())
    validation: Any = option("A file of rows that choose the best epoch.")
    test: Any = option("A file of rows that measure the finished model.")
    validation_share: float | None = option("The share of rows held out to validate: 0.1.")
    test_share: float | None = option("The share of rows held out to test: 0.1.")
    numeric: tuple[str, ...] = option("A column to read as numbers.", ())
    categorical: tuple[str, ...] = option("A column to read as categories.", ())
    ignore: tuple[str, ...] = option("A column to leave out.", ())
    missing: tuple[str, ...] = option("A text that marks a missing value, instead of NA etc.", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("target", "numeric", "categorical", "ignore", "missing"):
            vars(self)[name] = texts_of(name, getattr(self, name))
        for part in ("validation", "test"):
            if (share := getattr(self, f"{part}_share")) is not None:
                checks.real_number(f"{part}_share", share, below=1)
                if getattr(self, part) is not None:
                    raise SettingError(f"give {part} or {part}_share, not both")


@dataclass(frozen=True, kw_only=True)
class TableOptions(ColumnOptions):
    task: str | None = option("classification or regression; by default it suits the target.")
    split: str | None = option("stratified, random, or ordered: the last rows are held out.")
    group: str | None = option("A column whose equal values stay on one side of the split.")
    threshold: str | None = option(
        "Decides between two classes: f1, balanced or error choose it; or a probability."
    )
    weight: str | None = option("A column that says how much each row counts.")
    start_from: Any = option("A model to train further, with its columns, labels and scaling.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("group", "weight"):
            if (column := getattr(self, name)) is not None:
                vars(self)[name] = texts_of(name, [column])[0]
        self._check_choice("split", SPLITS)
        if self.threshold is not None:
            vars(self)["threshold"] = checked_threshold(self.threshold)


def texts_of(name: str, given: Any) -> tuple[str, ...]:
    """Accept one text or number, or several."""
    if given is None:
        return ()
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_list else [given]
    is_array = is_list and hasattr(given, "shape")
    if is_array and len({item for item in items if isinstance(item, str)}) < len(items):
        raise SettingError(f"{name} takes names, not values; pass arrays as the pair (x, y)")
    if not all(isinstance(item, str | numbers.Real) for item in items):
        raise SettingError(f"{name} must be a text or a list of texts, not {given!r}")
    return tuple(dict.fromkeys(map(str, items)))
