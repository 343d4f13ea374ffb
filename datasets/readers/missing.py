"""The texts that mark a missing value, unless the user names others. An empty cell always does."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

MISSING_TEXTS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"})
_FAILED_FORMULAS = {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
# These could be categories' names, so they count only among numbers and dates.
_BLANKS = {"None", "none", "na", "NAN", "NaT", "-", "--", ".", "\\N"}
MISSING_NUMBERS = MISSING_TEXTS | _FAILED_FORMULAS | _BLANKS


def numeric_marks(marks: Iterable[str]) -> list[float]:
    """Return the marks that are numbers, such as -999. They also count in columns of numbers.

    One such as -999.9 also counts as float32 rounds it, whatever type it arrives in.
    """
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark))
    numbers += [float(np.float32(number)) for number in numbers if number % 1 > 0]
    return [number for number in dict.fromkeys(numbers) if not math.isnan(number)]
