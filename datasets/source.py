"""Source: checked rows with their targets and weights, as training and prediction take them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from april_bp.backends.memory import Array, HostArray, MemoryBlock
from april_bp.backends.plan import Examples
from april_bp.backends.rows import Rows
from april_bp.core.errors import DataError

from .arrays import as_numbers, check_ids, checksum, finite_block, on_host, sample_rows

MAX_ROWS = 2**31 - 1  # kernels number rows with 32 bits
MAX_STEPS = 2**24  # lengths travel as float32, which holds whole numbers up to here
FLOAT32 = np.dtype(np.float32)

Derived = TypeVar("Derived")


class Source(ABC):
    """A kind of source says where its rows lie in one base array, `_x`.

    One that is too large to hold also sets `_shard_rows`, and overrides `_inputs` and `_shards`.
    """

    _base_name: ClassVar[str] = "x"  # in messages
    _channels = 0  # the values of one step, where a row is a sequence of steps
    # The targets are what another model leaves: a net starts at zero, and may find nothing to add.
    _is_residual: ClassVar[bool] = False
    _shard_rows = MAX_ROWS  # the most that a stretch may ask of `_inputs` at once

    def __init__(self, base: Any, y: Any, sample_weight: Any) -> None:
        self._x, self._y = as_numbers(base, self._base_name), as_numbers(y, "y")
        self._sample_weight = (
            None if sample_weight is None else as_numbers(sample_weight, "sample_weight")
        )
        self.refresh()

    @abstractmethod
    def _check_base(self) -> None:
        """Raise a DataError unless the base has a row for each of the targets."""

    @abstractmethod
    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]: ...

    def refresh(self) -> None:
        """Check the arrays again after a change, and drop every copy of their old contents."""
        if self._y.ndim not in (1, 2):
            raise DataError(f"y must be shaped (rows,) or (rows, outputs), not {self._y.shape}")
        self._check_base()
        if not (self._x.size and self._y.size):
            shapes = f"{self._base_name} is shaped {self._x.shape} and y {self._y.shape}"
            raise DataError(f"the data is empty: {shapes}")
        if len(self._y) > MAX_ROWS:
            raise DataError(f"there are {len(self._y):,} rows, and the limit is {MAX_ROWS:,}")
        base = finite_block(self._x, FLOAT32, self._base_name)
        y = np.array(on_host(self._y))
        finite_block(y, FLOAT32, "y")
        self._weights, self._targets = self._checked_weights(), y
        self._samples = [sample.copy() for sample in self._take_samples()]
        self._derived: dict[Hashable, object] = {("base", FLOAT32): base}
        for array in (self._targets, self._weights):
            if array is not None:
                array.flags.writeable = False

    @property
    def x(self) -> HostArray:
        """The (rows, inputs) float32 inputs, read-only."""
        return self._map_shards(lambda rows: rows.read().take(slice(None)), FLOAT32)

    @property
    def y(self) -> HostArray:
        """The targets as they were given, read-only."""
        return self._targets

    @property
    def sample_weight(self) -> HostArray | None:
        """The (rows,) weights scaled to mean 1, read-only."""
        return self._weights

    @property
    def _total_weight(self) -> float:
        """The sum of the weights as they were given, by which folds of one whole compare."""
        given = self._sample_weight
        return len(self) if given is None else float(on_host(given).sum(dtype=np.float64))

    def __len__(self) -> int:
        return len(self._targets)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | dict.fromkeys(("_weights", "_targets", "_samples", "_derived"))
        given = [name for name in ("_x", "_y", "_sample_weight") if state[name] is not None]
        return state | {name: on_host(state[name]) for name in given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.refresh()

    def _inputs(self, dtype: np.dtype[Any], rows: HostArray | None = None) -> Rows[MemoryBlock]:
        """Return blocks that hold at least these rows, each under its own number."""
        return self._cached(("rows", dtype), lambda: self._rows(self._base(dtype)))

    def _shards(self, dtype: np.dtype[Any]) -> Iterator[Rows[MemoryBlock]]:
        """Yield all rows in their order."""
        yield self._inputs(dtype)

    def _map_shards(
        self, function: Callable[[Rows[MemoryBlock]], HostArray], dtype: np.dtype[Any]
    ) -> HostArray:
        results = list(map(function, self._shards(dtype)))
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _base(self, dtype: np.dtype[Any]) -> MemoryBlock:
        return self._cached(("base", dtype), lambda: finite_block(self._x, dtype, self._base_name))

    def _examples(self, outputs: int, dtype: np.dtype[Any]) -> Examples[MemoryBlock]:
        """Return the blocks that a net with so many outputs reads."""
        targets = self._cached(("y", dtype, outputs), lambda: self._targets_for(outputs, dtype))
        if (given := self._weights) is None:
            return Examples(self._inputs(dtype), targets, None)
        weights = self._cached(("weights", dtype), lambda: MemoryBlock.of(given.astype(dtype)))
        return Examples(self._inputs(dtype), targets, weights)

    def _check_suits(self, inputs: int, is_recurrent: bool = False) -> None:
        """Refuse stale data, and data that a net with so many inputs cannot take."""
        samples = zip(self._samples, self._take_samples(), strict=False)
        if not all(np.array_equal(then, now) for then, now in samples):
            name = type(self).__name__
            raise DataError(
                f"an array was changed after this {name} was made from it; call the {name}'s "
                "refresh() after every change, so that it is checked and its copies are renewed"
            )
        if is_recurrent:
            self._check_steps(inputs)
        else:
            self._check_width(inputs)

    def _check_ids(self, count: int, leading: int | None) -> None:
        if self._inputs(FLOAT32).is_sparse:
            raise DataError("the net takes ids, so x cannot be a sparse matrix; pass x.toarray()")
        ids = self._x[..., :leading]
        self._cached(("ids", count, leading), lambda: check_ids(ids, count, self._base_name))

    def _check_width(self, inputs: int) -> None:
        if (width := self._inputs(FLOAT32).width) != inputs:
            raise DataError(f"the net has {inputs} inputs, but {self._describe_row(width)}")

    def _check_steps(self, inputs: int) -> None:
        width, channels = self._inputs(FLOAT32).width, self._channels
        if not channels:
            raise DataError(
                f"the net is recurrent, so x must be shaped (rows, steps, {inputs}), "
                f"but {self._describe_row(width)}"
            )
        if channels != inputs:
            shape = f"{width // channels} steps of {channels} channels"
            raise DataError(
                f"the net has {inputs} inputs, one for each channel, but a row has {shape}"
            )
        if width // channels > MAX_STEPS:
            raise DataError(
                f"a row has {width // channels:,} steps, and the limit is {MAX_STEPS:,}"
            )

    def _describe_row(self, width: int) -> str:
        return f"x has {width} columns"

    def _fingerprint(self) -> dict[str, Any]:
        """Describe every value, as training in float32 sees it, in a few numbers."""

        def describe() -> dict[str, Any]:
            inputs = self._inputs(FLOAT32).read()
            arrays = {"inputs": inputs.base, "targets": self.y, "sample weights": self._weights}
            sums: dict[str, Any] = {name: checksum(array) for name, array in arrays.items()}
            if not inputs.is_matrix:
                sums["windows"] = [*inputs[2:4], checksum(inputs.offsets, "<i8"), *inputs[5:7]]
            if inputs.lengths is not None:
                sums["lengths"] = checksum(inputs.lengths)
            if inputs.is_sparse:
                sums["places of the non-zeros"] = [checksum(each, "<i8") for each in inputs[8:]]
            return {"rows": len(self), **sums}

        return dict(self._cached("fingerprint", describe))

    def _sampled_fingerprint(self, order: HostArray) -> str:
        """Describe a sample of the data and of its order, which takes next to no time."""
        samples = (*self._samples, sample_rows(order))
        return "-".join([str(len(self)), *(f"{checksum(sample):08x}" for sample in samples)])

    def _in_float32(self) -> Self:
        """Return the same rows over a base that needs no converting."""
        if self._x.dtype == FLOAT32 and self._x.flags.c_contiguous:
            return self
        converted = object.__new__(type(self))
        converted.__setstate__(self.__getstate__() | {"_x": self._base(FLOAT32).read()})
        return converted

    def _cached(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """Keep what is derived from the data until `refresh()`, so that a GPU gets it once."""
        if key not in self._derived:
            self._derived.setdefault(key, make())  # of two threads, the first one's stays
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

    def _checked_weights(self) -> HostArray | None:
        if self._sample_weight is None:
            return None
        weights = on_host(self._sample_weight)
        if weights.shape != (len(self._y),):
            raise DataError(
                f"sample_weight must be shaped ({len(self._y)},), one for each row, "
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

    train: Source
    validation: Source | None = None
    test: Source | None = None
