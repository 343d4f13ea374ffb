"""Records the wrapper's step as a CUDA graph, and replays it without Python in between."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..memory import Array
from .device import Gpu, Lane

WINDOW_STEPS = 16
RELAXED = 2  # cudaStreamCaptureMode: other threads may allocate meanwhile

# Takes the steps of (order, steps, losses), one operation at a time.
Recorded = Callable[[Array, Array, Array], None]


class Replay:
    """A graph freezes addresses, so it works on a window that each run of steps is copied to."""

    def __init__(self, gpu: Gpu, buffers: Hashable, bunch_size: int, step_bytes: int) -> None:
        self.buffers = buffers  # which also keeps the memory that the graphs point to alive
        self._bunch_size = bunch_size
        self._order = gpu.empty((WINDOW_STEPS * bunch_size,), np.int32)
        self._losses = gpu.empty((WINDOW_STEPS * bunch_size,), np.float32)
        self._steps = gpu.empty((WINDOW_STEPS, step_bytes), np.uint8)
        # By the lane whose cuBLAS workspace they use, and the rows that they take.
        self._graphs: dict[tuple[Lane, int], Any] = {}

    def run(self, lane: Lane, take: Recorded, order: Array, steps: Array, losses: Array) -> None:
        size, done = self._bunch_size, 0
        while done < len(steps):
            count = WINDOW_STEPS if len(order) - done * size >= WINDOW_STEPS * size else 1
            part = slice(done * size, (done + count) * size)
            rows = len(order[part])
            lane.copy(order[part], self._order)
            lane.copy(steps[done : done + count], self._steps)
            window = (self._order[:rows], self._steps[:count], self._losses[:rows])
            if (lane, rows) in self._graphs:
                self._graphs[lane, rows].launch(lane.stream)
            else:
                take(*window)  # for real, which also loads whatever cuBLAS needs for these sizes
                self._graphs[lane, rows] = _record(lane, take, window)
            lane.copy(self._losses[:rows], losses[part])
            done += count


def _record(lane: Lane, take: Recorded, window: tuple[Array, Array, Array]) -> Any:
    lane.stream.begin_capture(RELAXED)
    try:
        take(*window)
    finally:
        graph = lane.stream.end_capture()
    return graph
