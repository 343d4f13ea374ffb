"""The reference network, at any size. About 1.7% of its neurons fire in a step."""

from typing import Any, NamedTuple

import numpy as np

import april_bp as ab

NEURONS = 20_000
SYNAPSES_PER_NEURON = 20
DRIVE = 4.0


class Described(NamedTuple):
    pre: np.ndarray
    post: np.ndarray
    weight: np.ndarray
    delay: np.ndarray
    threshold: np.ndarray
    period: np.ndarray  # of each input; the inputs are the first neurons


def describe(neurons: int, seed: int = 0) -> Described:
    """One neuron in 20 is an input, which no synapse enters. Every fifth neuron inhibits."""
    random = np.random.default_rng(seed)
    inputs, synapses = neurons // 20, neurons * SYNAPSES_PER_NEURON

    def draw(lowest: int, highest: int, count: int = synapses) -> np.ndarray:
        return random.integers(lowest, highest, count, np.int32, endpoint=True)

    pre = draw(0, neurons - 1)
    weight = np.where(pre % 5 == 0, -draw(8, 32), draw(4, 20)) * np.where(pre < inputs, 2, 1) / 64
    post, delay = draw(inputs, neurons - 1), draw(1, 20)
    return Described(pre, post, weight, delay, draw(160, 256, neurons) / 64, draw(5, 25, inputs))


def build(described: Described, **placement: Any) -> ab.spiking.Network:
    arrays = described._asdict()
    period = arrays.pop("period")
    net = ab.spiking.Network(len(described.threshold), **arrays, **placement)
    net.drive(np.arange(len(period)), DRIVE, period)
    return net
