"""The passes through any net's layers, on any backend, with a call for each operation."""

from collections.abc import Sequence
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from april_bp.backends.base import Backend, Predictor
from april_bp.backends.memory import Array, HostArray, MemoryBlock
from april_bp.backends.plan import Bunches, Dropout, Examples, Plan, Stretch, step_dtype
from april_bp.backends.rows import Rows, matrix_rows
from april_bp.backends.tied import TiedLoss
from april_bp.nn.layers.base import Layer, Tape
from april_bp.nn.layers.dense import Dense
from april_bp.nn.topology import Topology

Pass: TypeAlias = tuple[Layer, Sequence[Array], Array, Array, Tape]  # with weights, x and y

FORWARD_VALUES = 1 << 21  # a forward pass takes as many rows at a time as have this many units
SCRATCH_PER_UNIT = 16  # values that count as one there, since a GPU needs many sequences at once
GPU_FACTOR = 4  # a GPU takes more rows, as it has no cache to suit and waits for each call


def _buffer(backend: Backend, *shape: int) -> Array:
    return MemoryBlock(shape, backend.dtype).write(backend.side)


def _lengths_buffer(backend: Backend, rows: int, steps: int) -> Array:
    """Every row is whole until `_gather_lengths` says otherwise."""
    return MemoryBlock.of(np.full((rows, 1), steps, backend.dtype)).modify(backend.side)


def _gather_lengths(backend: Backend, inputs: Rows[Array], rows: Array, out: Array) -> None:
    if inputs.lengths is not None:
        backend.gather(matrix_rows(inputs.lengths), rows, out[: len(rows)], 0.0, None)


def _is_dense(layer: Layer) -> bool:
    """No other kind takes a sparse matrix."""
    return isinstance(layer, Dense)


