"""A dense stack's step as a short chain of kernels, for bunches of many rows and for wide nets.

    gather -> forward ... -> head -> input gradient ... -> learn

Each product does its element-wise work itself. `head` is a narrow output layer with its loss and
the way back through it. `learn` finds the gradients of all layers and updates them in one launch.
The chains of nets in several threads run side by side, and their tiles fill the GPU together. No
net waits for another, so they may differ in shape, bunch size, rows and length.

Products read *factors*: inputs, activations and deltas, in float32 or bf16. For TF32 and bf16 the
weights have such a copy too, which the update writes. Where cuBLAS does the products, it is called
before each kernel, which then has only the element-wise work left.
"""

from contextlib import nullcontext
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base import Backend
from ..formulas import ACTIVATION_NUMBERS
from ..memory import Array, MemoryBlock
from ..plan import Bunches, Examples, Plan
from ..rows import Rows, matrix_rows
from .chain import OCTET, ChainEpoch, Queue
from .dense_matrices import Layer, Matrices, Matrix, Turn
from .dense_tiling import SPAN, Tiling, head_bytes
from .planner import Limits
from .tiling import THREADS, WARPS, pieces, round_up

BIAS_BYTES = 36 * THREADS  # the shared memory of learn_biases


class Gathering(NamedTuple):
    blocks: int
    arguments: tuple[object, ...]  # the ROWS of ends.cuh


