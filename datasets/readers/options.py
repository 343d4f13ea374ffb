"""What a user can say about a file, where the guesses about it are not the right ones."""

# ruff: noqa: RUF009  (`option` makes a dataclass field)

import codecs
import re
from dataclasses import dataclass, field, fields
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.core.files import PathLike

DATE_ORDERS = ("dmy", "mdy")
AXES = ("recordings,steps,channels", "recordings,channels,steps")
_AXIS_NAMES = {
    **dict.fromkeys(("recording", "row", "trial", "epoch"), "recordings"),
    **dict.fromkeys(("step", "time"), "steps"),
    "channel": "channels",
}
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " "}


def option(text: str, default: object = None) -> Any:
    return field(default=default, metadata={"help": text})


def plain_axes(given: object) -> str:
    """Accept a text or a list of the three axes, also under other tools' names for them."""
    words = re.findall("[a-z]+", str(given).lower())
    axes = [_AXIS_NAMES.get(word.removesuffix("s"), word) for word in words]
    if sorted(axes) != sorted(AXES[0].split(",")):
        raise SettingError(f"axes must be {AXES[0]} in some order, not {given!r}")
    return ",".join(axes)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. Whatever is None is found from the file itself."""

    separator: str | None = option("What parts the cells: one character, tab or space.")
    decimal: str | None = option("The decimal mark: . or ,")
    encoding: str | None = option("The text's encoding, such as utf-8 or cp1250.")
    header: bool | None = option("Whether the first row names the columns.")
    skip_lines: int | None = option("The number of lines above the table.")
    sheet: str | None = option("The sheet of a workbook, or the part of an NPZ file.")
    date_order: str | None = option("How to read 01/02/2024: dmy or mdy.")
    labels: PathLike | None = option("The labels that go with an IDX or NPY file.")
    axes: str | None = option(f"The order of the axes of a 3-D array, such as {AXES[1]}.")
    rate: float | None = option("The steps a second of recordings whose file does not say.")

    def __post_init__(self) -> None:
        if self.separator is not None:
            given = str(self.separator).replace("\\t", "\t")
            separator = SEPARATOR_NAMES.get(given, given)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise SettingError(f"separator must be one character, tab or space, not {given!r}")
            vars(self)["separator"] = separator
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                vars(self)["encoding"] = codecs.lookup(self.encoding).name
            except (LookupError, TypeError, ValueError):
                raise SettingError(f"unknown encoding {self.encoding!r}") from None
        if self.header is not None:
            checks.flag("header", self.header)
        if self.skip_lines is not None:
            checks.whole_number("skip_lines", self.skip_lines)
        if self.axes is not None:
            vars(self)["axes"] = plain_axes(self.axes)
        if self.rate is not None:
            vars(self)["rate"] = checks.real_number("rate", self.rate, positive=True)
        self._check_choice("decimal", (".", ","))
        self._check_choice("date_order", DATE_ORDERS)

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls)]

    def _check_choice(self, name: str, choices: tuple[str, ...]) -> None:
        if getattr(self, name) is not None:
            checks.choice(name, getattr(self, name), choices)
