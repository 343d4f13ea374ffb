"""The resident kernel's `struct Arguments` (team.cuh), and the buffers behind it."""

import ctypes
import struct
from collections.abc import Callable

import numpy as np

from ..memory import Array, MemoryBlock, Side
from ..plan import Stretch
from .layout import Layout
from .tiling import THREADS

COUNTER_STRIDE = 32


class Arguments:
    def __init__(self, layout: Layout, side: Side, address_of: Callable[[Array], int]) -> None:
        self._layout, self._side, self._address_of = layout, side, address_of
        shape = layout.shape
        blocks = shape.team * shape.replicas
        boxes = 2 * blocks * layout.box_size * (shape.link == "Global")
        gradients = 2 * blocks * layout.patches * shape.patch_width * THREADS * (shape.replicas > 1)
        counters = shape.team * COUNTER_STRIDE * (shape.replicas > 1)
        box_words = MemoryBlock((boxes + 1,), np.uint32).modify(side)
        counter_words = MemoryBlock((counters + 1,), np.uint32).modify(side)
        # What blocks poll in global memory. It must be zero at each launch.
        self.polled = [words for words in (box_words, counter_words) if len(words) > 1]
        self._lasting = [
            MemoryBlock.of(layout.patch_table()).read(side),
            box_words,
            MemoryBlock((gradients + 1, 4), np.float32).write(side),
            counter_words,
        ]
        self._arrays: list[Array | None] = []  # what the last bytes point to, kept alive

    def pack(self, stretch: Stretch, losses: MemoryBlock) -> ctypes.Array[ctypes.c_char]:
        """Bring a stretch to the device, and return the struct's bytes."""
        layout, plan, side, examples = self._layout, self._layout.plan, self._side, stretch.examples
        targets = examples.targets.read(side)
        self._arrays = [
            stretch.parameters.modify(side),
            stretch.state.modify(side),
            examples.inputs.read(side),
            *((targets, None) if targets.ndim == 1 else (None, targets)),
            None if examples.weights is None else examples.weights.read(side),
            MemoryBlock.of(stretch.order).read(side),
            MemoryBlock.of(stretch.steps).read(side),
            losses.write(side),
            *self._lasting,
        ]
        addresses = [0 if array is None else self._address_of(array) for array in self._arrays]
        sizes = (len(stretch.order), plan.bunch_size, layout.shape.replicas, layout.chunks)
        rates = (plan.label_smoothing, plan.input_noise, *plan.dropout, 0.0)
        packed = struct.pack(f"{len(addresses)}P4i{len(rates)}f0P", *addresses, *sizes, *rates)
        return ctypes.create_string_buffer(packed)
