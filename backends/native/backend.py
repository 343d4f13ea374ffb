"""The `native` backend: offers the C++ kernels, and is NumPy's when they are turned off."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np

from april_bp.core.errors import BackendError, TooLargeError
from april_bp.core.machine import usable_cores

from ..base import Options, Predictor, Runner
from ..formulas import ACTIVATION_NUMBERS, LOSS_NUMBERS, RULE_NUMBERS
from ..memory import Array, HostArray, MemoryBlock
from ..numpy_backend import NumpyBackend
from ..plan import DenseStack, EmbeddingTable, Net, Plan, Stretch, TiedOutput, step_work
from ..recurrence import GATES, Cells, Recurrence
from ..rows import Rows
from ..tied import TiedSoftmax
from .crowding import Crowding

try:
    from . import _kernels
except ImportError as error:
    raise BackendError(
        f"the native extension is not built ({error}); install a C++17 compiler, such as g++ "
        "or Apple's command line tools, and install april_bp again"
    ) from error

# Multiply-adds of a forward pass that pay for a thread: in a step, its barriers and the traffic
# between caches; in a prediction, starting it.
STEP_WORK_PER_THREAD = 400_000
FORWARD_WORK_PER_THREAD = 8_000_000
PIXEL_WORK = 200  # the multiply-adds that take as long as distorting a pixel
TABLE_PER_THREAD = 200_000  # values of an embedding, each of which a step moves
SCAN_WORK_PER_THREAD = 2_000_000  # as a recurrent layer's pass starts its threads anew
SEQUENCES_PER_THREAD = 4  # with fewer, a step's products wait for their weights


def instruction_sets() -> list[str]:
    """Return those that this processor can run, best first."""
    return _kernels.instruction_sets()


def instruction_set() -> str:
    """Return the best instruction set, or the one that APRIL_BP_SIMD names."""
    usable = instruction_sets()
    chosen = os.environ.get("APRIL_BP_SIMD") or usable[0]
    if chosen not in usable:
        raise BackendError(
            f"APRIL_BP_SIMD is {chosen!r}, but this processor has {', '.join(usable)}"
        )
    return chosen


def _step_threads(net: Net, stack: DenseStack, bunch_size: int) -> int:
    if max(stack.widths[1:]) <= 64 and bunch_size < 48 and stack.table.size < TABLE_PER_THREAD:
        return 1  # two would spend what they save on fetching each other's updates
    worthwhile = step_work(net, bunch_size) // STEP_WORK_PER_THREAD
    # A thread needs 64 neurons of the first layer, 16 rows, or a part of the table to itself.
    shares = max(stack.widths[1] // 64, bunch_size // 16, stack.table.size // TABLE_PER_THREAD)
    return max(1, min(worthwhile, shares))


def _described(stack: DenseStack, is_sparse: bool) -> tuple[object, ...]:
    if is_sparse:  # the first layer's weights become a table, and it keeps its bias
        inputs, *widths = stack.widths
        stack = replace(stack, widths=(0, *widths), table=EmbeddingTable(0, inputs, widths[0]))
    activations = [ACTIVATION_NUMBERS[name] for name in stack.activations]
    strata = stack.tied.strata if stack.tied else ()
    return stack.widths, activations, stack.table, bool(stack.tied), strata


class NativeBackend(NumpyBackend):
    name = "native"
    precisions: ClassVar[tuple[str, ...]] = ("float32",)

    def __init__(self, net: Net, bunch_size: int, options: Options) -> None:
        super().__init__(net, bunch_size, options)
        self._instruction_set = instruction_set()
        self._cores = min(usable_cores(), options.threads or options.most_threads)
        if options.fused and net.stack:
            usual = min(_step_threads(net, net.stack, bunch_size), self._cores)
            self.threads = options.threads or usual
        elif options.fused and net.is_recurrent:
            usual = min(max(1, bunch_size // SEQUENCES_PER_THREAD), self._cores)
            self.threads = options.threads or usual

    def fused_epoch(self, plan: Plan) -> Runner | None:
        if (stack := plan.net.stack) is None or (plan.access.is_sparse and plan.input_noise):
            return None
        return NativeEpoch(plan, stack, self._instruction_set, self.threads)

    def fused_forward(self, net: Net, parameters: MemoryBlock) -> Predictor | None:
        if (stack := net.stack) is None:
            return None

        @cache
        def kernel_for(is_sparse: bool) -> _kernels.Forward:
            described = _described(stack, is_sparse)
            return _kernels.Forward(self._instruction_set, described, parameters.read())

        def predict(inputs: Rows[HostArray]) -> HostArray:
            outputs = np.empty((inputs.length, stack.widths[-1]), np.float32)
            work = net.multiply_adds - inputs.is_sparse * stack.widths[0] * stack.widths[1]
            threads = self._forward_threads(inputs.length, work)
            kernel_for(inputs.is_sparse).run(inputs, outputs, threads)
            return outputs

        return predict

    def distort(
        self, warp: Array, inputs: Rows[Array], rows: Array, out: Array, step: Array
    ) -> None:
        if not self.options.fused or inputs.is_sparse:
            return super().distort(warp, inputs, rows, out, step)
        threads = self._forward_threads(len(rows), inputs.width * PIXEL_WORK)
        return _kernels.distort(self._instruction_set, warp, inputs, rows, out, step, threads)

    def recurrence(self, cells: Cells, lengths: Array, trains: bool) -> Recurrence:
        if not self.options.fused:
            return super().recurrence(cells, lengths, trains)
        # The order of a gradient's sum depends on the threads, so a run keeps to its own number.
        most = self.threads if trains else self.options.threads or self._cores
        rows, row_work = len(lengths), (cells.channels + cells.units) * cells.gates * cells.units
        worthwhile = rows * cells.steps * row_work // SCAN_WORK_PER_THREAD
        threads = max(1, min(most, worthwhile, rows // SEQUENCES_PER_THREAD))
        return NativeRecurrence(cells, lengths, trains, self._instruction_set, threads)

    def tied_softmax(self, shape: TiedOutput) -> TiedSoftmax:
        if not self.options.fused:
            return super().tied_softmax(shape)
        return NativeSoftmax(self, shape, self._forward_threads)

    def _forward_threads(self, rows: int, multiply_adds: int) -> int:
        threads = rows * multiply_adds // FORWARD_WORK_PER_THREAD
        if threads <= 1:
            return 1
        return min(threads, -(-rows // 64), self.options.threads or self._cores)


class NativeSoftmax(TiedSoftmax):
    def __init__(
        self, backend: NativeBackend, shape: TiedOutput, threads: Callable[[int, int], int]
    ) -> None:
        super().__init__(backend, shape)
        self._threads = threads

    def normalize(
        self, h: HostArray, table: HostArray, bias: HostArray
    ) -> tuple[HostArray, HostArray]:
        results = np.empty(len(h), np.float32), np.empty(len(h), np.int32)
        threads = self._threads(len(h), table.size)
        _kernels.normalize(instruction_set(), h, table, bias, *results, threads)
        return results


class NativeRecurrence:
    """The kernel keeps the weights and inputs of `forward` for the other two passes."""

    def __init__(
        self, cells: Cells, lengths: Array, trains: bool, instruction_set: str, threads: int
    ) -> None:
        self._lengths = lengths
        shape = list(GATES).index(cells.kind), *cells[1:], len(lengths)
        try:
            self._kernel = _kernels.Recurrence(instruction_set, *shape, trains, threads)
        except MemoryError:
            raise TooLargeError(
                f"there is not enough memory for {cells.units:,} {cells.kind} units over "
                f"{cells.steps:,} steps in bunches of {len(lengths):,}"
            ) from None

    def forward(self, weights: Sequence[Array], x: Array, y: Array) -> None:
        self._kernel.forward(weights, x, self._lengths, y)

    def backward(
        self, weights: Sequence[Array], x: Array, dy: Array, gradients: Sequence[Array]
    ) -> None:
        self._kernel.backward(dy, gradients)

    def input_gradient(self, weights: Sequence[Array], x: Array) -> None:
        self._kernel.input_gradient(x)


class NativeEpoch:
    """The kernel keeps its own copy of the parameters, and reloads it when others changed them."""

    path = "fused"

    def __init__(self, plan: Plan, stack: DenseStack, instruction_set: str, threads: int) -> None:
        self.library = f"april_bp {instruction_set}"
        self._loaded: object = None
        self._crowding = Crowding(min(threads, usable_cores()))
        try:
            self._kernel = _kernels.Epoch(
                instruction_set,
                _described(stack, plan.access.is_sparse),
                LOSS_NUMBERS[plan.loss],
                RULE_NUMBERS[plan.rule],
                plan.bunch_size,
                plan.dropout,
                plan.input_noise,
                plan.loss_parameter,
                threads,
            )
        except MemoryError:
            raise TooLargeError(
                f"there is not enough memory to train {plan.net.parameter_count:,} parameters "
                f"in bunches of {plan.bunch_size:,} on {threads} threads"
            ) from None

    def run(self, stretch: Stretch) -> HostArray:
        blocks = stretch.parameters, stretch.state
        changed = self._loaded != [(block, block.version) for block in blocks]
        losses = np.empty(len(stretch.order), np.float32)
        self._crowding.start()
        self._kernel.run(
            stretch.parameters.modify(),
            stretch.state.modify(),
            changed,
            *stretch.examples.read(),
            stretch.order,
            stretch.steps,
            losses,
            self._crowding.threads,
        )
        self._crowding.finish(len(losses))
        self._loaded = [(block, block.version) for block in blocks]
        return losses
