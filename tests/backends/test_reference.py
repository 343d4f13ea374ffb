"""The float64 reference is right: by finite differences, known values and the written rules."""

import math
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends import formulas
from april_bp.backends.plan import step_dtype
from tests.trajectories import OPTIMIZERS, Case, arrays_of, assert_close, train
from tests.trajectory_cases import ENDINGS


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays]).astype(np.float64)


def one_step(case, parameters, learning_rate):
    """Take all the rows as one bunch, and return the reported loss and the new parameters."""
    net = ab.MLP(case.topology)
    like = arrays_of(net)
    parts = np.split(parameters, np.cumsum([array.size for array in like])[:-1])
    arrays = [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]
    net.set_weights(zip(arrays[::2], arrays[1::2], strict=True))
    optimizer = ab.SGD(learning_rate, bunch_scale="mean")
    whole = replace(case, optimizer=optimizer, bunch_size=case.rows)
    loss = whole.trainer("numpy", net, precision="float64").train_epoch(case.data())
    return loss, flat(arrays_of(net))


def assert_gradient_is_that_of_the_reported_loss(case):
    start = flat(arrays_of(case.net()))
    gradient = start - one_step(case, start, learning_rate=1)[1]
    differences = [
        (one_step(case, start + nudge, 0)[0] - one_step(case, start - nudge, 0)[0]) / 2e-6
        for nudge in 1e-6 * np.eye(len(start))
    ]
    assert np.abs(gradient).max() > 1e-3
    assert_close(gradient, differences, 1e-8)


@pytest.mark.parametrize(
    ("ending", "hidden"), list(zip(ENDINGS, cycle(formulas.ACTIVATIONS))), ids=str
)
def test_gradients_agree_with_finite_differences(ending, hidden):
    output, loss = ending
    case = Case(f"2 inputs 3 {hidden} 2 {output}", loss, rows=7)
    assert_gradient_is_that_of_the_reported_loss(case)


def test_the_quantile_loss_weighs_the_two_sides_and_has_its_gradient():
    losses, _ = formulas.loss_and_delta("quantile", "linear", np.array([[2.0], [-3]]), 0, 0.9)
    assert_close(losses, [0.2, 2.7], 1e-12)
    case = Case("2 inputs 3 tanh 2 linear", "quantile", rows=7, quantile=0.8)
    assert_gradient_is_that_of_the_reported_loss(case)


@pytest.mark.parametrize("output", ["softmax", "logistic"])
@pytest.mark.parametrize("labels", [True, False])
def test_gradients_with_dropout_noise_smoothing_and_weights(output, labels):
    case = Case(
        f"2 inputs 4 tanh 3 silu 3 {output}",
        rows=9,
        labels=labels,
        weighted=True,
        dropout=(0.3, 0.2),
        input_noise=0.5,
        label_smoothing=0.1,
    )
    assert_gradient_is_that_of_the_reported_loss(case)


@pytest.mark.parametrize("outputs", [1, 2, 5])
@pytest.mark.parametrize(("output", "loss"), [("linear", "mse"), ("logistic", "cross_entropy")])
def test_the_number_of_outputs_does_not_scale_the_gradient(outputs, output, loss):
    assert_gradient_is_that_of_the_reported_loss(Case(f"2 inputs {outputs} {output}", loss, rows=5))


