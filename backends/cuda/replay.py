"""Records steps as CUDA graphs, and replays them without Python in between."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from ..base import StepFunction
from ..memory import HostArray
from ..plan import Bunches, Stretch
from .device import Gpu, Lane, pinned
from .tiling import THREADS, pieces

WINDOW_STEPS = 32  # at most. Fewer go in powers of two
CURSOR_WORDS = 4  # two of `struct Cursor` in elementwise.cu
LEAST_TAPE_WORDS = 1 << 19  # enough for most stretches, since a longer tape needs new graphs


def _words(stretch: Stretch) -> int:
    return CURSOR_WORDS + (stretch.steps.nbytes + stretch.order.nbytes) // 4


class Replay:
    """A graph freezes addresses, so its steps work on a window that slides along a tape.

    The tape lies on the host, and holds a cursor, the stretch's records and its order. A graph
    loads its window, takes the steps and stores their losses, so Python has only to launch it.
    """

    def __init__(self, gpu: Gpu, buffers: Hashable, bunch_size: int, stretch: Stretch) -> None:
        self._buffers = buffers  # which also keeps the memory that the graphs point to alive
        self._gpu, self._bunch_size = gpu, bunch_size
        self._tape = pinned(max(LEAST_TAPE_WORDS, 2 * _words(stretch)), np.int32)
        self._window = Bunches(
            gpu.empty((WINDOW_STEPS * bunch_size,), np.int32),
            gpu.empty((WINDOW_STEPS,), stretch.steps.dtype),
            gpu.empty((WINDOW_STEPS * bunch_size,), np.float32),
        )
        # By their lane, if they use its cuBLAS workspace, and by the rows that they take.
        self._graphs: dict[Lane | None, dict[int, Any]] = {}

    def serves(self, buffers: Hashable, stretch: Stretch) -> bool:
        return buffers == self._buffers and _words(stretch) <= len(self._tape)

    def run(self, take: StepFunction, stretch: Stretch) -> HostArray:
        # Unlike NumPy's copies, a memoryview's keep the GIL, which is slow to get back in a sweep.
        tape, end = self._tape.data, _words(stretch)
        first_row = end - len(stretch.order)
        self._tape[:2] = CURSOR_WORDS, first_row
        tape[CURSOR_WORDS:first_row] = stretch.steps.view(np.int32).data
        tape[first_row:end] = stretch.order.data
        self._launch(take, len(stretch.order))
        stretch.meanwhile()
        self._gpu.lane.finish()
        return np.frombuffer(bytearray(tape[first_row:end]), np.float32)

    def _launch(self, take: StepFunction, left: int) -> None:
        lane = self._gpu.lane
        graphs = self._graphs.get(lane) or self._graphs.get(None, {})
        while left:
            rows = min(left, self._bunch_size)
            if rows in graphs:
                rows *= min(WINDOW_STEPS, 1 << (left // rows).bit_length() - 1)
                if rows not in graphs:
                    graphs[rows] = lane.record(partial(self._slide, take, rows))
                graphs[rows].launch(lane.stream)
            else:
                calls = lane.cublas_calls
                self._slide(take, rows)  # for real, which loads whatever such a step needs
                graphs[rows] = lane.record(partial(self._slide, take, rows))
                self._graphs[lane if lane.cublas_calls > calls else None] = graphs
            left -= rows

    def _slide(self, take: StepFunction, rows: int) -> None:
        order, steps, losses = self._window
        window = Bunches(order[:rows], steps[: pieces(rows, self._bunch_size)], losses[:rows])
        grid, kernel = ((pieces(rows, THREADS),), (THREADS,)), self._gpu.elementwise
        tape, step_words = np.uint64(self._tape.ctypes.data), np.int32(window.steps.nbytes // 4)
        kernel("load_window")(*grid, (tape, steps, step_words, order, np.int32(rows)))
        take(window)
        kernel("store_window")(*grid, (tape, step_words, losses, np.int32(rows)))
