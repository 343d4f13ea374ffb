"""What a user can say about a file, where the guesses about it are not the right ones."""

# ruff: noqa: RUF009  (`_option` makes a dataclass field)

import codecs
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from april_bp import checks
from april_bp.backends.errors import SettingError

from .files import PathLike

TASKS = ("classification", "regression")
SPLITS = ("stratified", "random", "ordered")
DATE_ORDERS = ("dmy", "mdy")
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " "}


def _option(text: str, default: object = None) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. Whatever is None is found from the file itself."""

    separator: str | None = _option("What parts the cells: one character, tab or space.")
    decimal: str | None = _option("The decimal mark: . or ,")
    encoding: str | None = _option("The text's encoding, such as utf-8 or cp1250.")
    header: bool | None = _option("Whether the first row names the columns.")
    skip_lines: int | None = _option("The number of lines above the table.")
    sheet: str | None = _option("The sheet of a workbook, or the part of an NPZ file.")
    date_order: str | None = _option("How to read 01/02/2024: dmy or mdy.")
    labels: PathLike | None = _option("The labels that go with an IDX or NPY file.")

    def __post_init__(self) -> None:
        if self.separator is not None:
            given = str(self.separator).replace("\\t", "\t")
            separator = SEPARATOR_NAMES.get(given, given)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise SettingError(f"separator must be one character, tab or space, not {given!r}")
            self._set("separator", separator)
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                self._set("encoding", codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise SettingError(f"unknown encoding {self.encoding!r}") from None
        if self.header is not None:
            checks.flag("header", self.header)
        if self.skip_lines is not None:
            checks.whole_number("skip_lines", self.skip_lines)
        self._check_choice("decimal", (".", ","))
        self._check_choice("date_order", DATE_ORDERS)

    @classmethod
    def names(cls) -> list[str]:
        return [option.name for option in fields(cls)]

    def _check_choice(self, name: str, choices: tuple[str, ...]) -> None:
        if getattr(self, name) is not None:
            checks.choice(name, getattr(self, name), choices)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class TableOptions(ReadOptions):
    """How to train on a file. A column is given by its name, or by its number counted from 1."""

    target: tuple[str, ...] = _option("The column to predict; by default the last.", ())
    task: str | None = _option("classification or regression; by default it suits the target.")
    validation: Any = _option("A file of rows that choose the best epoch.")
    test: Any = _option("A file of rows that measure the finished model.")
    validation_share: float | None = _option("The share of rows held out to validate: 0.1.")
    test_share: float | None = _option("The share of rows held out to test: 0.1.")
    split: str | None = _option("stratified, random, or ordered: the last rows are held out.")
    group: str | None = _option("A column whose equal values stay on one side of the split.")
    numeric: tuple[str, ...] = _option("A column to read as numbers.", ())
    categorical: tuple[str, ...] = _option("A column to read as categories.", ())
    ignore: tuple[str, ...] = _option("A column to leave out.", ())
    missing: tuple[str, ...] = _option("A text that marks a missing value, instead of NA etc.", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("target", "numeric", "categorical", "ignore", "missing"):
            self._set(name, texts_of(name, getattr(self, name)))
        if self.group is not None:
            self._set("group", str(self.group))
        self._check_choice("task", TASKS)
        self._check_choice("split", SPLITS)
        for part in ("validation", "test"):
            if (share := getattr(self, f"{part}_share")) is not None:
                checks.real_number(f"{part}_share", share, below=1)
                if getattr(self, part) is not None:
                    raise SettingError(f"give {part} or {part}_share, not both")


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
