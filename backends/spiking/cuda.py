"""Launches the CUDA kernel (simulate.cu)."""

import ctypes

import numpy as np

from ..cuda.device import pinned, take_gpu
from ..cuda.launch import Launch
from .job import WORD, Circuit, Stretch, pack
from .source import cuda_source

THREADS = 1024
NEURONS_PER_BLOCK = 4 * WORD  # at least; the other warps only deliver


class CudaSimulator:
    def __init__(self, neurons: int, device: int | str) -> None:
        self._gpu = gpu = take_gpu(device, wait=False)
        blocks = min(-(-neurons // NEURONS_PER_BLOCK), gpu.limits.multiprocessors)
        self._share = blocks / gpu.limits.multiprocessors
        self._control = gpu.empty((3,), np.uint32)
        with gpu.active():
            self._kernel = gpu.module(cuda_source()).get_function("simulate")
            self._launch = Launch(self._kernel.kernel.ptr, blocks, THREADS, 0, 1, cooperative=True)

    def run(self, circuit: Circuit, stretch: Stretch) -> int:
        with self._gpu.active() as lane:
            job = pack(circuit, stretch, self._gpu, lambda array: int(array.data.ptr))
            arguments = job + bytes(ctypes.c_void_p(self._control.data.ptr))
            control = pinned(3, np.uint32)
            lane.clear(self._control)
            with self._gpu.occupying(self._share):
                self._launch.start(lane.stream.ptr, ctypes.create_string_buffer(arguments))
                lane.copy(self._control, control)
                lane.stream.synchronize()
        return int(control[2])
