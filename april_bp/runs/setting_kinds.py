"""The kinds of value that a setting takes: how each is read from text, and its one plain form.

A plain form survives JSON and compares equal to itself however it was written (1 and 1.0, a list
and a tuple), so that a sweep knows a trial again. Ranges are checked by whatever uses the value.
"""

import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.nn.layers.base import MAX_WIDTH
from april_bp.nn.topology import parse_topology
from april_bp.training.distortion import checked_image

TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Kind:
    placeholder: str  # stands for the value in --help
    read: Callable[[str], object]  # what it cannot read, it leaves for `plain` to refuse
    plain: Callable[[str, Any], object]  # takes the setting's name and a value
    choices: Collection[str] = ()  # where there are few


def as_text(value: object) -> str:
    """Write a plain value as the command line reads it."""
    if isinstance(value, Mapping):
        return "x".join(f"{key}:{as_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return "x".join(map(as_text, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _read_number(text: str) -> object:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return text


def _read_numbers(text: str) -> object:
    """Read one number, or several joined by x or commas."""
    values = [_read_number(word) for word in re.split("[x,]", text.lower())]
    if any(isinstance(value, str) for value in values):
        return text
    return values if len(values) > 1 else values[0]


def _read_name(text: str) -> str:
    return text.lower().replace("-", "_")


def _numbers(name: str, value: Any) -> object:
    if checks.is_list(value):
        return tuple(checks.real_number(name, item) for item in value)
    return checks.real_number(name, value)


def _widths(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = () if value.lower() == "none" else _read_numbers(value)
    if not (checks.is_list(value) or isinstance(value, numbers.Integral)):
        raise SettingError(f"{name} must be widths such as 256x128, or none, not {value!r}")
    widths = value if checks.is_list(value) else [value]
    return tuple(checks.whole_number(f"a width in {name}", w, 1, MAX_WIDTH) for w in widths)


def _image(name: str, value: Any) -> tuple[int, ...]:
    return checked_image(name, _read_numbers(value) if isinstance(value, str) else value)


def _read_class_weight(text: str) -> object:
    """A label may hold commas and equals signs itself, as in `<=50K=1,>50K=3`."""
    if "=" not in text:
        return _read_numbers(text.lower())
    *parts, rest = re.split(r"= *([-+.\deE]+) *(?:,|$)", text)
    labels = [label.strip() for label in parts[::2]]
    return text if rest else dict(zip(labels, map(_read_number, parts[1::2]), strict=True))


def _class_weight(name: str, value: Any) -> object:
    if isinstance(value, Mapping):
        are_whole = all(
            type(key) is not bool and isinstance(key, numbers.Integral) for key in value
        )
        return {
            int(key) if are_whole else str(key): checks.real_number(name, weight)
            for key, weight in value.items()
        }
    if isinstance(value, str) and "=" in value:
        raise SettingError(f"{name} must be labels with weights, such as yes=5,no=1, not {value!r}")
    return (
        _numbers(name, value) if checks.is_list(value) else checks.choice(name, value, ["balanced"])
    )


def whole(minimum: int = 1, maximum: int = 2**31 - 1) -> Kind:
    return Kind(
        "N", _read_number, lambda name, value: checks.whole_number(name, value, minimum, maximum)
    )


def real(*, positive: bool = False, below: float = math.inf) -> Kind:
    return Kind(
        "X",
        _read_number,
        lambda name, value: checks.real_number(name, value, positive=positive, below=below),
    )


def one_of(choices: Collection[str]) -> Kind:
    return Kind(
        "NAME", _read_name, lambda name, value: checks.choice(name, value, choices), choices
    )


def optional(kind: Kind) -> Kind:
    """Also allow None, which is written `none`."""
    return Kind(
        kind.placeholder,
        lambda text: None if text.lower() == "none" else kind.read(text),
        lambda name, value: None if value is None else kind.plain(name, value),
        kind.choices,
    )


FLAG = Kind("", lambda text: TRUTHS.get(text.lower(), text), checks.flag)
TOPOLOGY = Kind("TEXT", str, lambda name, value: str(parse_topology(value)))
WIDTHS = Kind("NxN", str, _widths)
IMAGE = Kind("HxW", _read_numbers, _image)
RATES = Kind("X", _read_numbers, _numbers)
CLASS_WEIGHT = Kind("WEIGHTS", _read_class_weight, _class_weight)
DEVICE = Kind("auto|N", lambda text: _read_number(text.lower()), checks.device)
