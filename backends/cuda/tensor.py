"""A dense stack's step on tensor cores, in bf16 or TF32: cuBLAS's products, and tensor.cu between.

Products read *factors*: copies of the weights, inputs, activations and deltas in the narrow type,
with every width padded by zeros to whole octets, as tensor cores need. Weights, their gradients,
the optimizer's state and the logits stay float32, as sums do. The update writes the weights' copy.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..base import Backend
from ..formulas import ACTIVATION_NUMBERS, LOSS_NUMBERS, RULE_NUMBERS
from ..memory import Array, MemoryBlock
from ..plan import Bunches, Examples, Plan
from .chain import ChainEpoch, Queue, chain_source
from .cublas import BF16
from .tiling import THREADS, WARPS, pieces

OCTET = 8
BAND = 32  # rows, whose deltas one block adds up for the biases
UPDATED = 4  # weights, by one thread
FACTOR_TYPES: dict[str, DTypeLike] = {"bf16": BF16, "tf32": np.float32}


def tensor_source(precision: str) -> str:
    constants = f"constexpr int kBand = {BAND}, kUpdated = {UPDATED};"
    return chain_source([constants, f"#define BF16 {int(precision == 'bf16')}"], "cuda/tensor.cu")


class Dense(NamedTuple):
    """A layer's places in the flat buffer, and its padded matrices."""

    shape: tuple[int, int]
    weights_at: int
    bias_at: int
    weights: Array  # (inputs, units) factors
    gradient: Array  # (inputs, units) float32
    x: Array  # (rows, inputs) factors
    sums: Array  # (rows, units): x @ W. The logits are float32, and become their deltas
    deltas: Array  # (rows, units) factors
    bands: Array  # (bands, units) float32: the sums of a hidden layer's deltas


class TensorEpoch(ChainEpoch):
    def __init__(self, backend: Backend, plan: Plan, queue: Queue, precision: str) -> None:
        super().__init__(backend, plan, queue)
        stack, rows, factor = plan.net.stack, plan.bunch_size, FACTOR_TYPES[precision]
        assert stack is not None
        self._name = "bf16" if factor == BF16 else "TF32"
        self._activations = [ACTIVATION_NUMBERS[name] for name in stack.activations]
        shapes = list(pairwise(stack.widths))
        weights_at = accumulate((inputs * units for inputs, units in shapes), initial=0)
        biases_at = accumulate(stack.widths[1:], initial=plan.net.weight_count)
        self._layers: list[Dense] = []
        for shape, *places in zip(shapes, weights_at, biases_at, strict=False):
            inputs, units = (OCTET * pieces(width, OCTET) for width in shape)
            is_output = len(self._layers) == len(shapes) - 1
            matrices = (
                self._zeros(inputs, units, factor),
                self._zeros(inputs, units, np.float32),
                self._zeros(rows, inputs, factor),
                self._zeros(rows, units, np.float32 if is_output else factor),
                self._zeros(rows, units, factor),
                self._zeros(pieces(rows, BAND), units, np.float32),
            )
            self._layers.append(Dense(shape, places[0], places[1], *matrices))

    @property
    def library(self) -> str:
        return self._backend.library.replace("TF32", self._name)

    def _zeros(self, rows: int, columns: int, dtype: DTypeLike) -> Array:
        return MemoryBlock.of(np.zeros((rows, columns), dtype)).modify(self._backend.side)

    def _over_octets(self, name: str, out: Array, *arguments: object) -> None:
        self._queue.launch(name, pieces(out.size // OCTET, THREADS), 0, out, len(out), *arguments)

    def _begin(self, flat: Array) -> None:
        for layer in self._layers:
            inputs, units = layer.shape
            matrix = flat[layer.weights_at :], None, np.int64(units), np.int64(0), 1
            self._over_octets("gather", layer.weights[:inputs], units, *matrix, None, 0.0, None)

    def _step(self, flat: Array, state: Array, examples: Examples[Array], bunch: Bunches) -> None:
        gemm, queue, rows = self._backend.gemm, self._queue, len(bunch.order)
        layers = [
            each._replace(x=each.x[:rows], sums=each.sums[:rows], deltas=each.deltas[:rows])
            for each in self._layers
        ]

        def units(at: int) -> tuple[object, ...]:
            """What tensor.cu needs to work out a hidden layer's activations or slopes."""
            layer, rate = layers[at], float(self._plan.dropout[at])
            own = layer.shape[1], layer.sums, flat[layer.bias_at :]
            return *own, self._activations[at], rate, at, bunch.steps

        inputs = examples.inputs
        source = inputs.base, inputs.offsets, np.int64(inputs.stride), np.int64(inputs.run_stride)
        wanted = inputs.runs, bunch.order, float(self._plan.input_noise), bunch.steps
        self._over_octets("gather", layers[0].x, inputs.width, *source, *wanted)
        for at, layer in enumerate(layers):
            gemm(layer.x, layer.weights, layer.sums)
            if at + 1 < len(layers):
                self._over_octets("activations", layers[at + 1].x, *units(at))
        self._output_deltas(layers[-1], flat, examples, bunch)
        for at, layer in reversed(list(enumerate(layers))):
            if at + 1 < len(layers):
                parts = layer.bands[: pieces(rows, BAND)]
                blocks = len(parts) * pieces(parts.shape[1], 32 * OCTET)
                arguments = layer.deltas, rows, *units(at), parts
                queue.launch("hidden_deltas", blocks, 4 * THREADS * OCTET, *arguments)
            else:
                parts = layer.sums
            gemm(layer.x, layer.deltas, layer.gradient, transpose="a")
            if at:
                gemm(layer.deltas, layer.weights, layers[at - 1].deltas, transpose="b")
            with queue.aside():
                self._update(layer, parts, flat, state, bunch)
        queue.rejoin()

    def _output_deltas(
        self, layer: Dense, flat: Array, examples: Examples[Array], bunch: Bunches
    ) -> None:
        plan, targets, rows = self._plan, examples.targets, len(layer.sums)
        self._queue.launch(
            "output_deltas",
            pieces(rows, WARPS),
            0,
            *(layer.deltas, rows, layer.shape[1], layer.sums, flat[layer.bias_at :]),
            *(self._activations[-1], LOSS_NUMBERS[plan.loss], float(plan.loss_parameter)),
            *((targets, None) if targets.ndim == 1 else (None, targets)),
            *(examples.weights, bunch.order, bunch.losses),
        )

    def _update(
        self, layer: Dense, parts: Array, flat: Array, state: Array, bunch: Bunches
    ) -> None:
        inputs, units = layer.shape
        self._queue.launch(
            "update_layer",
            pieces(units, WARPS) + pieces(inputs * units, THREADS * UPDATED),
            0,
            *(RULE_NUMBERS[self._plan.rule], bunch.steps, flat, state, np.int64(flat.size)),
            *(np.int64(layer.weights_at), np.int64(layer.bias_at), inputs, units),
            *(layer.gradient, layer.weights, parts, len(parts)),
        )
