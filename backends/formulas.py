"""The reference formulas: activations, losses, update rules and noise, in NumPy.

formulas.h states the same ones for C++ and CUDA. A name's place in its table here is its number
in the enum there, so new entries go at the end.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .memory import Array, HostArray

Pair: TypeAlias = tuple[HostArray, HostArray]

# Activations map z to f(z) and the slope f'(z).

LEAK = 0.01


def _linear(z: HostArray) -> Pair:
    return z, np.ones_like(z)


def _logistic(z: HostArray) -> Pair:
    small = np.exp(-np.abs(z))
    value = np.where(z < 0, small, 1) / (1 + small)
    return value, value * (1 - value)


def _tanh(z: HostArray) -> Pair:
    value = np.tanh(z)
    return value, 1 - value * value


def _bipolar(z: HostArray) -> Pair:
    value, slope = _tanh(0.5 * z)
    return value, 0.5 * slope


def _relu(z: HostArray) -> Pair:
    return np.maximum(z, 0), (z > 0).astype(z.dtype)


def _leaky_relu(z: HostArray) -> Pair:
    slope = np.where(z > 0, z.dtype.type(1), z.dtype.type(LEAK))
    return z * slope, slope


def _silu(z: HostArray) -> Pair:
    gate, gate_slope = _logistic(z)
    return z * gate, gate + z * gate_slope


def _gelu(z: HostArray) -> Pair:
    from scipy.special import ndtr

    gate = ndtr(z)
    return z * gate, gate + z * np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


class Activation(NamedTuple):
    apply: Callable[[HostArray], Pair]
    is_rectifier: bool = False  # the ReLU family starts from He's weights, the rest from Glorot's


ACTIVATIONS = {
    "linear": Activation(_linear),
    "logistic": Activation(_logistic),
    "tanh": Activation(_tanh),
    "bipolar": Activation(_bipolar),
    "relu": Activation(_relu, is_rectifier=True),
    "leaky_relu": Activation(_leaky_relu, is_rectifier=True),
    "silu": Activation(_silu, is_rectifier=True),
    "gelu": Activation(_gelu, is_rectifier=True),
}
# Two only end a net: softmax couples a row, and exp is the mean that the Poisson loss scores.
OUTPUT_ACTIVATIONS = ("softmax", *ACTIVATIONS, "exp")


def _log_softmax(z: HostArray) -> HostArray:
    shifted = z - z.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return np.asarray(shifted)


def activated(activation: str, z: HostArray) -> HostArray:
    """Return f(z) for (rows, units) values, softmax included."""
    if activation == "softmax":
        return np.asarray(np.exp(_log_softmax(z)))
    if activation == "exp":
        return np.asarray(np.exp(z))
    return ACTIVATIONS[activation].apply(z)[0]


# Element-wise losses map the error, output - target, to the loss and its slope.


def _mse(error: HostArray) -> Pair:
    return 0.5 * error * error, error


def _mae(error: HostArray) -> Pair:
    return np.abs(error), np.sign(error)


def _huber(error: HostArray) -> Pair:
    slope = np.clip(error, -1, 1)
    return slope * (error - 0.5 * slope), slope


ELEMENTWISE_LOSSES = {"mse": _mse, "mae": _mae, "huber": _huber}
LOSSES = ("cross_entropy", *ELEMENTWISE_LOSSES, "poisson", "quantile")
# Cross-entropy as scikit-learn reports it: a probability counts as a type's epsilon at the least,
# so a term has this ceiling. The gradient is the plain one. Only the estimators choose these.
CLIPPED_LOSSES = {
    f"cross_entropy_{name}": -math.log(np.finfo(name).eps) for name in ("float32", "float64")
}


def _clipped(loss: str, surprises: HostArray) -> HostArray:
    return np.minimum(surprises, CLIPPED_LOSSES[loss]) if loss in CLIPPED_LOSSES else surprises


def target_matrix(targets: HostArray, like: HostArray) -> HostArray:
    """Return (rows, outputs) targets: a matrix as it is, and class labels one-hot."""
    if targets.ndim == 2:
        return targets
    matrix = np.zeros_like(like)
    matrix[np.arange(len(targets)), targets] = 1
    return matrix


def smoothed(targets: HostArray, activation: str, share: float) -> HostArray:
    """Spread `share` of the targets evenly over the classes; a logistic unit has two."""
    classes = targets.shape[1] if activation == "softmax" else 2
    return (1 - share) * targets + share / classes


def _softmax_cross_entropy(loss: str, log_outputs: HostArray, targets: HostArray) -> HostArray:
    if targets.ndim == 1:
        return _clipped(loss, -log_outputs[np.arange(len(targets)), targets])
    return np.asarray((targets * _clipped(loss, -log_outputs)).sum(axis=1))


def pinball(error: HostArray, quantile: float) -> Pair:
    """The quantile loss: least where the share `quantile` of the targets lies below the output."""
    slope = (error > 0).astype(error.dtype) - quantile * (error != 0).astype(error.dtype)
    return slope * error, slope


def row_losses(
    loss: str, activation: str, logits: HostArray, targets: HostArray, quantile: float = 0.5
) -> HostArray:
    """Return each row's loss, for labels or a matrix of targets."""
    if activation == "exp" and loss != "poisson":  # nothing trains so, but means are scored so
        activation, logits = "linear", np.exp(logits)
    if (loss, activation) == ("cross_entropy", "softmax"):  # its gradient would double the time
        return _softmax_cross_entropy(loss, _log_softmax(logits), targets)
    return loss_and_delta(loss, activation, logits, target_matrix(targets, logits), quantile)[0]


