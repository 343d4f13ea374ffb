"""Initial weights, row orders and noise keys, as pure functions of the seed.

Checkpoints rely on these staying as they are. So they use only what NumPy keeps stable across
releases: SeedSequence, PCG64 and RandomState's methods (Generator's may change).
"""

import math

import numpy as np

from april_bp.backends.formulas import ACTIVATIONS
from april_bp.backends.memory import HostArray
from april_bp.backends.plan import Layers

_WEIGHTS, _ORDER, _NOISE = range(3)
_DRAWN_AT_ONCE = 1 << 20  # values; the draws are float64, twice the size of the weights


def _bits(seed: int, purpose: int, index: int) -> "np.random.PCG64":
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose, index)))


def initial_parameters(layers: Layers, seed: int) -> HostArray:
    """Draw Glorot-uniform weights, or He-uniform ones before the ReLU family. Biases are zero."""
    flat = np.zeros(layers.parameter_count, np.float32)
    for layer, (weights, _) in enumerate(layers.split(flat)):
        inputs, outputs = weights.shape
        activation = ACTIVATIONS.get(layers.activations[layer])
        fan = inputs if activation and activation.is_rectifier else inputs + outputs
        limit = math.sqrt(6 / fan)
        stream = np.random.RandomState(_bits(seed, _WEIGHTS, layer))
        for part in np.split(
            weights.reshape(-1), range(_DRAWN_AT_ONCE, weights.size, _DRAWN_AT_ONCE)
        ):
            part[:] = stream.uniform(-limit, limit, part.size)
    return flat


def row_order(seed: int, epoch: int, rows: int) -> HostArray:
    """Return the shuffled (rows,) int32 order of an epoch, counted from 0."""
    # Each row's number goes under 32 random bits. Sorting those keys is quicker than NumPy's
    # shuffle, and lets other threads run meanwhile.
    keys = _bits(seed, _ORDER, epoch).random_raw(rows)
    keys <<= 32
    keys |= np.arange(rows, dtype=np.uint64)
    keys.sort()
    return keys.astype(np.int32)


def noise_key(seed: int, epoch: int) -> int:
    """Return the 32 bits from which an epoch's dropout masks and input noise are hashed."""
    return int(np.random.SeedSequence(seed, spawn_key=(_NOISE, epoch)).generate_state(1)[0])
