"""Turns a trained ReLU net into a spiking one, whose firing rates stand for its activations.

Each unit becomes a neuron that fires once for each 1 that it gains. The first layer's sums are
its constant currents, and later layers get spikes. Output neurons never fire: they add spikes up.
"""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets.arrays import as_numbers, finite_array
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.model import Model, model_with
from april_bp.nn.layers.dense import Dense
from april_bp.nn.network import MLP
from april_bp.spiking.network import Network

OUTPUT_ACTIVATIONS = ("softmax", "logistic", "linear", "relu")
# A unit's activation at this percentile of the sample becomes this rate. A higher rate would lose
# more at each reset to 0, and a lower one would leave too few spikes to count.
PERCENTILE, PEAK_RATE = 99.9, 0.16
# A neuron behind the first layer works this far above 0, or the clamp would cut off inhibition that
# happens to come early. A synapse to itself puts it back there after each spike.
HEADROOM = 2.0
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples' fractions spread evenly
SETTLING_SHARE = 0.1  # of the steps, which are not counted
SIZE_AT_ONCE, MOST_COPIES = 400_000, 256  # neurons and synapses of the rows that run side by side


class SpikingModel:
    """Predicts as its model does, by simulating each row from rest. `from_model` makes one."""

    def __init__(self, model: Model, sample: Any, backend: str) -> None:
        self._model, self._backend = model, backend
        layers = _scaled(model.net.get_weights(), self._inputs(sample, "sample"))
        self._first_weights, self._outputs = layers[0][0], len(layers[-1][1])
        self._bias = np.concatenate([bias for _, bias in layers])
        size = len(self._bias)
        self._inner = inner = slice(len(layers[0][1]), size - self._outputs)
        self._pre, self._post, self._weight = _synapses(layers, inner)

        # Potentials are clamped at 0, so the outputs get as much as inhibition could take.
        self._bias[inner.stop :] = np.maximum(-layers[-1][0], 0).sum(axis=0)
        self._lift = self._bias[inner.stop :] - layers[-1][1]
        self._threshold = np.full(size, np.inf)
        self._threshold[: inner.stop] = 1
        self._threshold[inner] += HEADROOM - _overshoots(layers)
        # Neurons that started alike would fire in volleys, of which a reset would lose the most.
        self._start = np.arange(size) * GOLDEN_RATIO % 1
        self._start[inner] += HEADROOM

        self._head = _head(model)
        self._copies(1)  # so that what cannot be built is refused now

    def predict(self, data: Any, steps: int = 200) -> HostArray:
        """Return each record's label or value, as `Model.predict` does. More steps come closer."""
        return self._head.predict(self._logits(data, steps))

    def predict_proba(self, data: Any, steps: int = 200) -> HostArray:
        return self._head.predict_proba(self._logits(data, steps))

    def _inputs(self, data: Any, name: str) -> HostArray:
        x, width = self._model.transform(data), self._model.net._topology.inputs
        if x.ndim != 2 or x.shape[1] != width:
            raise DataError(
                f"the net has {width} inputs, so {name} must be shaped (rows, {width}), "
                f"not {x.shape}"
            )
        return finite_array(as_numbers(x, name), np.dtype(np.float32), name)

    def _copies(self, copies: int) -> Network:
        size = len(self._bias)
        shifts = size * np.arange(copies)[:, None]
        return Network(
            size * copies,
            pre=(self._pre + shifts).ravel(),
            post=(self._post + shifts).ravel(),
            weight=np.tile(self._weight, copies),
            threshold=np.tile(self._threshold, copies),
            backend=self._backend,
        )

    def _logits(self, data: Any, steps: int) -> HostArray:
        # A spike takes two steps to pass a layer.
        latency = 2 * len(self._model.net._topology.layers)
        steps = checks.whole_number("steps", steps, latency + 1)
        settling = max(latency, int(SETTLING_SHARE * steps))
        x = self._inputs(data, "x")
        fitting = SIZE_AT_ONCE // (len(self._bias) + len(self._pre))
        copies = max(1, min(fitting, MOST_COPIES, len(x)))
        net, logits = self._copies(copies), np.empty((len(x), self._outputs))
        for start in range(0, len(x), copies):
            rows = x[start : start + copies]
            drive = np.tile(self._bias, (copies, 1))
            rates = drive[: len(rows), : self._inner.start] + rows @ self._first_weights
            # A reset loses half a step's input on average.
            drive[: len(rows), : self._inner.start] = rates / (1 - np.clip(rates, 0, 1) / 2)
            net.reset()
            net._circuit.potential.modify()[: drive.size] = np.tile(self._start, copies)
            net.drive(np.arange(drive.size), drive.ravel())
            net.run(settling)
            before = net.potentials
            net.run(steps - settling)
            gained = (net.potentials - before).reshape(copies, -1)[: len(rows), -self._outputs :]
            logits[start : start + copies] = gained / (steps - settling) - self._lift
        return logits