class Backprop:
    """The runner that supports every plan on every backend, over buffers made beforehand."""

    def __init__(self, backend: Backend, topology: Topology, plan: Plan) -> None:
        self._backend, self._topology, self._plan = backend, topology, plan
        self.path = backend.path
        rows = plan.bunch_size
        self._lengths = _lengths_buffer(backend, rows, topology.steps)
        unbound = topology.up_to_projection().layers
        layers = self._layers = [layer.bound(backend, self._lengths, True) for layer in unbound]
        self._tied = topology.tied and TiedLoss(backend.tied_softmax(topology.tied), rows)
        # values[0] is the bunch's inputs, and values[l + 1] layer l's outputs. Going backward,
        # each is replaced by its gradient once nothing else needs it.
        self._is_sparse = plan.access.is_sparse and not plan.input_noise and _is_dense(layers[0])
        widths = [topology.inputs * (not self._is_sparse), *(layer.outputs for layer in layers)]
        self._values = [_buffer(backend, rows, width) for width in widths]
        self._gradient_block = MemoryBlock((topology.parameter_count,), backend.dtype)
        self._gradient = self._gradient_block.write(backend.side)
        ones = MemoryBlock.of(np.ones(rows, backend.dtype)).read(backend.side)
        self._tapes: list[Tape] = []
        rates = enumerate(plan.dropout)
        for layer, gradients in zip(layers, topology.split(self._gradient), strict=True):
            is_hidden = len(self._tapes) < len(layers) - 1
            saved = [_buffer(backend, rows, width) for width in layer.saved_widths if is_hidden]
            number, rate = next(rates) if is_hidden and layer.takes_dropout else (0, 0.0)
            self._tapes.append(Tape(gradients, saved, ones, Dropout(rate, number)))

    @property
    def library(self) -> str:
        return self._backend.library

    def run(self, stretch: Stretch) -> HostArray:
        backend, side = self._backend, self._backend.side
        parameters, state = stretch.parameters.modify(side), stretch.state.modify(side)
        examples, weights = stretch.examples.read(side), self._topology.split(parameters)
        passes = cache(partial(self._passes, weights))

        def take(bunches: Bunches) -> None:
            for bunch in bunches.each(self._plan.bunch_size):
                self._find_gradient(passes(len(bunch.order)), examples, bunch)
                if limit := self._plan.clip_norm:  # on the mean gradient
                    backend.clip(self._gradient, limit * len(bunch.order))
                backend.update(self._plan, parameters, self._gradient, state, bunch.steps)

        with backend.active():
            return backend.take_steps(take, self, self._plan.bunch_size, stretch)

    def gradient(
        self, parameters: MemoryBlock, examples: Examples[MemoryBlock], rows: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Return one bunch's (rows,) losses and the gradient of their sum, and take no step.

        The gradient is good until the next call.
        """
        backend, side = self._backend, self._backend.side
        steps = np.zeros(1, step_dtype(backend.dtype))
        steps["rows"] = len(rows)
        order, steps = (MemoryBlock.of(each).read(side) for each in (rows, steps))
        losses = MemoryBlock(rows.shape, backend.dtype)
        passes = self._passes(self._topology.split(parameters.read(side)), len(rows))
        given, bunch = examples.read(side), Bunches(order, steps, losses.write(side))
        self._gradient_block.write(side)  # so that the host's copy is renewed
        with backend.active():
            self._find_gradient(passes, given, bunch)
        return np.asarray(losses.read()), np.asarray(self._gradient_block.read())

    def _passes(self, weights: Sequence[Sequence[Array]], rows: int) -> list[Pass]:
        """Return what each layer works on, in a bunch of so many rows."""
        values = [buffer[:rows] for buffer in self._values]
        tapes = [
            Tape(gradients, [buffer[:rows] for buffer in saved], ones[:rows], dropout)
            for gradients, saved, ones, dropout in self._tapes
        ]
        return list(zip(self._layers, weights, values, values[1:], tapes, strict=False))

    def _find_gradient(self, passes: list[Pass], examples: Examples[Array], bunch: Bunches) -> None:
        backend, plan = self._backend, self._plan
        (_, _, inputs, _, _), (_, (_, bias, *_), _, logits, _) = passes[0], passes[-1]
        if self._is_sparse:
            inputs = examples.inputs.take_sparse(bunch.order)
            passes = [(*passes[0][:2], inputs, *passes[0][3:]), *passes[1:]]
        else:
            backend.gather(examples.inputs, bunch.order, inputs, plan.input_noise, bunch.steps)
        _gather_lengths(backend, examples.inputs, bunch.order, self._lengths)
        for layer, own, x, y, tape in passes:
            tape.dropout.step = bunch.steps
            layer.forward(backend, own, x, y, tape)
        if self._tied:  # the logits so far are its projection's
            (_, (table, _), _, _, first), (_, (*_, word_bias), _, _, last) = passes[0], passes[-1]
            gradients = first.gradients[0], last.gradients[-1]
            backend.activate("linear", logits, bias)
            words = self._tied.choose((table, word_bias), gradients, examples.targets, bunch)
            self._tied.backward(logits, logits, words, gradients, examples, bunch)
        else:
            backend.output_delta(plan, logits, bias, examples, bunch)
        for layer, own, x, dy, tape in reversed(passes):
            layer.backward(backend, own, x, dy, tape)
            if x is not inputs:
                layer.input_gradient(backend, own, x, dy, tape)


def make_predictor(backend: Backend, topology: Topology, parameters: MemoryBlock) -> Predictor:
    """Return the forward pass on a backend. It is good until the parameters change."""
    if topology.tied:
        project = make_predictor(backend, topology.up_to_projection(), parameters)
        weights = topology.word_weights(parameters.read(backend.side))
        return lambda rows: _words(backend, topology.output_activation, project(rows), *weights)
    fused = backend.fused_forward(topology, parameters) if backend.options.fused else None
    return fused or partial(_forward, backend, topology, parameters.read(backend.side))


def _words(backend: Backend, activation: str, h: HostArray, table: Array, bias: Array) -> HostArray:
    result = MemoryBlock((len(h), len(table)), backend.dtype)
    projections, outputs = MemoryBlock.of(h).read(backend.side), result.write(backend.side)
    at_once = max(16, FORWARD_VALUES // len(table))
    with backend.active():
        for start in range(0, len(h), at_once):
            rows = slice(start, start + at_once)
            backend.gemm(projections[rows], table, outputs[rows], transpose="b")
            backend.activate(activation, outputs[rows], bias)
    return np.asarray(result.modify())


def _forward(backend: Backend, topology: Topology, flat: Array, inputs: Rows[Array]) -> HostArray:
    # Buffers are made anew in each call, so that any number of threads can be in here.
    forward = ForwardPass(backend, topology, flat, inputs)
    with backend.active():
        forward.launch()
    return np.asarray(forward.outputs.modify())


class ForwardPass:
    """The way of some rows to their `outputs`, with the buffers that it needs."""

    def __init__(
        self, backend: Backend, topology: Topology, flat: Array, inputs: Rows[Array]
    ) -> None:
        topology = topology.unrolled(inputs.width)
        layers, self._weights = topology.layers, topology.split(flat)
        self._backend, self._inputs = backend, inputs
        self._is_sparse = inputs.is_sparse and _is_dense(layers[0])
        gathers = not (inputs.is_matrix or self._is_sparse)
        widths = [inputs.width * gathers, *(layer.outputs for layer in layers)]
        scratch = sum(layer.scratch_width for layer in layers) // SCRATCH_PER_UNIT
        most = FORWARD_VALUES * (GPU_FACTOR if backend.side else 1)
        self._at_once = rows = max(1, min(inputs.length, most // (sum(widths) + scratch)))
        self._lengths = (
            _lengths_buffer(backend, rows, topology.steps) if topology.is_recurrent else None
        )
        self._layers = [layer.bound(backend, self._lengths, False) for layer in layers]
        self._buffers = [_buffer(backend, rows, width) for width in widths[:-1]]
        self._order = MemoryBlock.of(np.arange(inputs.length, dtype=np.int32)) if gathers else None
        self.outputs = MemoryBlock((inputs.length, topology.outputs), backend.dtype)
        self._outputs = self.outputs.write(backend.side)

    def launch(self) -> None:
        """The backend must be active."""
        backend, inputs = self._backend, self._inputs
        for start in range(0, inputs.length, self._at_once):
            rows = slice(start, min(start + self._at_once, inputs.length))
            values = [*(each[: rows.stop - start] for each in self._buffers), self._outputs[rows]]
            if self._order:
                order = self._order.read(backend.side)[rows]
                backend.gather(inputs, order, values[0], 0.0, None)
                _gather_lengths(backend, inputs, order, self._lengths)
            else:
                values[0] = inputs.take_sparse(rows) if self._is_sparse else inputs.base[rows]
            passes = zip(self._layers, self._weights, values, values[1:], strict=False)
            for layer, own, x, y in passes:
                layer.forward(backend, own, x, y, None)
