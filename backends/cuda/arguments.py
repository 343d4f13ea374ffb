"""The resident kernel's `struct Arguments` (arguments.cuh), and the buffers behind it."""

import ctypes
import struct
from collections.abc import Callable

import numpy as np

from ..memory import Array, MemoryBlock, Side
from ..plan import Bunches, Stretch
from .layout import Layout


class Arguments:
    def __init__(self, layout: Layout, side: Side, address_of: Callable[[Array], int]) -> None:
        self._layout, self._side, self._address_of = layout, side, address_of
        shape = layout.shape
        boxes = 2 * shape.replicas * shape.team * layout.box_size * (shape.link == "Global")
        gradients = 2 * shape.team * (shape.replicas + 1) * layout.gradient_size
        size = boxes + gradients * (shape.replicas > 1)
        # The words that blocks poll in global memory. They must be zero at each launch.
        self.polled = MemoryBlock((size,), np.uint32).write(side) if size else None
        self._patches = MemoryBlock.of(layout.patch_table()).read(side)
        polled_at = self._address(self.polled)
        self._lasting = (address_of(self._patches), polled_at, polled_at + 4 * boxes)

    def pack(self, stretch: Stretch, work: Bunches) -> ctypes.Array[ctypes.c_char]:
        """Return the struct's bytes. `work` is the stretch's, on the kernel's side."""
        layout, plan, side = self._layout, self._layout.plan, self._side
        inputs, targets, weights = stretch.examples.read(side)
        arrays = [stretch.parameters.modify(side), stretch.state.modify(side), inputs]
        arrays += [*((targets, None) if targets.ndim == 1 else (None, targets)), weights, *work]
        addresses = [*map(self._address, arrays), *self._lasting]
        sizes = (len(stretch.order), plan.bunch_size, layout.chunks)
        rates = (plan.label_smoothing, plan.input_noise, *plan.dropout, 0.0)
        packed = struct.pack(f"{len(addresses)}P3i{len(rates)}f0P", *addresses, *sizes, *rates)
        return ctypes.create_string_buffer(packed)

    def _address(self, array: Array | None) -> int:
        return 0 if array is None else self._address_of(array)
