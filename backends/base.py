"""Backend: the linear-algebra wrapper that the bunch step is written against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from april_bp.core.errors import BackendError

from .memory import HOST, Array, HostArray, MemoryBlock, Side
from .plan import Bunches, Dropout, Examples, Net, Plan, Stretch, TiedOutput
from .recurrence import Cells, Recurrence
from .rows import Rows
from .sharing import MOST_THREADS, SHARES_GPU
from .tied import TiedSoftmax

PRECISIONS = ("float32", "float64", "tf32", "bf16")

StepFunction: TypeAlias = Callable[[Bunches], None]
# Maps rows on the backend's side to the (rows, outputs) of the net, on the host.
Predictor: TypeAlias = Callable[[Rows[Array]], HostArray]
# Takes a forward pass, its logits and their labels. What it returns runs that pass, and gives
# (2, rows) on the host: a softmax's cross-entropies and likeliest classes.
ClassScoring: TypeAlias = Callable[[Callable[[], None], Array, Array], Callable[[], HostArray]]


class UnusableGpuError(BackendError):
    """There is a GPU, and CuPy too, but they do not work together."""


@dataclass(frozen=True)
class Options:
    """How the caller wants a backend to run."""

    precision: str = "float32"
    threads: int | None = None  # None: chosen from the work and the cores
    fused: bool = True
    device: int | str = "auto"
    wait_for_gpu: bool = False
    shares_gpu: bool = field(default_factory=SHARES_GPU.get)
    most_threads: int = field(default_factory=MOST_THREADS.get)  # where `threads` is None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.precision == "float64" else np.float32)


class Runner(Protocol):
    """Carries out the steps of one plan: a backend's fused epoch, or the generic bunch step."""

    @property
    def path(self) -> str:
        """Name the code that runs: "fused", "blas" or "graph"."""

    @property
    def library(self) -> str:
        """Say what does the matrix products."""

    def run(self, stretch: Stretch) -> HostArray:
        """Take the steps, and return each visited row's weighted loss before its update.

        The blocks are true again when this returns. The bits do not depend on how an epoch is
        cut into stretches.
        """


class Backend(ABC):
    """BLAS and a few fused element-wise operations, over arrays on the backend's `side`.

    Operations are called inside `active()`, and may be asynchronous until that ends.
    """

    name: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]] = ("float32",)

    side: Side = HOST
    path = "blas"  # how `take_steps` runs
    threads = 1

    def __init__(self, net: Net, bunch_size: int, options: Options) -> None:
        """Get ready for this much work: choose the threads, or take a GPU."""
        self.options = options
        self.dtype = options.dtype

    @classmethod
    @abstractmethod
    def check_usable(cls) -> None:
        """Raise a BackendError that says what this machine lacks, if anything."""

    @property
    @abstractmethod
    def library(self) -> str:
        """Name the BLAS that is really called."""

    @abstractmethod
    def active(self) -> AbstractContextManager[None]:
        """Set threads, device and floating-point state, and put the caller's back afterwards."""

    @abstractmethod
    def gemm(self, a: Array, b: Array, out: Array, *, transpose: str = "", beta: float = 0) -> None:
        """out <- a @ b + beta * out, with the operands that `transpose` names ("a", "b") turned"""

    @abstractmethod
    def gemv(self, a: Array, x: Array, out: Array, *, transpose: bool = False) -> None:
        """out <- op(a) @ x"""

    @abstractmethod
    def ger(self, x: Array, y: Array, out: Array) -> None:
        """out <- outer(x, y)"""

    @abstractmethod
    def gather(
        self, inputs: Rows[Array], rows: Array, out: Array, noise: float, step: Array
    ) -> None:
        """out <- inputs[rows] + noise * N(0, 1)"""

    @abstractmethod
    def distort(
        self, warp: Array, inputs: Rows[Array], rows: Array, out: Array, step: Array
    ) -> None:
        """out[rows] <- the images inputs[rows], distorted as those from the step's position on"""

    @abstractmethod
    def activate(self, activation: str, values: Array, bias: Array) -> None:
        """values <- f(values + bias)"""

    @abstractmethod
    def activate_hidden(
        self, activation: str, values: Array, bias: Array, slopes: Array, dropout: Dropout
    ) -> None:
        """values, slopes <- dropout * f(values + bias), dropout * f'(values + bias)"""

    @abstractmethod
    def output_delta(
        self, plan: Plan, values: Array, bias: Array, examples: Examples[Array], bunch: Bunches
    ) -> None:
        """losses, values <- the weighted loss of the logits values + bias, and its gradient"""

    @abstractmethod
    def multiply(self, values: Array, factors: Array, out: Array) -> None:
        """out <- values * factors, where the factors may be one row for all"""

    @abstractmethod
    def look_up(self, table: Array, ids: Array, out: Array, passed: int = 0) -> None:
        """out <- table[ids], flattened to a row for each row of ids

        The last `passed` columns of `ids` are other numbers, which end `out` as they are.
        """

    @abstractmethod
    def sum_by_id(
        self, ids: Array, values: Array, out: Array, adds: bool = False, passed: int = 0
    ) -> None:
        """out[i] <- the sum, in a fixed order, of the values that `look_up` took from row i

        If it `adds`, the sums start from `out`.
        """

    @abstractmethod
    def recurrence(self, cells: Cells, lengths: Array, trains: bool) -> Recurrence:
        """Allocate a recurrent layer's passes. They read each row's steps from `lengths`."""

    @abstractmethod
    def clip(self, values: Array, limit: float) -> None:
        """values <- values * min(1, limit / |values|), for a vector"""

    @abstractmethod
    def update(
        self, plan: Plan, parameters: Array, gradient: Array, state: Array, step: Array
    ) -> None:
        """Apply the plan's rule to the flat buffers. The gradient may be overwritten."""

    @abstractmethod
    def all_finite(self, values: Array) -> bool:
        """Tell whether no value is NaN or infinite."""

    def queueing(self) -> AbstractContextManager[None]:
        """Let a device's calls follow each other without a wait for each."""
        return nullcontext()

    def copy_block(self, source: MemoryBlock, target: MemoryBlock) -> None:
        target.write()[:] = source.read()

    def take_steps(
        self, take: StepFunction, runner: Hashable, size: int, stretch: Stretch
    ) -> HostArray:
        """Hand `take` the stretch's bunches of `size` rows, some at a time. Return the losses.

        For the same runner and blocks `take` works on the same memory, so a backend may record its
        operations once and replay them.
        """
        side, losses = self.side, MemoryBlock(stretch.order.shape, self.dtype)
        order, steps = (MemoryBlock.of(each).read(side) for each in (stretch.order, stretch.steps))
        take(Bunches(order, steps, losses.write(side)))
        return np.asarray(losses.read())

    def aside(self) -> AbstractContextManager[None]:
        """A device may run the operations inside beside those that follow, until `rejoin`."""
        return nullcontext()

    def rejoin(self) -> None:  # noqa: B027 - a CPU sets nothing aside
        """Make what comes next wait for what was set aside."""

    def tied_softmax(self, shape: TiedOutput) -> TiedSoftmax:
        """Return the operations of a tied output. A device brings its own."""
        return TiedSoftmax(self, shape)

    def fused_epoch(self, plan: Plan) -> Runner | None:
        """Offer to run many steps in one call, or decline."""
        return None

    def fused_forward(self, net: Net, parameters: MemoryBlock) -> Predictor | None:
        """Offer a forward pass for the parameters as they are now, or decline."""
        return None

    def class_scoring(self) -> ClassScoring | None:
        """Offer to score a softmax's logits where they are, or leave that to the host."""
        return None
