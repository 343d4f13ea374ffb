"""Residuals: the source that a net trains on. Its targets are what ridge regression leaves."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.datasets.arrays import checksum
from april_bp.datasets.shards import Sharded
from april_bp.tasks.forecast.ridge import ridge_outputs
from april_bp.tasks.forecast.windows import Sample

SHARD_VALUES = 1 << 21


class Residuals(Sharded):
    _is_residual = True

    def __init__(self, sample: Sample, ridge: HostArray) -> None:
        windows, rows = self._windows, self._numbers = sample
        self._width = windows.framing.width
        self._shard_rows = max(1, SHARD_VALUES // self._width)
        left, done = np.empty((len(rows), windows.framing.horizon), np.float32), 0  # in scales
        for part in windows.in_parts(rows):
            cut = windows.cut(part)
            wanted = cut.outputs_for(windows.future(part, is_filled=True))
            linear = ridge_outputs(ridge, cut.x, part % windows.targets)
            left[done : (done := done + len(part))] = wanted - linear
        super().__init__(rows, left, None)

    def _check_base(self) -> None:
        """The base only numbers the rows."""

    def _dense(self, rows: HostArray | slice, dtype: np.dtype[Any]) -> MemoryBlock:
        return MemoryBlock.of(self._windows.cut(self._numbers[rows]).x.astype(dtype, copy=False))

    def _describe_row(self, width: int) -> str:
        return f"a window with its other inputs has {width}; --hidden names the hidden layers alone"

    def _fingerprint(self) -> dict[str, Any]:
        """The targets are left out: they follow from the rest, but for a BLAS's last bits."""
        grid, framing = self._windows.grid, self._windows.framing
        steps = np.column_stack([grid.series, grid.positions, grid.seen])
        return {
            "rows": len(self),
            "inputs": [checksum(grid.past), checksum(grid.known), checksum(steps, "<i8")],
            "targets": checksum(np.nan_to_num(grid.values), "<f8"),
            "windows": [framing.window, framing.horizon, checksum(self._numbers, "<i8")],
        }
