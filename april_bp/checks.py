"""Checks of single arguments. Each returns a plain Python value, or says what is wrong."""

import math
import numbers
from collections.abc import Collection
from difflib import get_close_matches

import numpy as np

from april_bp.backends.errors import SettingError


def whole_number(name: str, value: object, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise SettingError(f"{name} must be a whole number, not {value!r}")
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
        raise SettingError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not 0 <= number < below or (positive and number == 0):
        lower = "above 0" if positive else "at least 0"
        upper = "finite" if below == math.inf else f"below {below:g}"
        raise SettingError(f"{name} must be {lower} and {upper}, not {value}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SettingError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    similar = get_close_matches(str(value).lower(), choices, n=1)
    hint = f" (did you mean {similar[0]!r}?)" if similar else ""
    raise SettingError(f"unknown {name} {value!r}{hint}; choose from {', '.join(choices)}")
