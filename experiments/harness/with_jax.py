"""The cases, done by JAX: the epoch is one compiled scan, and several nets are one vmap."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import april_bp as ab

from .contestant import Prediction, Training
from .work import Array, Case, Series, arrays, flat_weights, new_net

GPU_STEPS = 7500  # at most: the whole of MNIST from bunch 8 on

jax.config.update("jax_default_matmul_precision", "highest")


def last_state(case: Case, parameters: Sequence[jax.Array], x: jax.Array) -> jax.Array:
    """The inputs' product is taken for all steps at once, outside the scan."""
    by_inputs, input_bias, by_state, state_bias = parameters[:4]

    def gru(h: jax.Array, sums: jax.Array) -> tuple[jax.Array, None]:
        a, s = jnp.split(sums, 3, axis=1), jnp.split(h @ by_state + state_bias, 3, axis=1)
        n = jnp.tanh(a[2] + jax.nn.sigmoid(a[0] + s[0]) * s[2])
        return n + jax.nn.sigmoid(a[1] + s[1]) * (h - n), None

    def lstm(state: Any, sums: jax.Array) -> tuple[Any, None]:
        i, f, g, o = jnp.split(sums + state[0] @ by_state + state_bias, 4, axis=1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    sums, zeros = x.swapaxes(0, 1) @ by_inputs + input_bias, jnp.zeros((len(x), case.widths[1]))
    if case.activation == "gru":
        return jax.lax.scan(gru, zeros, sums)[0]
    return jax.lax.scan(lstm, (zeros, zeros), sums)[0][0]


def logits(case: Case, parameters: Sequence[jax.Array], x: jax.Array) -> jax.Array:
    if case.embedding:
        table, *parameters = parameters
        x = table.at[x.astype(jnp.int32)].get(mode="promise_in_bounds").reshape(len(x), -1)
    if case.sequence:
        x, parameters = last_state(case, parameters, x), parameters[4:]
    for index in range(0, len(parameters) - 2, 2):
        x = getattr(jax.nn, case.activation)(x @ parameters[index] + parameters[index + 1])
    return x @ parameters[-2] + parameters[-1]


def summed_loss(case: Case, parameters: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
    narrow = [array.astype(x.dtype) for array in parameters]  # bf16 has float32 master weights
    log_outputs = jax.nn.log_softmax(logits(case, narrow, x).astype(jnp.float32))
    return -(jax.nn.one_hot(labels, log_outputs.shape[1]) * log_outputs).sum()


def sgd(rows: int, rates: Any, state: Any, gradients: Any) -> Any:
    """`state` is (parameters, velocities)."""
    (parameters, velocities), rate = state, rates[0] / math.sqrt(rows)
    velocities = [
        rates[1] * v - (rate * g + rates[2] * p if p.ndim == 2 else rate * g)
        for p, v, g in zip(parameters, velocities, gradients, strict=True)
    ]
    return [p + v for p, v in zip(parameters, velocities, strict=True)], velocities


def adamw(rows: int, rates: Any, state: Any, gradients: Any) -> Any:
    """`state` is (parameters, means, squares, the steps taken)."""
    rate, beta1, beta2, decay = rates
    count = jnp.maximum(state[3] + 1, 1)
    step, correction = rate / (1 - beta1**count), jax.lax.rsqrt(1 - beta2**count)
    updated = []
    for p, mean, square, total in zip(*state[:3], gradients, strict=True):
        g = total * (1 / rows)
        mean, square = beta1 * mean + (1 - beta1) * g, beta2 * square + (1 - beta2) * g * g
        p = p * (1 - rate * decay) if p.ndim == 2 else p
        updated.append(
            (p - step * mean / (jnp.sqrt(square) * correction + ab.AdamW().epsilon), mean, square)
        )
    return *map(list, zip(*updated, strict=True)), state[3] + 1


def epoch(
    case: Case, steps: int, unroll: int, state: Any, rates: Any, x: Any, y: Any, order: Any
) -> Any:
    def step(state: Any, rows: jax.Array) -> tuple[Any, None]:
        bunch = (array.at[rows].get(mode="promise_in_bounds") for array in (x, y))
        gradients = jax.grad(partial(summed_loss, case))(state[0], *bunch)
        return (adamw if case.adamw else sgd)(case.bunch_size, rates, state, gradients), None

    bunches = order[: steps * case.bunch_size].reshape(steps, -1)
    return jax.lax.scan(step, state, bunches, unroll=unroll)[0]


def compiled_steps(case: Case, series: Series) -> int:
    """A scan's length is fixed when it is compiled, so it comes from an estimate of its speed."""
    if series.on_gpu:
        return min(case.steps, GPU_STEPS)
    weights = len(case.rates) * sum(
        array.size for array in flat_weights(new_net(case))[bool(case.embedding) :]
    )
    step_seconds = 1e-5 + weights * (case.bunch_size + 8) * 5e-11
    return int(min(case.steps, max(case.checked_steps, 8, series.seconds / step_seconds)))


def first_state(case: Case) -> tuple[Any, Array]:
    """Return the state and the rates. With several nets, each array has an axis for them."""
    parameters, rates = flat_weights(new_net(case)), np.array(case.rates, np.float32)
    if len(rates) > 1:
        parameters = [np.stack([array] * len(rates)) for array in parameters]
    state = parameters, [np.zeros_like(array) for array in parameters]
    if case.adamw:
        own = [
            case.adamw.learning_rate,
            case.adamw.beta1,
            case.adamw.beta2,
            case.adamw.weight_decay,
        ]
        return (*state, [zeros.copy() for zeros in state[1]], np.float32(0)), np.float32(own)
    return state, rates if len(rates) > 1 else rates[0]


def input_type(series: Series) -> Any:
    return jnp.bfloat16 if series.precision == "bf16" else jnp.float32


@cache
def program(case: Case, series: Series) -> Any:
    function = partial(epoch, case, compiled_steps(case, series), 8 if series.on_gpu else 1)
    if len(case.rates) > 1:
        function = jax.vmap(function, in_axes=(0, 0, None, None, None))
    x = jax.ShapeDtypeStruct(arrays(case)[0].shape, input_type(series))
    numbers = jax.ShapeDtypeStruct((case.rows,), np.int32)
    with jax.default_matmul_precision("highest" if series.precision == "float32" else "default"):
        lowered = jax.jit(function, donate_argnums=0).lower(*first_state(case), x, numbers, numbers)
    return lowered.compile()


@lru_cache(maxsize=1)
def device_arrays(case: Case) -> tuple[jax.Array, jax.Array]:
    x, y = arrays(case)
    return jax.device_put(x), jax.device_put(y.astype(np.int32))


@partial(jax.jit, static_argnums=1)
def shuffled_on_device(seed: int, rows: int) -> jax.Array:
    return jax.random.permutation(jax.random.key(seed), rows)


class Train(Training):
    has_fixed_steps = True

    def __init__(self, case: Case, series: Series, steps: int) -> None:
        self._case, self._on_gpu = case, series.on_gpu
        self._program = program(case, series)
        x, self._y = device_arrays(case)
        self._x = x.astype(input_type(series))
        self._state, self._rates = jax.device_put(first_state(case))
        self._visited = compiled_steps(case, series) * case.bunch_size
        self._order = np.arange(case.rows, dtype=np.int32)
        self._random = np.random.default_rng(0)
        self.share = case.epochs * self._visited / case.rows
        self.execution = jax.devices()[0].device_kind

    def epoch(self, shuffle: bool) -> None:
        self._dispatch(shuffle)
        jax.block_until_ready(self._state)

    def run(self) -> None:
        for _ in range(self._case.epochs - 1):
            self._dispatch(shuffle=True)
        self.epoch(shuffle=True)

    def _dispatch(self, shuffle: bool) -> None:
        order = self._order
        if shuffle and self._on_gpu:
            order = shuffled_on_device(int(self._random.integers(2**31)), len(order))
        elif shuffle:
            self._random.shuffle(order[: self._visited])
        self._state = self._program(self._state, self._rates, self._x, self._y, order)

    def weights(self) -> list[Array]:
        parameters, nets = [np.array(array) for array in self._state[0]], len(self._case.rates)
        return (
            [array[net] for net in range(nets) for array in parameters] if nets > 1 else parameters
        )

    @classmethod
    def answer(cls, case: Case, series: Series) -> tuple[Case, list[Array]]:
        # The very program that is timed is checked, though it takes more steps than the reference
        # can. Its first steps get rows of class -1, which have no gradient, and nothing decays.
        contestant, rows = cls(case, series, 0), case.checked_steps * case.bunch_size
        if rows < contestant._visited:
            case = case.without_decay()
            contestant._rates = jax.device_put(first_state(case)[1])
            if case.adamw:  # whose corrections must count from the first true step
                idle = np.float32((contestant._visited - rows) // case.bunch_size)
                contestant._state = (*contestant._state[:3], -idle)
            labels = np.where(contestant._order < rows, arrays(case)[1], -1)
            contestant._y = jax.device_put(labels.astype(np.int32))
            visited = contestant._order[: contestant._visited]
            visited[:] = np.roll(visited, -rows)
        contestant.epoch(shuffle=False)
        return case, contestant.weights()


class Predict(Prediction):
    def predictor(self, case: Case, series: Series) -> Callable[[Array], Array]:
        # As constants, the weights need not be passed and checked in each call.
        parameters = flat_weights(new_net(case))
        predict = jax.jit(lambda x: jax.nn.softmax(logits(case, parameters, x)))
        return lambda x: np.asarray(predict(x))


TASKS = {"train": Train, "predict": Predict}
