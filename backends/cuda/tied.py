"""A tied output on a GPU: its softmax for the wrapper, and a whole step in kernels of our own.

That step is a chain of small products, each with its element-wise work folded in, and is replayed
as a graph. The drawing of words and the weights' gradients run beside the chain:

    look up -> dense ... -> logits -> delta -> d projection -> d dense ... -> sum by id -> update
    draw -------------------^           '----> d table --------> d W ... ------^
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..base import Backend
from ..formulas import ACTIVATION_NUMBERS
from ..memory import Array
from ..plan import Bunches, Examples, Plan, TiedOutput
from ..tied import Candidates, TiedLoss, TiedSoftmax
from .chain import ChainEpoch, Queue, chain_source
from .tiling import THREADS, WARPS, pieces

MOST_WORK = 1 << 29  # a forward pass's multiply-adds; beyond them, cuBLAS's larger tiles win
SHARED_BYTES = 64 << 10
SPAN, MOST_PARTS = 256, 64  # of the words, in the projection's gradient


class Tile(NamedTuple):
    """A block's part of a product, the depth that it fetches at once, and a thread's part."""

    rows: int
    columns: int
    depth: int
    own_rows: int
    own_columns: int

    def blocks(self, rows: int, columns: int) -> int:
        return pieces(rows, self.rows) * pieces(columns, self.columns)

    @property
    def shared_bytes(self) -> int:
        chunks = (self.rows + self.columns) * (self.depth + 4)
        return 4 * max(chunks, THREADS * self.own_rows * self.own_columns)


TILES = {
    "Dense": Tile(16, 32, 256, 4, 4),
    "Logit": Tile(64, 64, 64, 8, 4),
    "Word": Tile(32, 64, 128, 8, 4),
}


def tied_source() -> str:
    constants = []
    for name, tile in TILES.items():
        values = (f"k{key.title().replace('_', '')} = {n}" for key, n in tile._asdict().items())
        constants.append(f"struct {name}Tile {{ static constexpr int {', '.join(values)}; }};")
    return chain_source(constants, "cuda/tiles.cuh", "cuda/tied.cu")


def _pitch(matrix: Array) -> int:
    return int(matrix.strides[0]) // 4


class GpuSoftmax(TiedSoftmax):
    normalized_at_once = 1 << 24

    def __init__(self, backend: Backend, shape: TiedOutput, queue: Queue) -> None:
        super().__init__(backend, shape)
        self._launch: Callable[..., None] = queue.launch

    def _log_totals(self, values: Array, bias: Array, log_totals: Array, likeliest: Array) -> None:
        rows, words = values.shape
        self._launch("log_totals", rows, 4 * THREADS, values, words, bias, log_totals, likeliest)

    def draw(
        self, table: Array, bias: Array, targets: Array, bunch: Bunches, out: Candidates
    ) -> None:
        words = table, bias, table.shape[1], self.edges, len(self.edges) - 1
        step = targets, bunch.order, len(bunch.order), bunch.steps
        self._launch("draw_words", pieces(len(out.ids), WARPS), 0, *words, *step, *out[:4])

    def delta(
        self, values: Array, bias: Array, labels: Array, examples: Examples[Array], bunch: Bunches
    ) -> None:
        logits = values, _pitch(values), values.shape[1], bias
        rows = labels, examples.targets, examples.weights, bunch.order, bunch.losses
        self._launch("word_delta", len(values), 4 * THREADS, *logits, *rows)

    def spread(self, candidates: Candidates, table_gradient: Array, bias_gradient: Array) -> None:
        ids, rows, gradients = candidates.ids, candidates.rows, candidates[-2:]
        arguments = ids, *rows.shape, *gradients, table_gradient, bias_gradient
        self._launch("spread_words", pieces(rows.size, THREADS), 0, *arguments)


def _product(
    queue: Queue, kernel: str, tile: str, a: Array, b: Array, *rest: object, transpose: str = ""
) -> None:
    """Launch a kernel whose first arguments are tiles.cuh's Product."""
    rows, depth = a.shape[::-1] if "a" in transpose else a.shape
    columns = b.shape["b" not in transpose]
    product = a, b, _pitch(a), _pitch(b), rows, columns, depth
    blocks, shared_bytes = TILES[tile].blocks(rows, columns), TILES[tile].shared_bytes
    queue.launch(kernel, blocks, shared_bytes, *product, *rest)


