"""Backprop for one bunch, written once against the linear-algebra wrapper."""

from functools import partial

import numpy as np

from april_bp.backends.base import Backend, Predictor
from april_bp.backends.memory import HOST, Array, HostArray, MemoryBlock
from april_bp.backends.plan import Bunches, Examples, Layers, Plan, Stretch

FORWARD_VALUES = 1 << 21  # a forward pass takes as many rows at a time as have this many units


def _times(
    backend: Backend, rows: Array, matrix: Array, out: Array, transpose: bool = False
) -> None:
    """out <- rows @ op(matrix)"""
    if len(rows) == 1:
        backend.gemv(matrix, rows[0], out[0], transpose=not transpose)
    else:
        backend.gemm(rows, matrix, out, transpose="b" * transpose)


def _buffer(backend: Backend, *shape: int) -> Array:
    return MemoryBlock(shape, backend.dtype).write(backend.side)


class Backprop:
    """The runner that supports every plan on every backend, over buffers made beforehand."""

    def __init__(self, backend: Backend, plan: Plan) -> None:
        self._backend = backend
        self._plan = plan
        self.path = backend.path
        widths, rows = plan.layers.widths, plan.bunch_size
        # values[0] is the bunch's inputs, and values[l + 1] layer l's outputs. Going backward,
        # a layer's outputs are replaced by its deltas once nothing else needs them.
        self._values = [_buffer(backend, rows, width) for width in widths]
        self._slopes = [_buffer(backend, rows, width) for width in widths[1:-1]]
        self._gradient = _buffer(backend, plan.layers.parameter_count)
        self._gradients = plan.layers.split(self._gradient)
        ones = MemoryBlock((rows,), backend.dtype)
        ones.write().fill(1)
        self._ones = ones.read(backend.side)

    @property
    def library(self) -> str:
        return self._backend.library

    def run(self, stretch: Stretch) -> HostArray:
        backend, side = self._backend, self._backend.side
        parameters, state = stretch.parameters.modify(side), stretch.state.modify(side)
        examples, layers = stretch.examples.read(side), self._plan.layers.split(parameters)
        order, steps = (MemoryBlock.of(each).read(side) for each in (stretch.order, stretch.steps))
        losses = MemoryBlock(stretch.order.shape, backend.dtype)

        def step(bunch: Bunches) -> None:
            self._find_gradient(layers, examples, bunch)
            backend.update(self._plan, parameters, self._gradient, state, bunch.steps)

        buffers = (self, stretch.parameters, stretch.state, stretch.examples)
        work = Bunches(order, steps, losses.write(side))
        with backend.active():
            backend.take_steps(step, buffers, self._plan.bunch_size, work)
            if side is not HOST:
                stretch.meanwhile()
        return np.asarray(losses.read())

    def _find_gradient(
        self, layers: list[tuple[Array, Array]], examples: Examples[Array], bunch: Bunches
    ) -> None:
        backend, plan, (rows, step, _), count = self._backend, self._plan, bunch, len(bunch.order)
        values = [buffer[:count] for buffer in self._values]
        slopes = [buffer[:count] for buffer in self._slopes]

        backend.gather(examples.inputs, rows, values[0], plan.input_noise, step)
        for layer, (weights, bias) in enumerate(layers):
            # a = f(x @ W + b)
            outputs = values[layer + 1]
            _times(backend, values[layer], weights, outputs)
            if layer < len(slopes):
                backend.activate_hidden(plan, layer, outputs, bias, slopes[layer], step)
            else:
                backend.output_delta(plan, outputs, bias, examples, bunch)

        for layer in reversed(range(len(layers))):
            inputs, delta = values[layer], values[layer + 1]
            weight_gradient, bias_gradient = self._gradients[layer]
            # dW = x' @ delta, and db = delta' @ 1
            if count == 1:
                backend.ger(inputs[0], delta[0], weight_gradient)
            else:
                backend.gemm(inputs, delta, weight_gradient, transpose="a")
            backend.gemv(delta, self._ones[:count], bias_gradient, transpose=True)
            if layer > 0:
                # the delta of the layer below = (delta @ W') * f'
                _times(backend, delta, layers[layer][0], inputs, transpose=True)
                backend.multiply(inputs, slopes[layer - 1])


def make_predictor(backend: Backend, layers: Layers, parameters: MemoryBlock) -> Predictor:
    """Return the forward pass on a backend. It is good until the parameters change."""
    fused = backend.fused_forward(layers, parameters) if backend.options.fused else None
    return fused or partial(_forward, backend, layers, layers.split(parameters.read(backend.side)))


def _forward(
    backend: Backend, layers: Layers, pairs: list[tuple[Array, Array]], inputs: Array
) -> HostArray:
    # Buffers are made anew in each call, so that any number of threads can be in here.
    at_once = max(1, min(len(inputs), FORWARD_VALUES // sum(layers.widths[1:])))
    hidden = [_buffer(backend, at_once, width) for width in layers.widths[1:-1]]
    result = MemoryBlock((len(inputs), layers.widths[-1]), backend.dtype)
    outputs = result.write(backend.side)
    with backend.active():
        for start in range(0, len(inputs), at_once):
            values = inputs[start : start + at_once]
            buffers = [
                *(buffer[: len(values)] for buffer in hidden),
                outputs[start : start + at_once],
            ]
            for (weights, bias), activation, out in zip(
                pairs, layers.activations, buffers, strict=True
            ):
                _times(backend, values, weights, out)
                backend.activate(activation, out, bias)
                values = out
    answer: HostArray = result.modify()
    return answer