DEFINITIONS = {
    "linear": lambda z: z,
    "logistic": lambda z: 1 / (1 + math.exp(-z)),
    "tanh": math.tanh,
    "bipolar": lambda z: 2 / (1 + math.exp(-z)) - 1,
    "relu": lambda z: max(z, 0),
    "leaky_relu": lambda z: max(z, 0.01 * z),
    "silu": lambda z: z / (1 + math.exp(-z)),
    "gelu": lambda z: z * (1 + math.erf(z / math.sqrt(2))) / 2,
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_an_activation_is_what_its_name_says(name):
    z = np.linspace(-30, 30, 241)
    assert_close(formulas.activated(name, z), [DEFINITIONS[name](value) for value in z], 1e-13)


@pytest.mark.parametrize(
    ("loss", "activation", "logits", "targets", "expected"),
    [
        ("mse", "linear", [3, -1], [1, 0], 2.5),
        ("mae", "linear", [3, -1], [1, 0], 3),
        ("huber", "linear", [3, -0.5], [0, 0], 2.5 + 0.125),
        ("cross_entropy", "softmax", [0, math.log(3)], [1, 0], math.log(4)),
        ("cross_entropy", "logistic", [0, math.log(3)], [1, 0], math.log(2) + math.log(4)),
        ("cross_entropy", "softmax", [-5000, 5000], [1, 0], 10_000),
        ("cross_entropy", "logistic", [-5000, 5000], [1, 0], 10_000),
        ("cross_entropy_float32", "softmax", [-5000, 5000], [1, 0], 23 * math.log(2)),
        ("cross_entropy_float64", "logistic", [-5000, 0], [1, 0], 53 * math.log(2)),
        ("poisson", "exp", [0, math.log(3), 0], [0, 3, 2], 2 * math.log(2)),
    ],
)
def test_a_loss_is_what_its_name_says(loss, activation, logits, targets, expected):
    rows = np.array([logits], float), np.array([targets], float)
    assert_close(formulas.loss_and_delta(loss, activation, *rows)[0], [expected], 1e-12)


def test_label_smoothing_spreads_its_share_over_the_classes():
    one_hot = np.array([[1.0, 0, 0, 0]])
    assert_close(formulas.smoothed(one_hot, "softmax", 0.2), [[0.85, 0.05, 0.05, 0.05]], 1e-15)
    assert_close(formulas.smoothed(one_hot, "logistic", 0.2), [[0.9, 0.1, 0.1, 0.1]], 1e-15)


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize(("bunch_scale", "power"), [("sqrt", 0.5), ("mean", 1), ("sum", 0)])
def test_sgd_is_the_documented_rule(bunch_scale, power, nesterov):
    rate, momentum, decay, l2 = 0.05, 0.7, 0.01, 0.1
    optimizer = ab.SGD(rate, momentum, decay, bunch_scale, l2=l2, nesterov=nesterov)
    case = Case("3 inputs 2 linear", "mse", optimizer, bunch_size=4, rows=11)
    x, y, _ = case.arrays()
    trainer = case.trainer("numpy", precision="float64")
    parameters = np.vstack(arrays_of(trainer.net))  # the bias is the last row
    velocity, decays = np.zeros_like(parameters), np.array([[1], [1], [1], [0]])
    for start in [0, 4, 8] * 2:
        bunch = np.column_stack([x, np.ones(11)])[start : start + 4]
        gradient = bunch.T @ (bunch @ parameters - y[start : start + 4])
        weights = decays * parameters
        descent = rate * (gradient / len(bunch) ** power + l2 * weights) + decay * weights
        velocity = momentum * velocity - descent
        parameters = parameters + (momentum * velocity - descent if nesterov else velocity)
    for _ in range(2):
        trainer.train_epoch(case.data(), shuffle=False)
    assert_close(np.vstack(arrays_of(trainer.net)), parameters, 1e-13)


def step_at(position, noise_key=7):
    steps = np.zeros(1, step_dtype(np.dtype(np.float64)))
    steps["position"], steps["noise_key"] = position, noise_key
    return steps[0]


def test_dropout_drops_its_share_and_keeps_the_mean():
    like = np.empty((400, 250))
    factors = formulas.dropout_factors(step_at(0), 0, 0.2, like)
    assert set(np.unique(factors)) == {0, 1.25}
    assert_close(factors.mean(), 1, 0.005)
    assert_close(factors.mean(axis=0), np.ones(250), 0.12)
    for other in (
        formulas.dropout_factors(step_at(0), 1, 0.2, like),
        formulas.dropout_factors(step_at(0, noise_key=8), 0, 0.2, like),
        formulas.dropout_factors(step_at(400), 0, 0.2, like),
        np.roll(factors, 1, axis=1),
    ):
        assert_close(np.corrcoef(factors.ravel(), other.ravel())[0, 1], 0, 0.015)


def test_input_noise_is_standard_normal():
    noise = formulas.input_noise(step_at(0), np.empty((400, 250)))
    moments = [np.mean(noise**power) for power in (1, 2, 3, 4)]
    assert_close(moments, [0, 1, 0, 3], np.array([0.015, 0.02, 0.05, 0.15]))


def test_noise_depends_on_the_position_and_not_on_the_bunch_size():
    case = Case("4 inputs 9 tanh 2 softmax", optimizer=ab.SGD(0), dropout=0.5, input_noise=1)
    losses = [
        train(replace(case, bunch_size=size), "numpy", precision="float64").losses
        for size in (1, 7)
    ]
    assert_close(*losses, 1e-12)
    assert len(set(losses[0])) == case.epochs  # the weights stand still, but the noise is new


def test_adamw_is_the_published_algorithm():
    adam = OPTIMIZERS["adamw"]
    case = Case("3 inputs 2 linear", "mse", adam, bunch_size=11, rows=11, epochs=6)
    x, y, _ = case.arrays()
    bunch, decays = np.column_stack([x, np.ones(11)]), np.array([[1], [1], [1], [0]])
    parameters = np.vstack(arrays_of(case.net())).astype(np.float64)
    mean = square = 0
    for step in range(1, 7):
        gradient = bunch.T @ (bunch @ parameters - y) / 11 + adam.l2 * decays * parameters
        mean = adam.beta1 * mean + (1 - adam.beta1) * gradient
        square = adam.beta2 * square + (1 - adam.beta2) * gradient**2
        spread = np.sqrt(square / (1 - adam.beta2**step)) + adam.epsilon
        parameters *= 1 - adam.learning_rate * adam.weight_decay * decays
        parameters -= adam.learning_rate * mean / (1 - adam.beta1**step) / spread
    assert_close(np.vstack(train(case, "numpy", precision="float64").weights), parameters, 1e-13)
