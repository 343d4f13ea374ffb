"""Records the wrapper's step as a CUDA graph, and replays it without Python in between."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..base import StepFunction
from ..plan import Bunches
from .device import Gpu, Lane

WINDOW_STEPS = 16
RELAXED = 2  # cudaStreamCaptureMode: other threads may allocate meanwhile


class Replay:
    """A graph freezes addresses, so it works on a window that each run of steps is copied to."""

    def __init__(self, gpu: Gpu, buffers: Hashable, bunch_size: int, step_bytes: int) -> None:
        self.buffers = buffers  # which also keeps the memory that the graphs point to alive
        self._bunch_size = bunch_size
        self._window = Bunches(
            gpu.empty((WINDOW_STEPS * bunch_size,), np.int32),
            gpu.empty((WINDOW_STEPS, step_bytes), np.uint8),
            gpu.empty((WINDOW_STEPS * bunch_size,), np.float32),
        )
        # By the lane whose cuBLAS workspace they use, and the rows that they take.
        self._graphs: dict[tuple[Lane, int], Any] = {}

    def run(self, lane: Lane, take: StepFunction, work: Bunches) -> None:
        size, done = self._bunch_size, 0
        while done < len(work.steps):
            count = WINDOW_STEPS if len(work.order) >= (done + WINDOW_STEPS) * size else 1
            part = work.part(done, count, size)
            window = self._window.part(0, count, rows := min(size, len(part.order)))
            lane.copy(part.order, window.order)
            lane.copy(part.steps, window.steps)
            if (key := (lane, count * rows)) in self._graphs:
                self._graphs[key].launch(lane.stream)
            else:
                take(window)  # for real, which also loads whatever cuBLAS needs for these sizes
                self._graphs[key] = _record(lane, take, window)
            lane.copy(window.losses, part.losses)
            done += count


def _record(lane: Lane, take: StepFunction, window: Bunches) -> Any:
    lane.stream.begin_capture(RELAXED)
    try:
        take(window)
    finally:
        graph = lane.stream.end_capture()
    return graph
