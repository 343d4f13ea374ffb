"""Dataset: checked inputs, targets and sample weights, held in memory blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from april_bp.backends.memory import Array, HostArray, MemoryBlock
from april_bp.backends.plan import Examples, Layers
from april_bp.core.errors import DataError

from .arrays import as_numbers, checksum, finite_block, on_host, sample_rows

MAX_ROWS = 2**31 - 1  # kernels number rows with 32 bits

Derived = TypeVar("Derived")


class Dataset:
    """Rows to train on or to evaluate.

    `x` is (rows, inputs). `y` is (rows,) class labels counted from 0, or a (rows, outputs) matrix;
    for a net with one output, a 1-D `y` is that output's column. `sample_weight` multiplies each
    row's loss and gradient, and is scaled to mean 1.

    A C-contiguous float32 `x` is shared and not copied, also when it is memory-mapped or on a GPU.
    After changing any of the arrays, call `refresh()`. Every use compares a sample of their rows
    with what they held, and raises an error if that was forgotten.
    """

    def __init__(self, x: Any, y: Any, sample_weight: Any = None) -> None:
        self._x = as_numbers(x, "x")
        self._y = as_numbers(y, "y")
        self._sample_weight = (
            None if sample_weight is None else as_numbers(sample_weight, "sample_weight")
        )
        self.refresh()

    def refresh(self) -> None:
        """Check the arrays again after a change, and drop every copy of their old contents."""
        self._check_shapes()
        inputs = finite_block(self._x, np.float32, "x")
        y = np.array(on_host(self._y))
        finite_block(y, np.float32, "y")
        self._weights = self._checked_weights()
        self._targets = y
        self._samples = [sample.copy() for sample in self._take_samples()]
        self._derived: dict[Hashable, object] = {("x", inputs.dtype): inputs}
        for array in (self._targets, self._weights):
            if array is not None:
                array.flags.writeable = False

    @property
    def x(self) -> HostArray:
        """The (rows, inputs) float32 inputs, read-only."""
        inputs: HostArray = self._inputs(np.dtype(np.float32)).read()
        return inputs

    @property
    def y(self) -> HostArray:
        """The targets as they were given, read-only."""
        return self._targets

    @property
    def sample_weight(self) -> HostArray | None:
        """The (rows,) weights scaled to mean 1, read-only."""
        return self._weights

    def __len__(self) -> int:
        return len(self._targets)

    def __repr__(self) -> str:
        return f"Dataset(x={self._x.shape}, y={self._y.shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        weights = None if self._sample_weight is None else on_host(self._sample_weight)
        return Dataset, (on_host(self._x), on_host(self._y), weights)

    def _examples(self, layers: Layers, dtype: DTypeLike) -> Examples[MemoryBlock]:
        """Return the blocks that a net of this shape reads, once it is sure that they fit it."""
        if not all(map(np.array_equal, self._samples, self._take_samples())):
            raise DataError(
                "an array was changed after this Dataset was made from it; call the Dataset's "
                "refresh() after every change, so that it is checked and its copies are renewed"
            )
        if self._x.shape[1] != layers.widths[0]:
            raise DataError(
                f"the net has {layers.widths[0]} inputs, but x has {self._x.shape[1]} columns"
            )
        dtype, outputs = np.dtype(dtype), layers.widths[-1]
        targets = self._cached(("y", dtype, outputs), lambda: self._targets_for(outputs, dtype))
        if (given := self._weights) is None:
            return Examples(self._inputs(dtype), targets, None)
        weights = self._cached(("weights", dtype), lambda: MemoryBlock.of(given.astype(dtype)))
        return Examples(self._inputs(dtype), targets, weights)

    def _inputs(self, dtype: np.dtype[Any]) -> MemoryBlock:
        return self._cached(("x", dtype), lambda: finite_block(self._x, dtype, "x"))

    def _fingerprint(self) -> dict[str, Any]:
        """Describe every value, as training in float32 sees it, in a few numbers."""
        arrays = {"inputs": self.x, "targets": self.y, "sample weights": self.sample_weight}
        sums = self._cached("checksums", lambda: list(map(checksum, arrays.values())))
        return {"rows": len(self), **dict(zip(arrays, sums, strict=True))}

    def _sampled_fingerprint(self, order: HostArray) -> str:
        """Describe a sample of the data and of its order, which takes next to no time."""
        samples = (*self._samples, sample_rows(order))
        return "-".join([str(len(self)), *(f"{checksum(sample):08x}" for sample in samples)])

    def _cached(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """Keep what is derived from the data until `refresh()`, so that a GPU gets it once."""
        if key not in self._derived:
            self._derived[key] = make()
        return cast(Derived, self._derived[key])

    def _targets_for(self, outputs: int, dtype: np.dtype[Any]) -> MemoryBlock:
        y = self._targets
        if y.ndim == 2 or outputs == 1:
            matrix = np.ascontiguousarray(y.reshape(len(y), -1), dtype)
            if matrix.shape[1] != outputs:
                hint = "; class labels go in a 1-D array" if matrix.shape[1] == 1 else ""
                raise DataError(
                    f"the net has {outputs} outputs, but y has {matrix.shape[1]} columns{hint}"
                )
            return MemoryBlock.of(matrix)
        wrong = (y < 0) | (y >= outputs) | (y % 1 != 0)
        if wrong.any():
            row = int(wrong.argmax())
            raise DataError(
                f"y[{row}] is the label {y[row]}, but a net with {outputs} outputs takes "
                f"whole numbers from 0 to {outputs - 1}, or a matrix with {outputs} columns"
            )
        return MemoryBlock.of(y.astype(np.int32))

    def _check_shapes(self) -> None:
        x, y = self._x, self._y
        if x.ndim != 2:
            raise DataError(f"x must be shaped (rows, inputs), but its shape is {x.shape}")
        if y.ndim not in (1, 2):
            raise DataError(f"y must be shaped (rows,) or (rows, outputs), not {y.shape}")
        if len(x) != len(y):
            raise DataError(f"x has {len(x)} rows, but y has {len(y)}")
        if not (x.size and y.size):
            raise DataError(f"the data is empty: x is shaped {x.shape} and y {y.shape}")
        if len(x) > MAX_ROWS:
            raise DataError(f"x has {len(x):,} rows, and the limit is {MAX_ROWS:,}")

    def _checked_weights(self) -> HostArray | None:
        if self._sample_weight is None:
            return None
        weights = on_host(self._sample_weight)
        if weights.shape != (len(self._x),):
            raise DataError(
                f"sample_weight must be shaped ({len(self._x)},), one for each row, "
                f"not {weights.shape}"
            )
        weights = finite_block(weights, np.float64, "sample_weight").read()
        if weights.min() < 0:
            raise DataError(f"sample_weight[{weights.argmin()}] is negative: {weights.min()}")
        if not weights.any():
            raise DataError("every sample_weight is zero, so there is nothing to learn from")
        weights = weights / weights.max()  # so that their sum cannot overflow
        return np.asarray(weights / weights.mean())

    def _take_samples(self) -> list[HostArray]:
        arrays: list[Array] = [self._x, self._y, self._sample_weight]
        return [sample_rows(array) for array in arrays if array is not None]


@dataclass(frozen=True)
class Splits:
    """A data set's parts. A part that it does not have is None."""

    train: Dataset
    validation: Dataset | None = None
    test: Dataset | None = None
