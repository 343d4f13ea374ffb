"""Recurrent layers and gradient clipping: against PyTorch, on every backend, and in their files."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from april_bp.core import machine
from april_bp.core.errors import DataError, SettingError
from april_bp.datasets.subset import Subset
from april_bp.nn import backprop, pieces
from april_bp.nn.bagging import bag_topology, merge
from tests import DATA
from tests.recurrent_cases import CASES, STACKED
from tests.small_problem import during_stretch, weights_of
from tests.trajectories import Case, arrays_of, assert_follows_reference

TOPOLOGY = "3 inputs 6 gru 5 lstm 2 softmax"
X = np.random.RandomState(0).normal(size=(12, 7, 3)).astype(np.float32)
Y, LENGTHS = np.arange(12) % 2, np.arange(12) % 7 + 1
quietly = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")


@pytest.mark.parametrize("kinds", ["gru", "lstm", "gru lstm", "lstm lstm gru"])
@pytest.mark.parametrize("clip_norm", [None, 0.2])
def test_training_follows_pytorch(kinds, clip_norm):
    torch = pytest.importorskip("torch")
    kinds = kinds.split()
    net = ab.MLP(f"3 inputs {' '.join(f'5 {kind}' for kind in kinds)} 2 softmax")
    layers = [getattr(torch.nn, kind.upper())(5 if n else 3, 5) for n, kind in enumerate(kinds)]
    modules = torch.nn.ModuleList([*layers, torch.nn.Linear(5, 2)]).double()
    names = ("weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0")
    theirs = [getattr(each, name) for each in layers for name in names]
    theirs += modules[-1].parameters()
    for parameter, array in zip(theirs, arrays_of(net), strict=True):
        parameter.data = torch.tensor(array.T, dtype=torch.float64)

    options = {"bunch_size": 5, "clip_norm": clip_norm, "precision": "float64"}
    trainer = ab.Trainer(net, ab.SGD(0.5, bunch_scale="mean"), **options)
    trainer.train_epoch(ab.Dataset(X, Y, lengths=LENGTHS), shuffle=False)
    optimizer, norms = torch.optim.SGD(theirs, 0.5), []
    for rows in (slice(0, 5), slice(5, 10), slice(10, 12)):
        optimizer.zero_grad()
        x = torch.tensor(X[rows]).double()
        x = torch.nn.utils.rnn.pack_padded_sequence(x, LENGTHS[rows], True, enforce_sorted=False)
        for layer in layers:
            x, last = layer(x)
        logits = modules[-1]((last[0] if kinds[-1] == "lstm" else last)[0])
        torch.nn.functional.cross_entropy(logits, torch.tensor(Y[rows])).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(theirs, clip_norm or np.inf))
        optimizer.step()
    assert max(norms) > 0.2
    for array, parameter in zip(arrays_of(net), theirs, strict=True):
        # PyTorch adds 1e-6 to the length that it divides by.
        assert_allclose(array.T, parameter.detach().numpy(), atol=2e-6 if clip_norm else 1e-12)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_backend_follows_the_reference(case, backend):
    net = assert_follows_reference(case, backend).trainer.net
    data = case.data()
    assert_allclose(net.forward(data, backend), net.forward(data, "numpy"), atol=1e-5)


def test_it_follows_the_reference_without_our_kernels(backend):
    assert_follows_reference(STACKED, backend, fused=False)


def test_a_dense_net_is_clipped_too(backend):
    case = Case("6 inputs 9 tanh 2 linear", optimizer=ab.SGD(1, bunch_scale="mean"), bunch_size=61)
    run = assert_follows_reference(replace(case, clip_norm=0.01, epochs=1), backend)
    moved = [
        after - before for after, before in zip(run.weights, arrays_of(case.net()), strict=True)
    ]
    assert np.linalg.norm(np.hstack([m.ravel() for m in moved])) == pytest.approx(0.01, rel=1e-4)


def test_padding_counts_for_nothing(backend):
    padded, runs = np.where(np.arange(7)[:, None] < LENGTHS[:, None, None], X, 3e38), []
    for x in (X, padded):
        trainer = ab.Trainer(ab.MLP(TOPOLOGY), bunch_size=5, backend=backend)
        trainer.train_epoch(ab.Dataset(x, Y, lengths=LENGTHS))
        runs.append(weights_of(trainer))
    assert_array_equal(*runs)
    alone = [trainer.net.forward(X[[row], :n], backend)[0] for row, n in enumerate(LENGTHS)]
    assert_allclose(trainer.net.forward(padded, backend, lengths=LENGTHS), alone, atol=1e-6)


def test_one_trainer_takes_data_of_other_lengths_in_turn(backend):
    sets = [ab.Dataset(X, Y, lengths=LENGTHS), ab.Dataset(X, Y), ab.Dataset(X[:, :4], Y)]
    kept, net = ab.Trainer(ab.MLP(TOPOLOGY), backend=backend), ab.MLP(TOPOLOGY)
    for data in sets:
        kept.train_epoch(data, shuffle=False)
        ab.Trainer(net, backend=backend).train_epoch(data, shuffle=False)
    assert_array_equal(kept.net.forward(X), net.forward(X))


def test_rows_keep_their_lengths_when_they_are_taken_in_pieces(backend, monkeypatch):
    trainer, data = ab.Trainer(ab.MLP(TOPOLOGY), backend=backend), ab.Dataset(X, Y, lengths=LENGTHS)
    whole = trainer.evaluate(data).loss
    monkeypatch.setattr(pieces, "PIECE_VALUES", 1)
    monkeypatch.setattr(backprop, "FORWARD_VALUES", 500)
    assert trainer.evaluate(data).loss == pytest.approx(whole, rel=1e-6)


@quietly
def test_it_resumes_pickles_and_saves(backend, tmp_path, monkeypatch):
    whole, stopped, resumed = (STACKED.trainer(backend) for _ in range(3))
    data, kept = STACKED.data(), {"checkpoint": tmp_path / "checkpoint", "resume": True}
    whole.fit(data, epochs=3)
    during_stretch(monkeypatch, 2, stopped.interrupt)
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(data, epochs=3, **kept)
    resumed.fit(pickle.loads(pickle.dumps(data)), epochs=3, **kept)
    assert_array_equal(weights_of(pickle.loads(pickle.dumps(resumed))), weights_of(whole))

    ab.Model(resumed.net).save(tmp_path / "model")
    assert_array_equal(ab.load(tmp_path / "model").net.forward(data), whole.net.forward(data))
    other = ab.Dataset(data.x, data.y, STACKED.arrays()[2], lengths=np.full(len(data), 2))
    with pytest.raises(DataError, match="has other lengths"):
        STACKED.trainer(backend).fit(other, epochs=4, **kept)
    with pytest.raises(SettingError, match=r"clip_norm was 0\.3"):
        replace(STACKED, clip_norm=None).trainer(backend).fit(data, epochs=4, **kept)


def test_a_stored_model_still_opens():
    net = ab.load(DATA / "recurrent-model-v2.safetensors").net
    assert net.topology == TOPOLOGY
    assert_allclose(
        net.forward(X[:3], lengths=[7, 1, 4])[:, 0], [0.4630447, 0.495315, 0.4956799], atol=1e-6
    )


@pytest.mark.parametrize("topology", [TOPOLOGY, "3 inputs 4 lstm 5 gru 6 relu 2 softmax"])
def test_onnx_gives_the_same_answers(topology, tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    net = Case(topology).net()
    ab.Model(net).export(path := tmp_path / "net.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path)
    for given in ({}, {"lengths": LENGTHS}):
        (shares,) = session.run(["probabilities"], {"inputs": X, **given})
        assert_allclose(shares, net.forward(X, **given), atol=1e-6)


def test_train_gives_sequences_a_recurrent_net_that_learns():
    x = np.random.RandomState(1).normal(size=(300, 8, 2))
    lengths = np.arange(300) % 5 + 4
    y = (x[np.arange(300), lengths - 3, 0] > 0).astype(int)  # the third step from each row's end
    data = ab.Dataset(x, y, lengths=lengths)
    model = ab.train(data, optimizer="adamw", learning_rate=0.02, clip_norm=1, quiet=True)
    assert model.net.topology == "2 inputs 64 gru 2 softmax"
    assert np.mean(model.predict(x, lengths=lengths) == y) > 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ab.MLP("3 inputs 4 gru"), "a net ends in a dense layer"),
        (lambda: ab.MLP("3 inputs 4 tanh 4 gru 1 linear"), "'4 gru' reads steps, so it must"),
        (lambda: ab.Trainer(ab.MLP(TOPOLOGY), clip_norm=0), "clip_norm must be"),
        (lambda: ab.Dataset(X, Y, lengths=LENGTHS - 1), "lengths[0] is 0, but x has 7 steps"),
        (lambda: ab.Dataset(X, Y, lengths=LENGTHS + 1), "lengths[6] is 8"),
        (lambda: ab.Dataset(X, Y, lengths=LENGTHS + 0.5), "lengths[0] is 1.5"),
        (lambda: ab.Dataset(X, Y, lengths=LENGTHS * np.nan), "lengths[0] is nan"),
        (lambda: ab.Dataset(X, Y, lengths=LENGTHS[1:]), "lengths must be shaped (12,)"),
        (lambda: ab.Dataset(X[:, 0], Y, lengths=LENGTHS), "with lengths, x must be shaped"),
        (lambda: ab.Dataset([X[0], X[1, :4]], Y[:2]), "its rows differ in shape. Pad"),
        (lambda: ab.train((X, Y), topology=TOPOLOGY, quiet=True), "a recurrent net ab.Dataset"),
        (lambda: ab.Model(ab.MLP(TOPOLOGY)).importance(ab.Dataset(X, Y)), "reads sequences"),
        (lambda: ab.MLP(TOPOLOGY).forward(X[0]), "x must be shaped (rows, steps, 3), not (7, 3)"),
        (lambda: ab.MLP(TOPOLOGY).forward(ab.Dataset(X[:, 0], Y)), "but x has 3 columns"),
        (lambda: ab.MLP(TOPOLOGY).forward(X.swapaxes(1, 2)), "a row has 3 steps of 7 channels"),
        (lambda: ab.MLP("21 inputs 1 tanh").forward(ab.Dataset(X, Y)), "start with a gru or lstm"),
        (lambda: ab.MLP("3 inputs 1 tanh").forward(X[0], lengths=[1]), "go with a recurrent net"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((DataError, SettingError), match=re.escape(message)):
        call()


def test_rows_too_long_for_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory_limit", lambda: 10**6)
    trainer, x = ab.Trainer(ab.MLP(TOPOLOGY), backend="native"), np.zeros((12, 1000, 3))
    with pytest.raises(ab.AprilError, match="bunches of 12 rows of 1,000 steps needs"):
        trainer.train_epoch(ab.Dataset(x, Y))


def test_a_bag_gives_its_members_mean():
    members = [Case("3 inputs 6 gru 5 lstm 2 linear", seed=seed).net() for seed in range(3)]
    merge(members, bag := ab.MLP(str(bag_topology(members[0]._topology, 3))))
    mean = np.mean([net.forward(X, lengths=LENGTHS) for net in members], axis=0)
    fold = Subset(ab.Dataset(X, Y, lengths=LENGTHS), rows := np.array([9, 2, 4]))
    assert_allclose(bag.forward(fold), mean[rows], atol=1e-5)