class DenseEpoch(ChainEpoch):
    def __init__(
        self, backend: Backend, plan: Plan, queue: Queue, tiling: Tiling, limits: Limits
    ) -> None:
        super().__init__(backend, plan, queue)
        stack, rows = plan.net.stack, plan.bunch_size
        assert stack is not None
        self._stack, self._tiling, self._launch = stack, tiling, queue.launch
        self._head_bytes, self._gpu_name = head_bytes(stack, tiling, limits), limits.name
        self._matrices = Matrices(plan, tiling, backend.side, limits)

        def floats(*shape: int) -> Array:
            return MemoryBlock(shape, np.float32).modify(backend.side)

        self._logits = floats(rows, self._pitch(stack.widths[-1]) * (not self._head_bytes))
        widest = max(stack.widths[not stack.table.size :])  # of the products
        self._sums = floats(rows * self._pitch(widest) * tiling.by_cublas)
        if (table := stack.table).size:
            self._passed = stack.widths[0] - table.lookups * table.width
            self._ids = floats(rows, table.lookups + self._passed)
            self._looked_up = floats(rows, stack.widths[0])  # and then its gradient
            self._table_gradient = floats(table.ids, table.width)

    @property
    def library(self) -> str:
        precision = self._tiling.precision.replace("tf", "TF")
        if self._tiling.by_cublas:
            return self._backend.library.replace("TF32", precision)
        return f"april_bp's {precision} kernels on {self._gpu_name}"

    def _pitch(self, width: int) -> int:
        return round_up(width, self._tiling.padding)

    def _begin(self, flat: Array) -> None:
        if self._stack.table.size:
            self._table_gradient.fill(0)  # which a step that failed has not done
        for layer in self._matrices.turns[0].layers if self._tiling.copies_weights else ():
            self._gather(self._gathering(matrix_rows(layer.weights(flat)), layer.copy))

    def _take(self, flat: Array, state: Array, examples: Examples[Array], bunches: Bunches) -> None:
        each, turns = list(bunches.each(self._plan.bunch_size)), self._matrices.turns
        ahead = None
        for at, bunch in enumerate(each):
            turn, rows = turns[at % len(turns)], len(bunch.order)
            if not ahead:
                self._find_inputs(flat, turn.layers[0].x, examples, bunch)
            ahead = None
            has_next = at + 1 < len(each) and len(each[at + 1].order) == rows
            if has_next and self._matrices.gathers_ahead:
                ahead = self._gathering(
                    examples.inputs, turns[1 - at % 2].layers[0].x, each[at + 1]
                )
            self._go_forward(flat, turn.layers, bunch)
            self._find_output_deltas(flat, turn.layers, examples, bunch, ahead)
            self._go_back(flat, turn.layers, rows)
            self._learn(flat, state, turn, bunch)

    def _find_inputs(
        self, flat: Array, x: Matrix, examples: Examples[Array], bunch: Bunches
    ) -> None:
        rows, table, backend = len(bunch.order), self._stack.table, self._backend
        if self._tiling.by_warpgroups and rows < self._plan.bunch_size:  # they add whole squares
            octets = self._matrices.of_rows.size // OCTET
            self._launch(
                "clear", pieces(octets, THREADS), 0, self._matrices.of_rows, np.int64(octets)
            )
        if table.size:
            ids, looked_up = self._ids[:rows], self._looked_up[:rows]
            backend.gather(examples.inputs, bunch.order, ids, 0.0, bunch.steps)
            backend.look_up(flat[: table.size].reshape(table[1:]), ids, looked_up, self._passed)
            self._gather(self._gathering(matrix_rows(looked_up), x))
        else:
            self._gather(self._gathering(examples.inputs, x, bunch))

    def _gathering(
        self, inputs: Rows[Array], out: Matrix, bunch: Bunches | None = None
    ) -> Gathering:
        """Describe how a bunch's rows, with their noise, or else all rows become factors."""
        rows, noise = len(bunch.order) if bunch else inputs.length, float(self._plan.input_noise)
        source = inputs.base, inputs.offsets, np.int64(inputs.stride), np.int64(inputs.run_stride)
        wanted = (bunch.order, noise, bunch.steps) if bunch else (None, 0.0, None)
        arguments = out.values, rows, inputs.width, *source, inputs.runs, *wanted
        return Gathering(pieces(rows * pieces(inputs.width, SPAN), WARPS), arguments)

    def _gather(self, gathering: Gathering) -> None:
        self._launch("gather", gathering.blocks, 0, *gathering.arguments)

    def _go_forward(self, flat: Array, layers: list[Layer], bunch: Bunches) -> None:
        for at, (layer, following) in enumerate(pairwise(layers)):
            outputs = following.x.values, layer.slopes.values, self._pitch(layer.units)
            activation, rate = (
                ACTIVATION_NUMBERS[self._stack.activations[at]],
                self._plan.dropout[at],
            )
            units = flat[layer.bias_at :], activation, float(rate), at, bunch.steps
            role = "forward" if at else "first"
            self._multiply("dense_forward", role, flat, layer, len(bunch.order), *outputs, *units)

    def _find_output_deltas(
        self,
        flat: Array,
        layers: list[Layer],
        examples: Examples[Array],
        bunch: Bunches,
        ahead: Gathering | None,
    ) -> None:
        (_, targets, weights), layer, rows = examples, layers[-1], len(bunch.order)
        objective = (
            *(flat[layer.bias_at :], float(self._plan.loss_parameter)),
            *((targets, None) if targets.ndim == 1 else (None, targets)),
            *(weights, bunch.order, bunch.losses),
        )
        blocks, deltas = pieces(rows, WARPS), layer.deltas.values
        if not self._head_bytes:
            self._multiply("output_logits", "forward", flat, layer, rows, self._logits)
            self._launch("output_deltas", blocks, 0, deltas, rows, self._logits, *objective)
            return
        ahead = ahead or self._gathering(examples.inputs, layer.x, bunch)._replace(blocks=0)
        matrices = (each.values for each in (layer.x, layers[-2].slopes, layers[-2].deltas))
        own = deltas, rows, layer.inputs, *matrices, layer.weights(flat), *objective
        self._launch("head", blocks + ahead.blocks, self._head_bytes, *own, *ahead.arguments)

    def _go_back(self, flat: Array, layers: list[Layer], rows: int) -> None:
        for at, layer in reversed(list(enumerate(layers))):
            if self._tiling.by_cublas:  # nothing needs this gradient before `learn`
                x, deltas = layer.x.values[:rows], layer.deltas.values[:rows]
                gradient = layer.gradient.values.view(np.float32)
                with self._queue.aside() if at else nullcontext():
                    self._backend.gemm(x, deltas, gradient, transpose="a")
            if at and not (self._head_bytes and layer is layers[-1]):
                before = layers[at - 1]
                outputs = before.deltas.values, before.slopes.values, self._pitch(layer.inputs)
                self._multiply("input_gradient", "backward", flat, layer, rows, *outputs)
        if self._tiling.by_cublas and len(layers) > 1:
            self._queue.rejoin()

    def _learn(self, flat: Array, state: Array, turn: Turn, bunch: Bunches) -> None:
        backend, (layers, tasks), rows = self._backend, turn, len(bunch.order)
        updated = flat, state, np.int64(flat.size), bunch.steps
        if size := self._stack.table.size:
            gradient, of_lookups = self._table_gradient, self._looked_up[:rows]
            self._multiply("lookup_gradient", "backward", flat, layers[0], rows, of_lookups)
            backend.sum_by_id(
                self._ids[:rows], of_lookups, gradient, adds=True, passed=self._passed
            )
            self._launch(
                "update_table", pieces(size, THREADS), 0, *updated, gradient, np.int64(size)
            )
        shared_bytes = max(self._tiling.gradient.shared_bytes, BIAS_BYTES)
        self._launch(
            "learn", len(tasks), shared_bytes, *updated, tasks, self._matrices.factors, rows
        )

    def _multiply(
        self, kernel: str, role: str, flat: Array, layer: Layer, rows: int, *rest: object
    ) -> None:
        """Launch a kernel whose first arguments are the Product x @ W, or backward deltas @ W'."""
        tile, is_backward = getattr(self._tiling, role), role == "backward"
        a = (layer.deltas if is_backward else layer.x).values[:rows]
        b = layer.copy.values if self._tiling.copies_weights else layer.weights(flat)
        columns, depth = (layer.inputs, layer.units) if is_backward else (layer.units, layer.inputs)
        if self._tiling.by_cublas:
            sums = self._sums[: rows * self._pitch(columns)].reshape(rows, -1)
            self._backend.gemm(a, b, sums, transpose="b" * is_backward)
            a = sums
        product = a, b, a.shape[1], b.shape[1], rows, columns, depth
        self._launch(kernel, tile.blocks(rows, columns), tile.shared_bytes, *product, *rest)