class TiledLoss(TiedLoss):
    """The same loss with our own products. The table's gradient is set aside."""

    line_multiple = 32  # every row of logits starts a cache line

    def __init__(self, softmax: TiedSoftmax, rows: int, queue: Queue) -> None:
        super().__init__(softmax, rows)
        self._queue = queue
        parts = min(MOST_PARTS, pieces(softmax.shape.candidates(rows), SPAN))
        self._parts = softmax.buffer(parts, rows, softmax.shape.width)

    def _find_logits(self, h: Array, words: Candidates, logits: Array) -> None:
        arguments = h, words.rows, logits, _pitch(logits)
        _product(self._queue, "word_logits", "Logit", *arguments, transpose="b")

    def _find_word_gradients(self, h: Array, words: Candidates, delta: Array) -> None:
        _product(self._queue, "word_gradient", "Word", delta, h, *words[-2:], transpose="a")

    def _aside(self) -> AbstractContextManager[None]:
        return self._queue.aside()

    def _find_input_gradient(self, words: Candidates, delta: Array, dh: Array) -> None:
        tile, count = TILES["Word"], len(words.rows)
        span = SPAN * pieces(count, SPAN * MOST_PARTS)
        parts, tiles = pieces(count, span), tile.blocks(*dh.shape)
        product = delta, words.rows, _pitch(delta), _pitch(words.rows), *dh.shape, count
        launch = self._queue.launch
        launch(
            "projection_parts", parts * tiles, tile.shared_bytes, *product, self._parts, tiles, span
        )
        launch("add_parts", pieces(dh.size, THREADS), 0, self._parts, parts, dh.size, dh)


class TiedEpoch(ChainEpoch):
    library = "april_bp's kernels in a CUDA graph"

    def __init__(self, backend: Backend, plan: Plan, queue: Queue) -> None:
        stack, rows = plan.net.stack, plan.bunch_size
        assert stack is not None
        assert stack.tied is not None
        super().__init__(backend, plan, queue)
        self._stack = stack
        softmax = GpuSoftmax(backend, stack.tied, queue)
        self._loss = TiledLoss(softmax, rows, queue)
        self._ids = softmax.buffer(rows, stack.table.lookups)
        self._gradient = softmax.buffer(plan.net.parameter_count)
        # Each layer's inputs, and at the end the projection.
        self._values, self._slopes, self._deltas = (
            [softmax.buffer(rows, width) for width in stack.widths] for _ in range(3)
        )

    def _step(self, flat: Array, state: Array, examples: Examples[Array], bunch: Bunches) -> None:
        backend, queue, rows = self._backend, self._queue, len(bunch.order)
        (table, *weights), (*biases, word_bias) = self._split(flat)
        (d_table, *d_weights), (*d_biases, d_word_bias) = self._split(self._gradient)
        ids, rates = self._ids[:rows], (*self._plan.dropout, 0.0)
        x, slopes, deltas = (
            [buffer[:rows] for buffer in kind]
            for kind in (self._values, self._slopes, self._deltas)
        )
        gradients = d_table, d_word_bias
        with queue.aside():
            words = self._loss.choose((table, word_bias), gradients, examples.targets, bunch)
        backend.gather(examples.inputs, bunch.order, ids, 0.0, bunch.steps)
        backend.look_up(table, ids, x[0])
        for at, name in enumerate(self._stack.activations):
            units = biases[at], ACTIVATION_NUMBERS[name], float(rates[at]), at, bunch.steps
            arguments = x[at], weights[at], x[at + 1], slopes[at + 1], *units
            _product(queue, "dense_forward", "Dense", *arguments)
        queue.rejoin()
        self._loss.backward(x[-1], deltas[-1], words, gradients, examples, bunch)
        for at in reversed(range(len(weights))):
            with queue.aside():
                operands = x[at], deltas[at + 1], d_weights[at], d_biases[at]
                _product(queue, "weight_gradient", "Dense", *operands, transpose="a")
            operands = deltas[at + 1], weights[at], deltas[at], slopes[at] if at else None
            _product(queue, "input_gradient", "Dense", *operands, transpose="b")
        queue.rejoin()
        backend.sum_by_id(ids, deltas[0], d_table, adds=True)
        backend.update(self._plan, flat, self._gradient, state, bunch.steps)

    def _split(self, flat: Array) -> tuple[list[Array], list[Array]]:
        """Return the matrices of a flat buffer, and its biases."""
        widths, (_, words, width) = self._stack.widths, self._stack.table
        shapes = [(words, width), *pairwise(widths), *((n,) for n in (*widths[1:], words))]
        edges = pairwise(accumulate((int(np.prod(shape)) for shape in shapes), initial=0))
        views = [flat[a:b].reshape(shape) for (a, b), shape in zip(edges, shapes, strict=True)]
        return views[: len(widths)], views[len(widths) :]