def loss_and_delta(
    loss: str, activation: str, logits: HostArray, targets: HostArray, quantile: float = 0.5
) -> Pair:
    """Return each row's loss (rows,) and its gradient by the logits (rows, outputs)."""
    is_cross_entropy = loss == "cross_entropy" or loss in CLIPPED_LOSSES
    if is_cross_entropy and activation == "softmax":
        log_outputs = _log_softmax(logits)
        delta = np.exp(log_outputs) * targets.sum(axis=1, keepdims=True) - targets
        return _softmax_cross_entropy(loss, log_outputs, targets), delta
    if is_cross_entropy:
        terms = np.maximum(logits, 0) - targets * logits + np.log1p(np.exp(-np.abs(logits)))
        terms, delta = _clipped(loss, terms), _logistic(logits)[0] - targets
    elif loss == "poisson":  # half the deviance of the mean exp(z): 0 where that is the target
        delta = np.exp(logits) - targets
        terms = delta + targets * (np.log(np.where(targets > 0, targets, 1)) - logits)
    elif loss == "quantile":  # of a linear output
        terms, delta = pinball(logits - targets, quantile)
    elif activation == "softmax":
        outputs = activated(activation, logits)
        terms, pull = ELEMENTWISE_LOSSES[loss](outputs - targets)
        delta = outputs * (pull - (pull * outputs).sum(axis=1, keepdims=True))
    else:
        outputs, slope = ACTIVATIONS[activation].apply(logits)
        terms, pull = ELEMENTWISE_LOSSES[loss](outputs - targets)
        delta = pull * slope
    return terms.sum(axis=1), delta


# Update rules change the parameters and their state in place, and use the gradient as scratch.
# `step` is a record of plan.step_dtype. Biases do not decay.


def _descent(weights: HostArray, gradient: HostArray, step: Array, decays: bool) -> HostArray:
    # d = rate * (gradient_scale * g + l2 * W) + decay * W
    gradient *= step["rate"] * step["gradient_scale"]
    shrinkage = step["rate"] * step["l2"] + step["decay"]
    if decays and shrinkage:
        gradient += shrinkage * weights
    return gradient


def _momentum(
    weights: HostArray, gradient: HostArray, state: HostArray, step: Array, decays: bool
) -> None:
    (velocity,) = state
    velocity *= step["momentum"]
    velocity -= _descent(weights, gradient, step, decays)
    weights += velocity


