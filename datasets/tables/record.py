"""A short cut to the net's inputs for one ordinary record, as a server is asked for them.

It gives the same bits as encoding.py, and declines whatever that would convert, note or refuse.
"""

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray

from ..readers.missing import numeric_marks
from ..readers.records import as_record
from .bins import Bins
from .features import Category, EmbeddedCategory, Number, compress
from .preprocessing import Preprocessing

_NUMBERS = {int, float, np.int64, np.int32, np.float64, np.float32}
_LEVELS = {str, bool, int, np.str_, np.bool_, np.int64, np.int32}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)


def lone_record(data: Any) -> Mapping[Any, Any] | None:
    """Return the record that stands alone, in a list of one, or in a pandas frame of one row."""
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    elif hasattr(data, "iloc") and data.ndim == 2 and len(data) == 1 and data.columns.is_unique:
        return dict(zip(data.columns.tolist(), data.iloc[0].tolist(), strict=True))
    return as_record(data)


class RecordEncoder:
    def __init__(self, preprocessing: Preprocessing) -> None:
        features, profiles = preprocessing.features or (), preprocessing.profiles or {}
        self._width, self._bins = preprocessing.width or 0, Bins.of(features)
        self._marks = numeric_marks(preprocessing.missing)
        self._levels: dict[str, dict[str | None, tuple[int, int]]] = {}  # (input, its value)
        self._numbers: list[tuple[Number, float, float]] = []  # with the range that is not noted
        places, at = [], 0
        for feature in features:
            if isinstance(feature, Category):
                self._levels[feature.name] = _inputs_of_levels(feature, at)
            elif isinstance(feature, Number):
                profile = profiles.get(feature.name)
                usual = profile.usual_range() if profile else (-1e300, 1e300)
                if not (profile and profile.symbol == "%"):
                    self._numbers.append((feature, *usual))
                    places.append(at)
            at += 1 if isinstance(feature, Number) else feature.width
        numbers = [number for number, _, _ in self._numbers]
        self._places = np.array(places, np.intp)
        rows = [(n.center, n.scale, *(n.bounds or (-np.inf, np.inf))) for n in numbers]
        self._centers, self._scales, self._lows, self._highs = np.reshape(rows, (-1, 4)).T.copy()
        self._calendars: list[tuple[int, int]] = []  # a date's place among numbers, and in inputs
        for index, number in enumerate(numbers):
            self._calendars += [(index, at)] * bool(number.cycles)
            at += number.further_width
        is_whole = len(numbers) + len(self._levels) == len(features)
        self._applies = is_whole and preprocessing.has_names and bool(features)

    def encode(self, record: Mapping[Any, Any]) -> HostArray | None:
        """Return the (1, inputs) matrix, or None if the record needs a closer look."""
        if not self._applies:
            return None
        inputs, values = np.zeros((1, self._width), np.float32), []
        row = inputs[0]
        for name, levels in self._levels.items():
            if not (found := levels.get(_level(record.get(name, ...)))):
                return None
            row[found[0]] = found[1]
        for number, low, high in self._numbers:
            cell = record.get(number.name)
            value = _seconds(cell) if number.is_date else _plain(cell)
            if not low <= value <= high or value in self._marks:
                return None
            values.append(value)
        held = np.minimum(np.maximum(values, self._lows), self._highs)
        row[self._places] = compress((held - self._centers) / self._scales)
        for index, at in self._calendars:
            further = np.hstack(self._numbers[index][0].further_inputs(np.array([values[index]])))
            row[at : at + further.size] = further
        self._bins.fill(inputs)
        return inputs


def _inputs_of_levels(category: Category, at: int) -> dict[str | None, tuple[int, int]]:
    places = {level: n for n, level in enumerate(category.levels)}
    places |= {"": category.missing_input} if category.has_missing else {}
    if isinstance(category, EmbeddedCategory):
        return {level: (at, category.first_id + n) for level, n in places.items()}
    return {level: (at + n, 1) for level, n in places.items()}


def _level(cell: Any) -> str | None:
    if type(cell) in _LEVELS:
        return str(cell).strip(" ")
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else None


def _plain(cell: Any) -> float:
    return float(cell) if type(cell) in _NUMBERS and abs(cell) < 1 << 53 else math.nan


def _seconds(cell: Any) -> float:
    """Of a time without a zone, in whole seconds. Anything else is NaN."""
    if isinstance(cell, str | date) and _ISO_TIME.fullmatch(text := str(cell)):
        try:
            return (datetime.fromisoformat(text) - _EPOCH).total_seconds()
        except ValueError:
            pass
    return math.nan
