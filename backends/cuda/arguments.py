"""The resident kernel's `struct Arguments` (arguments.cuh), and the buffers behind it."""

import ctypes
import struct
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from ..memory import Array, MemoryBlock, Side
from ..plan import Bunches, Stretch
from .layout import Layout
from .tiling import round_up


class Arguments:
    def __init__(self, layout: Layout, side: Side, address_of: Callable[[Array], int]) -> None:
        self._layout, self._side, self._address_of = layout, side, address_of
        shape = layout.shape
        boxes = 2 * shape.replicas * shape.team * layout.box_size * (shape.link == "Global")
        gradients = 2 * shape.team * (shape.replicas + 1) * layout.gradient_size
        # The counts of announcements, a cache line apart; a front layer's outputs; its gradient.
        inputs = layout.bunch_rows * layout.stack.widths[0] * bool(layout.front_blocks)
        front = [32, 32, inputs, layout.stack.table.size] if inputs else [0] * 4
        sizes = [round_up(size, 32) for size in (boxes, gradients * (shape.replicas > 1), *front)]
        # The words that blocks share in global memory. They must be zero at each launch.
        self.polled = MemoryBlock((sum(sizes),), np.uint32).write(side) if any(sizes) else None
        self._parts = (
            MemoryBlock((shape.team * inputs,), np.float32).write(side) if inputs else None
        )
        self._patches = MemoryBlock.of(layout.patch_table()).read(side)
        places = (self._address(self.polled) + 4 * at for at in accumulate(sizes[:-1], initial=0))
        self._lasting = (address_of(self._patches), *places, self._address(self._parts))

    def pack(self, stretch: Stretch, work: Bunches) -> ctypes.Array[ctypes.c_char]:
        """Return the struct's bytes. `work` is the stretch's, on the kernel's side."""
        layout, plan, side = self._layout, self._layout.plan, self._side
        inputs, targets, weights = stretch.examples.read(side)
        arrays = [stretch.parameters.modify(side), stretch.state.modify(side)]
        arrays += [inputs.base, inputs.offsets]
        arrays += [*((targets, None) if targets.ndim == 1 else (None, targets)), weights, *work]
        addresses = [*map(self._address, arrays), *self._lasting]
        sizes = (
            inputs.stride,
            inputs.run_stride,
            len(stretch.order),
            plan.bunch_size,
            layout.chunks,
        )
        rates = (plan.loss_parameter, plan.input_noise, *plan.dropout, 0.0)
        packed = struct.pack(f"{len(addresses)}P2q3i{len(rates)}f0P", *addresses, *sizes, *rates)
        return ctypes.create_string_buffer(packed)

    def _address(self, array: Array | None) -> int:
        return 0 if array is None else self._address_of(array)