def _nesterov(
    weights: HostArray, gradient: HostArray, state: HostArray, step: Array, decays: bool
) -> None:
    (velocity,) = state
    descent = _descent(weights, gradient, step, decays)
    velocity *= step["momentum"]
    velocity -= descent
    weights += step["momentum"] * velocity - descent


def _adamw(
    weights: HostArray, gradient: HostArray, state: HostArray, step: Array, decays: bool
) -> None:
    mean, square = state
    gradient *= step["gradient_scale"]
    if decays:
        gradient += step["l2"] * weights
        weights -= step["decay"] * weights
    mean += (1 - step["momentum"]) * (gradient - mean)
    square += step["square_share"] * (gradient * gradient - square)
    weights -= step["rate"] * mean / (np.sqrt(square) * step["correction"] + step["epsilon"])


class Rule(NamedTuple):
    apply: Callable[[HostArray, HostArray, HostArray, Array, bool], None]
    slots: int  # values of state for each parameter


RULES = {
    "momentum": Rule(_momentum, slots=1),
    "nesterov": Rule(_nesterov, slots=1),
    "adamw": Rule(_adamw, slots=2),
}

ACTIVATION_NUMBERS, LOSS_NUMBERS, RULE_NUMBERS = (
    {name: number for number, name in enumerate(table)}
    for table in (OUTPUT_ACTIVATIONS, (*LOSSES, *CLIPPED_LOSSES), RULES)
)

# Noise is a hash of (the epoch's key, layer, position in the epoch, unit). It has no state, so
# every backend draws the same values and a run can resume at any bunch. Checkpoints rely on these
# functions staying as they are.

_GOLDEN = 0x9E3779B9  # 2^32 divided by the golden ratio


def _mix(bits: HostArray) -> HostArray:
    """Scramble uint32 values with MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> 16))


def row_keys(step: Array, source: int, rows: HostArray) -> HostArray:
    """Source 0 is the input noise, and l + 1 layer l's dropout. `rows` count within the bunch."""
    source_key = _mix(np.array([(int(step["noise_key"]) + source * _GOLDEN) % 2**32], np.uint32))
    return _mix(source_key ^ (rows + step["position"]))


def hashed(keys: HostArray, units: HostArray) -> HostArray:
    """Return (rows, units) random bits."""
    return _mix(keys[:, None] + units.astype(np.uint32) * np.uint32(_GOLDEN))


def _random_bits(step: Array, source: int, shape: tuple[int, ...]) -> HostArray:
    rows, units = (np.arange(count, dtype=np.uint32) for count in shape)
    return hashed(row_keys(step, source, rows), units)


def uniform(bits: HostArray) -> HostArray:
    return (bits >> 8).astype(np.float32) * np.float32(2**-24)  # in [0, 1), and exact


def dropout_factors(step: Array, layer: int, rate: float, like: HostArray) -> HostArray:
    """Return 0 for each dropped unit and 1 / (1 - rate) for the rest. Layers count from 0."""
    kept = uniform(_random_bits(step, layer + 1, like.shape)) >= np.float32(rate)
    return np.asarray(kept * like.dtype.type(1 / (1 - rate)))


def drawn_words(step: Array, sizes: HostArray) -> HostArray:
    """Return which word of each stratum a sampled softmax takes."""
    return np.asarray(_random_bits(step, 0, (1, len(sizes)))[0] % sizes)


def input_noise(step: Array, like: HostArray) -> HostArray:
    """Return standard normal values, by the Box-Muller transform."""
    bits = _random_bits(step, 0, like.shape)
    radius = np.sqrt(-2 * np.log(1 - uniform(bits).astype(like.dtype)))
    half_turns = uniform(_mix(bits + np.uint32(_GOLDEN))).astype(like.dtype) - 0.5
    return np.asarray(radius * np.sin(math.pi * half_turns))
