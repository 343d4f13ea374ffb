"""The `cupy` backend: the wrapper on cuBLAS and element-wise kernels, and the choice of ours."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from april_bp.core.errors import BackendError, TooLargeError

from ..base import ClassScoring, Options, Runner, StepFunction
from ..column_major import ColumnMajorProducts
from ..formulas import ACTIVATION_NUMBERS, LOSS_NUMBERS, RULE_NUMBERS
from ..memory import Array, HostArray, MemoryBlock
from ..plan import Bunches, Dropout, Examples, Net, Plan, Stretch, TiedOutput
from ..recurrence import Cells, Recurrence
from ..rows import Rows
from ..sharing import NETS_ON_A_GPU
from ..tied import TiedSoftmax
from . import cublas, tied
from .dense import DenseEpoch
from .dense_tiling import AMPERE, choose_tiling, dense_source
from .device import Gpu, check_gpus, pinned, take_gpu
from .planner import plan_layout
from .recurrent import Launcher, Program, make_scan
from .replay import Replay
from .resident import ResidentEpoch
from .scoring import ClassScores
from .sources import distortion_source
from .tiling import THREADS, pieces

MAX_BLOCKS = 4096  # kernels loop over what a grid of this many blocks does not cover
ROUNDED = ("tf32", "bf16")  # the precisions that let tensor cores round a product's factors
LISTED_LOOKUPS = 1024  # sum_by_id's kListed

logger = logging.getLogger("april_bp")


def _flat_grid(threads: int) -> tuple[int, int]:
    return min(pieces(threads, THREADS), MAX_BLOCKS), 1


def _matrix_grid(matrix: Array) -> tuple[int, int]:
    across = _flat_grid(matrix.shape[1])[0]
    return across, min(len(matrix), pieces(MAX_BLOCKS, across))


def _narrowed(arguments: tuple[object, ...]) -> tuple[object, ...]:
    """CuPy would pass a Python number as 64 bits."""
    narrow: dict[type, Any] = {int: np.int32, float: np.float32}
    return tuple(narrow[type(each)](each) if type(each) in narrow else each for each in arguments)


class CupyBackend(ColumnMajorProducts):
    name = "cupy"
    precisions: ClassVar[tuple[str, ...]] = ("float32", *ROUNDED)
    path = "graph"

    def __init__(self, net: Net, bunch_size: int, options: Options) -> None:
        super().__init__(net, bunch_size, options)
        self.side = self._gpu = take_gpu(options.device, options.wait_for_gpu)
        self._replay: Replay | None = None
        if options.precision == "bf16" and self._gpu.generation < AMPERE:
            raise BackendError(
                f"precision='bf16' needs a GPU of compute capability {AMPERE}.0 or more, which the "
                f"{self._gpu.name} lacks; use float32"
            )

    @classmethod
    def check_usable(cls) -> None:
        check_gpus()

    @property
    def library(self) -> str:
        cores = " with TF32" if self.options.precision in ROUNDED else ""
        return f"cuBLAS {cublas.version()}{cores} on {self._gpu.name}"

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._gpu.active():
            yield

    def queueing(self) -> AbstractContextManager[None]:
        return self.active()

    def aside(self) -> AbstractContextManager[None]:
        return self._gpu.lane.aside()

    def rejoin(self) -> None:
        self._gpu.lane.rejoin()

    def fused_epoch(self, plan: Plan) -> Runner | None:
        stack, limits, options = plan.net.stack, self._gpu.limits, self.options
        if stack is None:
            return None
        if stack.tied:
            is_small = plan.net.multiply_adds * plan.bunch_size <= tied.MOST_WORK
            fits = limits.shared_bytes >= tied.SHARED_BYTES
            queue = self._tied_queue(stack.tied)
            return tied.TiedEpoch(self, plan, queue) if is_small and fits else None
        nets = NETS_ON_A_GPU if options.shares_gpu else 1
        tiling, cycles = choose_tiling(plan, options.precision, limits, nets)
        # The resident kernel passes no numbers beside the table's rows.
        passes_numbers = 0 < stack.table.lookups * stack.table.width < stack.widths[0]
        if not passes_numbers and (layout := plan_layout(plan, limits, options.shares_gpu, cycles)):
            return ResidentEpoch(self._gpu, layout)
        if tiling is None:
            return None
        self._gpu.module(source := dense_source(plan, tiling, limits))  # before any step is begun
        try:
            return DenseEpoch(self, plan, Streams(self._gpu, source), tiling, limits)
        except TooLargeError as error:
            logger.warning("%s. Trying cuBLAS, which needs less but is slower.", error)
            return None

    def tied_softmax(self, shape: TiedOutput) -> TiedSoftmax:
        return tied.GpuSoftmax(self, shape, self._tied_queue(shape))

    def _tied_queue(self, shape: TiedOutput) -> "Streams":
        return Streams(self._gpu, tied.tied_source(tied.tiling_for(shape)))

    def copy_block(self, source: MemoryBlock, target: MemoryBlock) -> None:
        with self._gpu.active() as lane:
            lane.copy(source.read(self.side), target.write(self.side))

    def take_steps(
        self, take: StepFunction, runner: Hashable, size: int, stretch: Stretch
    ) -> HostArray:
        buffers = runner, stretch.parameters, stretch.state, stretch.examples
        if self._replay is None or not self._replay.serves(buffers, stretch):
            self._replay = Replay(self._gpu, buffers, size, stretch)
        return self._replay.run(take, stretch)

    def call_blas(self, routine: str, *arguments: bool | int | float | Array) -> None:
        self._gpu.lane.cublas.call(routine, arguments, tf32=self.options.precision in ROUNDED)

    def ger(self, x: Array, y: Array, out: Array) -> None:
        self.gemm(x[:, None], y[None, :], out)  # one kernel, where cuBLAS's ger needs zeros first

    def gather(
        self, inputs: Rows[Array], rows: Array, out: Array, noise: float, step: Array
    ) -> None:
        places = inputs.offsets, np.int64(inputs.stride), np.int64(inputs.run_stride), inputs.runs
        wanted = rows, out, float(noise), step, *out.shape
        self._launch("gather", _matrix_grid(out), inputs.base, *places, *wanted)

    def distort(
        self, warp: Array, inputs: Rows[Array], rows: Array, out: Array, step: Array
    ) -> None:
        kernel = self._gpu.kernel(distortion_source(), "distort")
        images = inputs.base, inputs.offsets, np.int64(inputs.stride)
        arguments = warp, *images, rows, out, step, np.int32(len(rows))
        kernel((pieces(32 * len(rows), THREADS),), (THREADS,), arguments)

    def activate(self, activation: str, values: Array, bias: Array) -> None:
        if activation == "softmax":
            self._launch("softmax_rows", _flat_grid(32 * len(values)), values, bias, *values.shape)
        else:
            self._activate_units(activation, values, bias, None, 0.0, 0, None)

    def activate_hidden(
        self, activation: str, values: Array, bias: Array, slopes: Array, dropout: Dropout
    ) -> None:
        self._activate_units(activation, values, bias, slopes, *vars(dropout).values())

    def _activate_units(self, activation: str, values: Array, *rest: Array | float | None) -> None:
        number = ACTIVATION_NUMBERS[activation]
        self._launch("activate_units", _matrix_grid(values), number, values, *rest, *values.shape)

    def output_delta(
        self, plan: Plan, values: Array, bias: Array, examples: Examples[Array], bunch: Bunches
    ) -> None:
        (_, targets, weights), (rows, _, losses) = examples, bunch
        formula = ACTIVATION_NUMBERS[plan.net.output_activation], LOSS_NUMBERS[plan.loss]
        labels_or_matrix = (targets, None) if targets.ndim == 1 else (None, targets)
        self._launch(
            "output_delta",
            _flat_grid(32 * len(values)),
            *(*formula, float(plan.loss_parameter), values, bias),
            *(*labels_or_matrix, weights, rows, losses, *values.shape),
        )

    def class_scoring(self) -> ClassScoring:
        return partial(ClassScores, self._gpu)

    def multiply(self, values: Array, factors: Array, out: Array) -> None:
        is_matrix = int(factors.ndim == 2)
        self._launch("multiply", _matrix_grid(out), values, factors, is_matrix, out, *out.shape)

    def look_up(self, table: Array, ids: Array, out: Array, passed: int = 0) -> None:
        sizes = np.int64(out.size), ids.shape[1] - passed, passed
        self._launch("look_up", _flat_grid(out.size), table, *table.shape, ids, out, *sizes)

    def sum_by_id(
        self, ids: Array, values: Array, out: Array, adds: bool = False, passed: int = 0
    ) -> None:
        if not adds:
            self._gpu.lane.clear(out)
        count = len(ids) * (each := ids.shape[1] - passed)
        for first in range(0, count, LISTED_LOOKUPS):
            arguments = ids, np.int64(first), values, out, *out.shape, each, passed
            self._launch("sum_by_id", (min(LISTED_LOOKUPS, count - first), 1), *arguments)

    def recurrence(self, cells: Cells, lengths: Array, trains: bool) -> Recurrence:
        return make_scan(self, cells, lengths, self._gpu.limits.shared_bytes, self._load)

    def _load(self, program: Program) -> Launcher:
        def launch(name: str, blocks: int, *arguments: object) -> None:
            kernel = self._gpu.kernel(program.source, name)
            size = program.shared_bytes
            kernel((blocks,), (program.threads,), _narrowed(arguments), shared_mem=size)

        return launch

    def clip(self, values: Array, limit: float) -> None:
        self.gemv(values[None], values, self._square)
        count = np.int64(values.size)
        self._launch("clip", _flat_grid(values.size), values, self._square, float(limit), count)

    @cached_property
    def _square(self) -> Array:
        return self._gpu.empty((1,), np.float32)

    def update(
        self, plan: Plan, parameters: Array, gradient: Array, state: Array, step: Array
    ) -> None:
        sizes = np.int64(plan.net.weight_count), np.int64(parameters.size)
        arrays = parameters, gradient, state, step
        self._launch(
            "update_all", _flat_grid(parameters.size), RULE_NUMBERS[plan.rule], *arrays, *sizes
        )

    def all_finite(self, values: Array) -> bool:
        with self._gpu.active() as lane:
            found = pinned(1, np.int32)
            found[0] = 0
            arguments = values, np.uint64(found.ctypes.data), np.int64(values.size)
            self._launch("find_nonfinite", _flat_grid(values.size), *arguments)
            lane.finish()
        return not found[0]

    def _launch(self, name: str, grid: tuple[int, int], *arguments: object) -> None:
        self._gpu.elementwise(name)(grid, (THREADS,), _narrowed(arguments))


class Streams:
    """The chain.Queue of a GPU, for the kernels of one source."""

    def __init__(self, gpu: Gpu, source: str) -> None:
        self._gpu, self._source = gpu, source

    def launch(self, name: str, blocks: int, shared_bytes: int, *arguments: object) -> None:
        kernel = self._gpu.kernel(self._source, name)
        kernel((blocks,), (THREADS,), _narrowed(arguments), shared_mem=shared_bytes)

    def aside(self) -> AbstractContextManager[None]:
        return self._gpu.lane.aside()

    def rejoin(self) -> None:
        self._gpu.lane.rejoin()
