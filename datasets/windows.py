"""Windows: a source whose rows slide along a series."""

from typing import Any

from april_bp.backends.memory import MemoryBlock
from april_bp.backends.rows import Rows
from april_bp.core import checks
from april_bp.core.errors import DataError

from .source import Source


class Windows(Source):
    """Row i is `series[i : i + length]`, flattened. The rows take no memory of their own.

    `series` is (steps,) or (steps, channels). There is a row for each of the targets `y`, so that
    `Windows(series, series[length:], length)` learns the next step. All else is as in a `Dataset`.
    """

    _base_name = "series"

    def __init__(self, series: Any, y: Any, length: int, sample_weight: Any = None) -> None:
        self._length = checks.whole_number("length", length, minimum=1)
        super().__init__(series, y, sample_weight)

    def __repr__(self) -> str:
        return f"Windows(series={self._x.shape}, y={self._y.shape}, length={self._length})"

    def _check_base(self) -> None:
        series, length = self._x, self._length
        if series.ndim not in (1, 2):
            raise DataError(f"series must be (steps,) or (steps, channels), not {series.shape}")
        if len(series) < length:
            raise DataError(f"the series has {len(series)} steps, too few for a length of {length}")
        if len(self._y) > (windows := len(series) - length + 1):
            raise DataError(
                f"a series of {len(series)} steps has {windows} windows of length {length}, but y "
                f"has {len(self._y)} rows; y[i] is the target of series[i : i + {length}], "
                f"so the next steps are series[{length}:]"
            )
        self._channels = series.size // len(series)

    def _describe_row(self, width: int) -> str:
        return f"a window has {width}: {self._length} steps of {width // self._length} channels"

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        return Rows(base, len(self), self._length * self._channels, stride=self._channels)
