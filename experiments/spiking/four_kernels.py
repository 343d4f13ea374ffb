"""The baseline on a GPU: four_kernels.cu, replayed from a CUDA graph."""

import time
from pathlib import Path

import cupy
import numpy as np

from experiments.spiking.network import DRIVE, Described

THREADS = 256
GRAPH_STEPS = 100


class FourKernels:
    def __init__(self, described: Described, steps: int) -> None:
        assert steps % GRAPH_STEPS == 0
        self._replays = steps // GRAPH_STEPS
        pre, post, weight, delay, threshold, period = (
            cupy.asarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
            for array in described
        )
        neurons, synapses, inputs = (np.int32(len(array)) for array in (threshold, pre, period))
        potential, slots = cupy.zeros_like(threshold), cupy.zeros((len(pre), 4), np.int32)
        wait, counts = cupy.zeros_like(period), cupy.zeros(len(threshold), np.int32)
        self._state = potential, slots, wait, counts
        self._arguments = {  # each ends in its number of threads
            "drive": (potential, period, wait, np.float32(DRIVE), inputs, neurons),
            "start": (potential, threshold, pre, delay, slots, synapses),
            "reset": (potential, threshold, counts, neurons),
            "deliver": (potential, post, weight, slots, synapses),
        }
        self._module = cupy.RawModule(code=Path(__file__).with_suffix(".cu").read_text())
        kernels = {name: self._module.get_function(name) for name in self._arguments}
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            for name, arguments in [*self._arguments.items()] * GRAPH_STEPS:
                kernels[name]((-(-int(arguments[-1]) // THREADS),), (THREADS,), arguments)
            self._graph = stream.end_capture()

    def __call__(self) -> tuple[float, np.ndarray]:
        """Run from rest, and return the seconds and each neuron's spikes."""
        for array in self._state:
            array.fill(0)
        cupy.cuda.Device().synchronize()
        started = time.perf_counter()
        for _ in range(self._replays):
            self._graph.launch()
        cupy.cuda.Device().synchronize()
        return time.perf_counter() - started, self._state[-1].get()
