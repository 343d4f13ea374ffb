"""MLP: a net's shape and weights, and its forward pass."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from april_bp.backends import registry
from april_bp.backends.base import Backend, Options, Predictor
from april_bp.backends.memory import Array, HostArray, MemoryBlock, Side
from april_bp.backends.plan import Examples
from april_bp.backends.rows import matrix_rows
from april_bp.core import checks
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory
from april_bp.datasets.arrays import (
    as_numbers,
    check_ids,
    finite_array,
    finite_block,
    is_sparse,
    on_host,
)
from april_bp.datasets.dataset import Dataset
from april_bp.datasets.shards import inputs_for
from april_bp.datasets.source import FLOAT32, Source
from april_bp.nn.backprop import make_predictor
from april_bp.nn.objective import Objective
from april_bp.nn.parameters import Parameters
from april_bp.nn.pieces import Pieces
from april_bp.nn.topology import parse_topology
from april_bp.nn.word_scores import WordScorer

TYPICAL_FORWARD_ROWS = 256  # what a BLAS's thread count is chosen for


class MLP:
    """A multilayer perceptron, such as `MLP("784 inputs 256 tanh 10 softmax", seed=0)`.

    A dense layer is `a = f(x @ W + b)`, with `W` shaped (inputs, outputs). The first layer may be
    an embedding, as in "4 inputs 5000x64 embedding 10 softmax"; the inputs are then ids. Or the
    first layers are recurrent, as in "16 inputs 64 gru 2 softmax", and a row is (steps, 16). A net
    belongs to no backend: its weights follow whichever one uses them.
    """

    def __init__(self, topology: str, seed: int = 0) -> None:
        self._topology = parse_topology(topology)
        count = self._topology.parameter_count
        require_memory(4 * count, f"the net {self.topology!r}, with {count:,} parameters,")
        values = self._topology.initial_parameters(checks.seed_number(seed))
        self._parameters = Parameters(MemoryBlock.of(values))

    @property
    def topology(self) -> str:
        return str(self._topology)

    def __repr__(self) -> str:
        return f"MLP({self.topology!r})"

    def forward(self, x: Any, backend: str = "auto", *, lengths: Any = None) -> HostArray:
        """Map (rows, inputs), or a data set's rows, to the (rows, outputs) of the output layer.

        A recurrent net takes (rows, steps, inputs), and perhaps the `lengths` of the rows.
        It releases the GIL and is safe from several threads at once. While another thread trains
        the net, it sees the weights as they were between two updates. "auto" runs where `x` is.
        """
        if self._topology.is_recurrent and not isinstance(x, Source):
            x = as_numbers(x, "x")
            if x.ndim != 3:
                shape = f"(rows, steps, {self._topology.inputs})"
                raise DataError(f"the net is recurrent, so x must be shaped {shape}, not {x.shape}")
            if not len(x):
                return np.empty((0, self._topology.outputs), self._parameters.block.dtype)
            x = Dataset(x, np.zeros(len(x)), lengths=lengths)
        elif lengths is not None:
            raise DataError("lengths go with a recurrent net and an array; a data set has its own")
        elif is_sparse(x):
            x = Dataset(x, np.zeros(x.shape[0])) if x.shape[0] else x.toarray()
        if isinstance(x, Source):
            self._check_source(x)
            inputs = x._x
        else:
            inputs, width = as_numbers(x, "x"), self._topology.inputs
            if inputs.ndim != 2 or inputs.shape[1] != width:
                raise DataError(
                    f"the net has {width} inputs, so x must be shaped (rows, {width}), "
                    f"not {inputs.shape}"
                )
            if self._topology.id_count:
                check_ids(inputs[:, : self._topology.leading_ids], self._topology.id_count, "x")
        predict, side, dtype = self._predictor(inputs, backend, up_to_logits=False)
        if isinstance(x, Source):
            return inputs_for(x, side)._map_shards(lambda rows: predict(rows.read(side)), dtype)
        if isinstance(inputs, np.ndarray) and side is None:
            return predict(matrix_rows(finite_array(inputs, dtype, "x")))
        if not (block := finite_block(inputs, dtype, "x")).fits(side):
            return self.forward(Dataset(inputs, np.zeros(len(inputs))), backend)
        return predict(matrix_rows(block.read(side)))

    @property
    def _objective(self) -> Objective:
        return Objective.of(self._topology.output_activation)

    def _logits(self, data: Source, backend: str) -> Pieces:
        self._check_source(data)
        predictor = self._predictor(data._x, backend, up_to_logits=True)
        return Pieces.predicted(data, self._topology.outputs, *predictor)

    def _predictor(
        self, inputs: Array, backend: str, up_to_logits: bool
    ) -> tuple[Predictor, Side, np.dtype[Any]]:
        """Return the forward pass for such inputs, and the side and type on which it takes them."""
        backend = checks.choice("backend", backend, registry.NAMES)
        snapshot = self._parameters.snapshot()
        if backend == "auto" and not isinstance(inputs, np.ndarray):
            backend = "cupy"
        if (key := (backend, up_to_logits)) not in snapshot.predictors:
            snapshot.predictors[key] = self._prepare(snapshot.block, *key)
        dtype = snapshot.block.dtype if backend in ("auto", "numpy") else FLOAT32
        return *snapshot.predictors[key], dtype

    def _check_source(self, data: Source) -> None:
        if not isinstance(data, Source):
            raise DataError(f"expected a Dataset(x, y) or Windows, not a {type(data).__name__}")
        topology = self._topology
        data._check_suits(topology.inputs, topology.is_recurrent)
        if topology.id_count:
            data._check_ids(topology.id_count, topology.leading_ids)

    def _examples(self, data: Source, dtype: np.dtype[Any]) -> Examples[MemoryBlock]:
        """Return the data's blocks, or say why it does not fit the net."""
        self._check_source(data)
        if self._topology.output_activation == "exp" and data.y.min() < 0:
            row = np.nonzero(data.y < 0)[0][0]  # its value may be a scaled one
            raise DataError(f"the poisson loss needs targets of 0 or more; y[{row}] is negative")
        if self._topology.tied and data.y.ndim != 1:
            raise DataError("a tied output takes each row's word as a label, so y must be 1-D")
        return data._examples(self._topology.outputs, dtype)

    def get_weights(self) -> list[tuple[HostArray, HostArray]]:
        """Return a copy of each (W, b). An embedding's is its table, and an empty array.

        A recurrent layer has two: that of its inputs, and that of its state.
        """
        with self._parameters.held() as block:
            arrays = list(chain(*self._topology.split(block.read().copy())))
        return list(zip(arrays[::2], arrays[1::2], strict=True))

    def set_weights(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Copy in each layer's (W, b). If any of them is refused, nothing changes."""
        try:
            given = [(weights, bias) for weights, bias in pairs]
        except (TypeError, ValueError) as error:
            raise DataError(f"weights must be a list of (W, b) pairs: {error}") from error
        if len(given) != (count := len(self._topology.shapes) // 2):
            what = "pairs, two for a recurrent layer" if self._topology.is_recurrent else "layers"
            raise DataError(f"the net has {count} {what}, but {len(given)} (W, b) pairs were given")
        arrays = {
            f"{letter}{layer}": on_host(as_numbers(values, f"{letter}{layer}"))
            for layer, pair in enumerate(given, start=1)
            for letter, values in zip("Wb", pair, strict=True)
        }
        dtype = np.result_type(np.float32, *{array.dtype for array in arrays.values()})
        flat = np.empty(self._topology.parameter_count, dtype)
        places = chain(*self._topology.split(flat))
        for (name, values), place in zip(arrays.items(), places, strict=True):
            if values.shape != place.shape:
                raise DataError(f"{name} must be shaped {place.shape}, not {values.shape}")
            finite_array(values, self._parameters.block.dtype, name)
            place[...] = values
        self._parameters.assign(flat)

    def _word_scorer(self, backend: str) -> WordScorer:
        name = checks.choice("backend", backend, registry.NAMES)
        opened, block = self._open(self._parameters.snapshot().block, name)
        return WordScorer(opened, self._topology, block)

    def _prepare(self, block: MemoryBlock, name: str, up_to_logits: bool) -> tuple[Predictor, Side]:
        backend, block = self._open(block, name)
        topology = self._topology.up_to_logits() if up_to_logits else self._topology
        return make_predictor(backend, topology, block), backend.side

    def _open(self, block: MemoryBlock, name: str) -> tuple[Backend, MemoryBlock]:
        """Return a backend to predict on, and the parameters in its precision."""
        chosen = name
        if name == "auto":
            chosen = "numpy" if block.dtype == np.float64 else registry.fastest_cpu_backend()
        if chosen != "numpy" and block.dtype != np.float32:
            block = MemoryBlock.of(block.read().astype(np.float32))
        options = Options(precision=block.dtype.name)
        return registry.open_backend(chosen, self._topology, TYPICAL_FORWARD_ROWS, options), block
