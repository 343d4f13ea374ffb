"""APRIL's recorded XOR run, and faults that other trainers have had, on every backend."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import DataError
from tests.trajectories import Case, arrays_of, assert_close, assert_same_bits, train
from tests.trajectory_cases import EVERYTHING, PLAIN

both_paths = pytest.mark.parametrize("fused", [True, False], ids=["fused", "blas"])

XOR_X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
XOR_Y = np.array([[0], [1], [1], [0]], np.float32)


def april_xor(backend, loss, **options):
    net = ab.MLP("2 inputs 2 logistic 1 logistic")
    net.set_weights([([[-1.2, 4], [1, -4]], [-0.5, -2]), ([[2], [2]], [-1])])
    optimizer = ab.SGD(learning_rate=0.4, momentum=0.1, weight_decay=1e-5)
    return ab.Trainer(net, optimizer, loss=loss, bunch_size=4, backend=backend, **options)


def assert_repeats_aprils_xor_run(backend, bound, **options):
    def assert_outputs(recorded):
        assert_close(trainer.net.forward(XOR_X, backend=backend)[:, 0], recorded, bound)

    data = ab.Dataset(XOR_X, XOR_Y)
    trainer = april_xor(backend, "mse", **options)
    assert_outputs([0.4983718, 0.5621430, 0.7446967, 0.4755271])
    trainer.train_epoch(ab.Dataset(XOR_X[:1], XOR_Y[:1]))
    assert_outputs([0.4807028, 0.5442083, 0.7319054, 0.4582981])
    trainer.train_epoch(ab.Dataset(XOR_X[1:2], XOR_Y[1:2]))
    assert_outputs([0.4953262, 0.5627792, 0.7413028, 0.4748043])

    trainer = april_xor(backend, "mse", **options)
    trainer.train_epoch(data)
    assert_outputs([0.4923429, 0.5563270, 0.7404590, 0.4682826])
    trainer.train_epoch(data)
    assert_outputs([0.4862081, 0.5504538, 0.7361582, 0.4609244])

    trainer = april_xor(backend, "cross_entropy", **options)
    losses = [trainer.train_epoch(data) for _ in range(3)]
    assert_close(losses, [0.5515087, 0.5435146, 0.5373058], bound)


@both_paths
def test_aprils_xor_run(backend, fused):
    assert_repeats_aprils_xor_run(backend, 1e-6, fused=fused)


def test_aprils_xor_run_in_float64():
    assert_repeats_aprils_xor_run("numpy", 1.5e-7, precision="float64")


def test_aprils_xor_run_to_its_end(backend):
    trainer = april_xor(backend, "cross_entropy")
    # Each bunch is the four rows, so one pass over them repeated takes 29,997 epochs' steps.
    repeated = ab.Dataset(np.tile(XOR_X, (29_997, 1)), np.tile(XOR_Y, (29_997, 1)))
    trainer.train_epoch(repeated, shuffle=False)
    assert trainer.train_epoch(ab.Dataset(XOR_X, XOR_Y)) == pytest.approx(0.000952, rel=0.01)


@pytest.mark.parametrize("bunch_size", range(1, 9))
def test_a_short_last_bunch_counts_like_any_other_row(backend, bunch_size):
    def run(last_loss, learning_rate):
        net = ab.MLP("1 inputs 1 linear")
        net.set_weights([([[0.0]], [0.0])])
        data = ab.Dataset(np.ones((5, 1)), np.sqrt(2 * np.array([1, 1, 1, 1, last_loss])))
        trainer = ab.Trainer(net, ab.SGD(learning_rate), bunch_size=bunch_size, backend=backend)
        return trainer.train_epoch(data, shuffle=False), trainer.evaluate(data).loss, net

    assert run(11, learning_rate=0)[:2] == pytest.approx((3, 3), rel=1e-6)
    weights = [arrays_of(run(last_loss, 0.1)[2])[0].item() for last_loss in (11, 12)]
    assert weights[1] - weights[0] > 1e-3


def test_a_column_of_targets_may_be_one_dimensional(backend):
    case = Case("1 inputs 1 linear", bunch_size=1)
    x, y, _ = case.arrays()
    trainers = [case.trainer(backend) for _ in range(2)]
    for trainer, targets in zip(trainers, (y, y[:, 0]), strict=True):
        trainer.train_epoch(ab.Dataset(x, targets))
    assert_same_bits(*(arrays_of(trainer.net) for trainer in trainers))


def test_labels_train_as_their_one_hot_matrix_does(backend):
    x, y, _ = PLAIN.arrays()
    trainers = [PLAIN.trainer(backend) for _ in range(2)]
    for trainer, targets in zip(trainers, (y, np.eye(3)[y]), strict=True):
        trainer.train_epoch(ab.Dataset(x, targets))
    for one, other in zip(*(arrays_of(trainer.net) for trainer in trainers), strict=True):
        assert_close(one, other, 1e-6)


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_a_copied_trainer_learns_exactly_as_the_original(backend, clone):
    original, data = EVERYTHING.trainer(backend), EVERYTHING.data()
    original.train_epoch(data)
    twin, at_the_copy = clone(original), arrays_of(original.net)
    loss = original.train_epoch(data)
    assert_same_bits(arrays_of(twin.net), at_the_copy)
    assert twin.train_epoch(clone(data)) == loss
    assert_same_bits(arrays_of(twin.net), arrays_of(original.net))
    assert np.abs(arrays_of(twin.net)[0] - at_the_copy[0]).max() > 1e-3


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_a_copied_net_learns_exactly_as_the_original(backend, clone):
    original = train(PLAIN, backend).trainer.net
    twin = clone(original)
    for net in (original, twin):
        PLAIN.trainer(backend, net).train_epoch(PLAIN.data())
    assert_same_bits(arrays_of(twin), arrays_of(original))


@both_paths
def test_sample_weights_that_are_all_equal_change_nothing(backend, fused):
    x, y, _ = PLAIN.arrays()
    results = []
    for weights in (None, np.ones(len(x)), np.full(len(x), 7.0)):
        trainer = PLAIN.trainer(backend, fused=fused)
        loss = trainer.train_epoch(ab.Dataset(x, y, weights))
        results.append([loss, *arrays_of(trainer.net)])
    assert_same_bits(results[1], results[0])
    assert_same_bits(results[2], results[0])


@both_paths
def test_a_bunch_of_weightless_rows_teaches_nothing(backend, fused):
    x, y, weights = EVERYTHING.arrays()
    weights[:8] = 0
    results = []
    for labels in (y, np.concatenate([(y[:8] + 1) % 5, y[8:]])):
        trainer = EVERYTHING.trainer(backend, fused=fused)
        loss = trainer.train_epoch(ab.Dataset(x, labels, weights), shuffle=False)
        results.append([loss, *arrays_of(trainer.net)])
    assert_same_bits(*results)


@both_paths
@pytest.mark.parametrize("hidden", ["linear", "relu"])
def test_divergence_is_reported_with_its_time(backend, fused, hidden):
    case = Case(f"4 inputs 8 {hidden} 1 linear", "mse", ab.SGD(10), rows=4000)
    x, y, _ = case.arrays()
    with pytest.raises(ab.DivergedError, match=r"diverged in epoch 1, by bunch \d:"):
        case.trainer(backend, fused=fused).train_epoch(ab.Dataset(x + 1e6, y))


def test_nan_input_is_not_called_divergence():
    with pytest.raises(DataError, match=r"x\[1, 0\] is NaN"):
        ab.Dataset([[0.0], [np.nan]], [0, 1])


@both_paths
@pytest.mark.filterwarnings("ignore:weight_decay shrinks")  # here it is meant to wipe them out
@pytest.mark.parametrize(
    "optimizer",
    [ab.SGD(0.01, 0.9), ab.SGD(0.01, 0.9, 0.03, nesterov=True), ab.AdamW(beta2=0.97)],
    ids=["momentum", "nesterov-with-decay", "adamw"],
)
def test_inputs_that_go_silent_leave_no_subnormals(backend, fused, optimizer):
    case = Case("6 inputs 5 tanh 2 softmax", optimizer=optimizer, bunch_size=1, rows=3000)
    x, y, _ = case.arrays()
    x[1:, :4] = 0
    trainer = case.trainer(backend, fused=fused)
    trainer.train_epoch(ab.Dataset(x, y), shuffle=False)
    for values in (*arrays_of(trainer.net), trainer._state.optimizer_state.read()):
        assert ((values == 0) | (np.abs(values) >= np.finfo(np.float32).tiny)).all()


def test_a_tiny_net_takes_one_thread(cpu_backend):
    assert april_xor(cpu_backend, "mse").execution.threads == 1


def test_the_seed_decides_the_row_order(backend):
    def losses(seed, shuffle):
        trainer = replace(PLAIN, seed=seed).trainer(backend, PLAIN.net())
        return [trainer.train_epoch(PLAIN.data(), shuffle=shuffle) for _ in range(2)]

    assert losses(1, True) == losses(1, True) != losses(2, True)
    assert losses(1, False) == losses(2, False)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_initial_weights_are_glorots_or_hes(activation):
    ((weights, bias),) = ab.MLP(f"200 inputs 100 {activation}").get_weights()
    limit = np.sqrt(6 / (200 if activation == "relu" else 300))
    quartiles = np.quantile(weights, [0, 0.25, 0.5, 0.75, 1]) / limit
    assert_close(quartiles, [-1, -0.5, 0, 0.5, 1], 0.02)
    assert not bias.any()
