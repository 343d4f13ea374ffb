"""What runners share whose step is a chain of kernels of our own, replayed as a graph."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

import numpy as np

from ..base import Backend
from ..memory import Array, HostArray, MemoryBlock
from ..plan import Bunches, Examples, Plan, Stretch
from .sources import hardware_source, joined
from .tiling import THREADS


def chain_source(constants: list[str], *names: str) -> str:
    common = ["", "typedef long long Index;", f"constexpr int kThreads = {THREADS};"]
    formulas = hardware_source() + joined("cuda/primitives.cuh", "formulas.h")
    return "\n".join([formulas, *common, *constants, joined(*names)])


class Queue(Protocol):
    """Where kernels are started: a GPU's two streams, or the tests' emulator."""

    def launch(self, name: str, blocks: int, shared_bytes: int, *arguments: object) -> None: ...
    def aside(self) -> AbstractContextManager[None]:
        """What is launched inside follows all that came before; what comes after need not wait."""

    def rejoin(self) -> None:
        """Make what comes next wait for what was set aside."""


class ChainEpoch(ABC):
    path = "fused"

    def __init__(self, backend: Backend, plan: Plan, queue: Queue) -> None:
        self._backend, self._plan, self._queue = backend, plan, queue

    def run(self, stretch: Stretch) -> HostArray:
        backend, side = self._backend, self._backend.side
        parameters, state = stretch.parameters.modify(side), stretch.state.modify(side)
        order, steps = (MemoryBlock.of(each).read(side) for each in (stretch.order, stretch.steps))
        losses = MemoryBlock(stretch.order.shape, backend.dtype)
        step = partial(self._step, parameters, state, stretch.examples.read(side))
        buffers = (self, stretch.parameters, stretch.state, stretch.examples)
        work = Bunches(order, steps, losses.write(side))
        with backend.active():
            self._begin(parameters)
            backend.take_steps(step, buffers, self._plan.bunch_size, work)
            stretch.meanwhile()
        return np.asarray(losses.read())

    def _begin(self, flat: Array) -> None:  # noqa: B027 - most need nothing
        """Catch up with the parameters, which others may have changed since the last stretch."""

    @abstractmethod
    def _step(
        self, flat: Array, state: Array, examples: Examples[Array], bunch: Bunches
    ) -> None: ...