def from_model(model: Model | MLP, sample: Any, backend: str = "auto") -> SpikingModel:
    """Convert a net of dense ReLU layers. `sample` holds typical records, which set the rates."""
    if not isinstance(model, Model | MLP):
        raise SettingError(f"model must be a Model or an MLP, not {model!r}")
    model = model if isinstance(model, Model) else Model(model)
    _check_convertible(model)
    return SpikingModel(model, sample, backend)


def _check_convertible(model: Model) -> None:
    layers = model.net._topology.layers
    for number, layer in enumerate(layers, start=1):
        allowed = OUTPUT_ACTIVATIONS if number == len(layers) else ("relu",)
        if not (isinstance(layer, Dense) and layer.activation in allowed):
            raise SettingError(
                f"layer {number} ({layer}) cannot become spiking neurons: hidden layers must be "
                f"dense relu ones, and the last one of {', '.join(OUTPUT_ACTIVATIONS)}"
            )
    if len(layers) == 1:
        raise SettingError(f"layer 1 ({layers[0]}) is the output; no hidden layer could spike")
    if model._task != "table":
        raise SettingError(f"a {model._task} model cannot be converted; pass its .net")


def _scaled(
    layers: list[tuple[HostArray, HostArray]], x: HostArray
) -> list[tuple[HostArray, HostArray]]:
    """Rescale each hidden unit to spikes per step. The net computes the same."""
    if not len(x):
        raise DataError("sample has no rows")
    scaled, per_spike = [], np.ones(x.shape[1])
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
        peaks = np.percentile(x, PERCENTILE, axis=0).astype(np.float64)
        # The sample says little about a unit that it hardly stirs.
        peaks = np.maximum(peaks, np.median(peaks[peaks > 0]) if peaks.any() else 1)
        scaled.append((per_spike[:, None] * weights * PEAK_RATE / peaks, bias * PEAK_RATE / peaks))
        per_spike = peaks / PEAK_RATE
    weights, bias = layers[-1]
    return [*scaled, (per_spike[:, None] * weights, bias.astype(np.float64))]


def _synapses(layers: list[tuple[HostArray, HostArray]], inner: slice) -> list[HostArray]:
    """Return pre, post and weight for all layers but the first. Neurons are numbered by layer."""
    looped = np.arange(inner.start, inner.stop)
    parts, start = [(looped, looped, np.full(len(looped), HEADROOM))], 0
    for matrix, _ in layers[1:]:
        rows, columns = np.nonzero(matrix)
        parts.append((start + rows, start + len(matrix) + columns, matrix[rows, columns]))
        start += len(matrix)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _overshoots(layers: list[tuple[HostArray, HostArray]]) -> HostArray:
    """Estimate how far past its threshold each inner neuron is when it fires, which a reset loses.

    The spike that takes it there is picked in proportion to its weight, and half of that is over.
    """
    excitations = (np.maximum(matrix, 0) for matrix, _ in layers[1:-1])
    means = ((each**2).sum(0) / np.maximum(each.sum(0), 1e-30) for each in excitations)
    return np.asarray(np.minimum(np.concatenate([[], *means]) / 2, 0.5))


def _head(model: Model) -> Model:
    """Return a model that only applies the output's activation, and words the answer."""
    topology = model.net._topology
    net = MLP(f"{topology.outputs} inputs {topology.outputs} {topology.output_activation}")
    net.set_weights([(np.eye(topology.outputs, dtype=np.float32), np.zeros(topology.outputs))])
    return model_with(net, model._given and Preprocessing(model._given.target))
