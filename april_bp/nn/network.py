"""MLP: a net's shape and weights, and its forward pass."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from april_bp.backends import registry
from april_bp.backends.base import Options, Predictor
from april_bp.backends.formulas import ACTIVATIONS
from april_bp.backends.memory import HostArray, MemoryBlock, Side
from april_bp.backends.plan import Layers
from april_bp.core import checks, randomness
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory
from april_bp.datasets.arrays import as_numbers, finite_array, finite_block, on_host
from april_bp.nn.backprop import make_predictor
from april_bp.nn.objective import Objective
from april_bp.nn.parameters import Parameters
from april_bp.nn.topology import format_topology, parse_topology

TYPICAL_FORWARD_ROWS = 256  # what a BLAS's thread count is chosen for


class MLP:
    """A multilayer perceptron, such as `MLP("784 inputs 256 tanh 10 softmax", seed=0)`.

    Each layer is `a = f(x @ W + b)`, with `W` shaped (inputs, outputs). A net belongs to no
    backend: its weights follow whichever one uses them.
    """

    def __init__(self, topology: str, seed: int = 0) -> None:
        self._layers = parse_topology(topology)
        count = self._layers.parameter_count
        require_memory(4 * count, f"the net {self.topology!r}, with {count:,} parameters,")
        values = initial_parameters(self._layers, checks.seed_number(seed))
        self._parameters = Parameters(MemoryBlock.of(values))

    @property
    def topology(self) -> str:
        return format_topology(self._layers)

    def __repr__(self) -> str:
        return f"MLP({self.topology!r})"

    def forward(self, x: Any, backend: str = "auto") -> HostArray:
        """Map (rows, inputs) to the (rows, outputs) of the output layer, as a NumPy array.

        It releases the GIL and is safe from several threads at once. While another thread trains
        the net, it sees the weights as they were between two updates. "auto" runs where `x` is.
        """
        return self._run(x, backend, up_to_logits=False)

    @property
    def _objective(self) -> Objective:
        return Objective.of(self._layers.activations[-1])

    def _run(self, x: Any, backend: str, up_to_logits: bool) -> HostArray:
        inputs = as_numbers(x, "x")
        if inputs.ndim != 2 or inputs.shape[1] != self._layers.widths[0]:
            raise DataError(
                f"the net has {self._layers.widths[0]} inputs, so x must be shaped "
                f"(rows, {self._layers.widths[0]}), not {inputs.shape}"
            )
        backend = checks.choice("backend", backend, registry.NAMES)
        snapshot = self._parameters.snapshot()
        is_on_host = isinstance(inputs, np.ndarray)
        if backend == "auto" and not is_on_host:
            backend = "cupy"
        if (key := (backend, up_to_logits)) not in snapshot.predictors:
            snapshot.predictors[key] = self._prepare(snapshot.block, *key)
        predict, side = snapshot.predictors[key]
        dtype = snapshot.block.dtype if backend in ("auto", "numpy") else np.float32
        if is_on_host and side is None:
            return predict(finite_array(inputs, dtype, "x"))
        return predict(finite_block(inputs, dtype, "x").read(side))

    def get_weights(self) -> list[tuple[HostArray, HostArray]]:
        """Return a copy of each layer's (W, b)."""
        with self._parameters.held() as block:
            return self._layers.split(block.read().copy())

    def set_weights(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Copy in each layer's (W, b). If any of them is refused, nothing changes."""
        try:
            given = [(weights, bias) for weights, bias in pairs]
        except (TypeError, ValueError) as error:
            raise DataError(f"weights must be a list of (W, b) pairs: {error}") from error
        if len(given) != len(self._layers.shapes):
            raise DataError(
                f"the net has {len(self._layers.shapes)} layers, "
                f"but {len(given)} (W, b) pairs were given"
            )
        arrays = {
            f"{letter}{layer}": on_host(as_numbers(values, f"{letter}{layer}"))
            for layer, pair in enumerate(given, start=1)
            for letter, values in zip("Wb", pair, strict=True)
        }
        dtype = np.result_type(np.float32, *{array.dtype for array in arrays.values()})
        flat = np.empty(self._layers.parameter_count, dtype)
        places = [place for pair in self._layers.split(flat) for place in pair]
        for (name, values), place in zip(arrays.items(), places, strict=True):
            if values.shape != place.shape:
                raise DataError(f"{name} must be shaped {place.shape}, not {values.shape}")
            finite_array(values, self._parameters.block.dtype, name)
            place[...] = values
        self._parameters.assign(flat)

    def _prepare(self, block: MemoryBlock, name: str, up_to_logits: bool) -> tuple[Predictor, Side]:
        chosen = name
        if name == "auto":
            chosen = "numpy" if block.dtype == np.float64 else registry.fastest_cpu_backend()
        if chosen != "numpy" and block.dtype != np.float32:
            block = MemoryBlock.of(block.read().astype(np.float32))
        options = Options(precision=block.dtype.name)
        backend = registry.open_backend(chosen, self._layers, TYPICAL_FORWARD_ROWS, options)
        layers = self._layers.up_to_logits() if up_to_logits else self._layers
        return make_predictor(backend, layers, block), backend.side


def initial_parameters(layers: Layers, seed: int) -> HostArray:
    """Draw Glorot-uniform weights, or He-uniform ones before the ReLU family. Biases are zero."""
    flat = np.zeros(layers.parameter_count, np.float32)
    for layer, (weights, _) in enumerate(layers.split(flat)):
        inputs, outputs = weights.shape
        activation = ACTIVATIONS.get(layers.activations[layer])
        fan = inputs if activation and activation.is_rectifier else inputs + outputs
        stream = randomness.weight_stream(seed, layer)
        randomness.fill_uniform(weights, math.sqrt(6 / fan), stream)
    return flat
