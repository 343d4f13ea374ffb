"""Scores a softmax's logits on the GPU, which spares the host all but two numbers for each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..memory import Array, HostArray
from .device import Gpu, Lane
from .tiling import THREADS, pieces


class ClassScores:
    """A call finds the logits anew. From the second on, as in validation, it replays a graph."""

    def __init__(self, gpu: Gpu, forward: Callable[[], None], logits: Array, labels: Array) -> None:
        self._gpu, self._forward, self._logits, self._labels = gpu, forward, logits, labels
        self._scores = gpu.empty((2, len(logits)), np.float64)
        self._result = gpu.staging(self._scores.shape, np.float64)
        self._graphs: dict[Lane, Any] = {}  # each uses its lane's cuBLAS workspace

    def __call__(self) -> HostArray:
        with self._gpu.active() as lane:
            if lane in self._graphs:
                self._graphs[lane] = self._graphs[lane] or lane.record(self._launch)
                self._graphs[lane].launch(lane.stream)
            else:
                self._launch()
                self._graphs[lane] = None
            self._gpu.download(self._scores, self._result)
        return self._result

    def _launch(self) -> None:
        self._forward()
        rows, width = map(np.int32, self._logits.shape)
        arguments = self._logits, self._labels, self._scores, rows, width
        grid = (pieces(32 * int(rows), THREADS),), (THREADS,)
        self._gpu.elementwise("score_classes")(*grid, arguments)
