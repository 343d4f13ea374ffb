"""MemoryBlock: one buffer, mirrored between the host and a device."""

from __future__ import annotations

import math
import threading
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

HostArray: TypeAlias = NDArray[Any]
Array: TypeAlias = Any  # C-contiguous; NumPy's on the host and CuPy's on a GPU


class Device(Protocol):
    """Memory other than the host's. Each call is complete when it returns."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...
    def staging(self, shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
        """Return host memory from which uploads are fastest."""

    def room(self) -> int:
        """Return the bytes that can still be allocated."""

    def upload(self, source: HostArray, target: Array) -> None: ...
    def download(self, source: Array, target: HostArray) -> None: ...


Side: TypeAlias = Device | None
HOST: Side = None
MOST_OF_ROOM = 0.8


class MemoryBlock:
    """A buffer that is asked for a side and an intent, and copies only what is stale.

    A side is allocated on first use, and a new block holds zeros. `uploads` and `downloads`
    count the transfers. `version` grows with every access that may change the contents.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.uploads = self.downloads = self.version = 0
        self._copies: dict[Side, Array] = {}
        self._fresh: set[Side] = set()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, array: Array, side: Side = HOST) -> MemoryBlock:
        """Make a block around a C-contiguous array that lives on `side`, without copying it."""
        block = cls(array.shape, array.dtype)
        block._copies[side] = array
        block._fresh.add(side)
        return block

    def read(self, side: Side = HOST) -> Array:
        """Return the contents on `side`. The host's view is read-only; CuPy has no such flag."""
        with self._lock:
            array = self._freshen(side)
        if side is HOST:
            array = array.view()
            array.flags.writeable = False
        return array

    def write(self, side: Side = HOST) -> Array:
        """Return the buffer on `side` for the caller to overwrite whole. Nothing is copied."""
        with self._lock:
            return self._claim(side)

    def modify(self, side: Side = HOST) -> Array:
        """Return the contents on `side` for the caller to read and change."""
        with self._lock:
            self._freshen(side)
            return self._claim(side)

    def fits(self, side: Side) -> bool:
        """Tell whether it is on that side already, or would leave room there to work in."""
        size = math.prod(self.shape) * self.dtype.itemsize
        return side is None or side in self._copies or size <= MOST_OF_ROOM * side.room()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles and deep copies hold the host's side alone, so they open without a GPU.
        return _own_copy, (self.read(),)

    def _allocate(self, side: Side) -> Array:
        if side not in self._copies:
            self._copies[side] = (side or np).empty(self.shape, self.dtype)
        return self._copies[side]

    def _claim(self, side: Side) -> Array:
        array = self._allocate(side)
        self._fresh = {side}
        self.version += 1
        return array

    def _freshen(self, side: Side) -> Array:
        if side in self._fresh:
            return self._copies[side]
        if not self._fresh:
            self._copies[side] = (side or np).zeros(self.shape, self.dtype)
        elif side is None:
            device = next(fresh for fresh in self._fresh if fresh is not None)
            device.download(self._copies[device], self._allocate(HOST))
            self.downloads += 1
        else:
            side.upload(self._freshen(HOST), self._allocate(side))
            self.uploads += 1
        self._fresh.add(side)
        return self._copies[side]


def _own_copy(array: HostArray) -> MemoryBlock:
    return MemoryBlock.of(np.array(array))  # an unpickled array may be a read-only memory map
