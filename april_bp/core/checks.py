"""Checks of single arguments. Each returns a plain Python value, or says what is wrong."""

import math
import numbers
import reprlib
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any, TypeGuard

import numpy as np

from april_bp.core.errors import SettingError


def whole_number(name: str, value: object, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise SettingError(f"{name} must be a whole number, not {reprlib.repr(value)}")
    if int(value) < minimum:
        raise SettingError(f"{name} must be at least {minimum}, not {value}")
    if int(value) > maximum:
        raise SettingError(f"{name} must be at most {maximum:,}, not {value}")
    return int(value)


def seed_number(value: object) -> int:
    return whole_number("seed", value, maximum=2**64 - 1)


def real_number(
    name: str, value: object, *, positive: bool = False, below: float = math.inf
) -> float:
    """Accept a finite number from 0 (or above 0, if `positive`) to just under `below`."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise SettingError(f"{name} must be a number, not {reprlib.repr(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not 0 <= number < below or (positive and number == 0):
        lower = "above 0" if positive else "at least 0"
        upper = "finite" if below == math.inf else f"below {below:g}"
        raise SettingError(f"{name} must be {lower} and {upper}, not {value}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SettingError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def device(name: str, value: object) -> int | str:
    if isinstance(value, str) and value != "auto":
        raise SettingError(f"{name} must be 'auto' or a GPU's number, not {value!r}")
    return value if isinstance(value, str) else whole_number(name, value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    similar = get_close_matches(str(value).lower(), choices, n=1)
    hint = f" (did you mean {similar[0]!r}?)" if similar else ""
    raise SettingError(f"unknown {name} {value!r}{hint}; choose from {', '.join(choices)}")
