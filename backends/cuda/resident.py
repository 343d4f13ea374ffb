"""The `cupy` backend's fused epoch: launches the resident kernel (resident.cu)."""

import numpy as np

from ..memory import HostArray, MemoryBlock
from ..plan import Stretch
from .arguments import Arguments
from .device import Gpu
from .launch import Launch
from .layout import Layout
from .sources import resident_source
from .tiling import THREADS


class ResidentEpoch:
    path = "fused"

    def __init__(self, gpu: Gpu, layout: Layout) -> None:
        shape = layout.shape
        self.library = f"april_bp resident kernel on {gpu.name}"
        self._gpu = gpu
        self._share = shape.replicas / gpu.limits.teams_at_once(shape.team, shape.link)
        self._arguments = Arguments(layout, gpu, lambda array: int(array.data.ptr))
        with gpu.active():
            self._kernel = gpu.module(resident_source(layout)).get_function("train")
            self._launch = Launch(
                self._kernel.kernel.ptr,
                blocks=shape.team * shape.replicas,
                threads=THREADS,
                shared_bytes=4 * layout.shared_size,
                cluster=shape.team if shape.link == "Cluster" else 1,
                cooperative=bool(self._arguments.polled),  # blocks that wait must all be running
            )

    def run(self, stretch: Stretch) -> HostArray:
        losses = MemoryBlock(stretch.order.shape, np.float32)
        with self._gpu.active() as lane:
            arguments = self._arguments.pack(stretch, losses)
            for words in self._arguments.polled:
                lane.clear(words)
            with self._gpu.occupying(self._share):
                self._launch.start(lane.stream.ptr, arguments)
                stretch.meanwhile()
                lane.stream.synchronize()
            result: HostArray = losses.read()
        return result
