"""The output that shares the embedding's table, whole and sampled, on every backend."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

import april_bp as ab
from april_bp.backends.native.backend import instruction_sets
from april_bp.backends.plan import Bunches, step_dtype
from april_bp.backends.tied import Candidates, strata_edges
from april_bp.training.loop import Loop
from tests.trajectories import (
    OPTIMIZERS,
    Case,
    arrays_of,
    assert_close,
    assert_follows_reference,
    assert_same_bits,
    train,
)

WHOLE = Case(
    "3 inputs 150x20 embedding 70 tanh 150 tied",
    optimizer=OPTIMIZERS["adamw"],
    bunch_size=53,
    rows=120,
    epochs=2,
    labels=True,
    weighted=True,
    dropout=0.2,
)
SAMPLED = replace(WHOLE, topology="3 inputs 700x20 embedding 70 tanh 700/90 tied")
CASES = [
    WHOLE,
    SAMPLED,
    Case("2 inputs 5x3 embedding 5 tied", bunch_size=1, rows=9, labels=True),
    Case("1 inputs 40x130 embedding 40/6 tied", None, OPTIMIZERS["nesterov"], 7, 30, labels=True),
    Case("4 inputs 300x64 embedding 128 relu 270 silu 300/200 tied", None, OPTIMIZERS["momentum"],
         bunch_size=100, rows=130, epochs=1, labels=True, sliding=1),
]  # fmt: skip


def log_probabilities(net, x):
    """The whole net of WHOLE's kind, from its definition."""
    table, _, w1, b1, w2, b2, _, bias = (each.astype(np.float64) for each in arrays_of(net))
    hidden = np.tanh(table[x.astype(int)].reshape(len(x), -1) @ w1 + b1)
    return log_softmax((hidden @ w2 + b2) @ table.T + bias, axis=1)


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("fused", [True, False])
def test_training_follows_the_reference(backend, fused, case):
    is_fused = fused and backend in ("native", "cupy")
    assert_follows_reference(case, backend, fused=fused, path="fused" if is_fused else None)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("words", "output", "bunch_size", "path"),
    [
        (6572, "6572", 256, "fused"),
        (6572, "6572/1000", 256, "fused"),
        (20_001, "20001", 8, "fused"),  # more than a block holds, and than the parts' first span
        (20_001, "20001", 512, "graph"),
    ],
)
def test_a_gpu_follows_it_at_full_size_and_through_whole_graphs(words, output, bunch_size, path):
    topology = f"4 inputs {words}x64 embedding 256 tanh {output} tied"
    rows = 5 + bunch_size * (33 if path == "fused" else 2)  # a graph holds 16 steps
    case = replace(WHOLE, topology=topology, bunch_size=bunch_size, rows=rows, epochs=1)
    assert_follows_reference(case, "cupy", path=path)


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_every_instruction_set_and_crew_follows_it(instruction_set, threads, monkeypatch):
    monkeypatch.setenv("APRIL_BP_SIMD", instruction_set)
    for case in CASES:
        assert_follows_reference(case, "native", path="fused", threads=threads)


@pytest.mark.parametrize("case", [WHOLE, SAMPLED], ids=str)
def test_the_reference_gradient_is_the_slope_of_its_loss(case):
    trainer, data = replace(case, dropout=0.0).trainer("numpy", precision="float64"), case.data()
    examples = trainer._state.training_examples(data)
    runner, rows = trainer._loop.prepare(examples.inputs), np.arange(50, dtype=np.int32)
    with trainer._state.weights() as block:
        gradient = runner.gradient(block, examples, rows)[1].copy()
        direction, sums = np.random.default_rng(0).standard_normal(len(gradient)), []
        for change in (1e-6, -2e-6):
            block.modify()[:] += change * direction
            sums.append(runner.gradient(block, examples, rows)[0].sum())
    assert (sums[0] - sums[1]) / 2e-6 == pytest.approx(gradient @ direction, rel=1e-6)


@pytest.mark.parametrize("case", [WHOLE, SAMPLED], ids=str)
@pytest.mark.parametrize("offset", [0, -200, 200])
def test_answers_are_normalised_over_all_words(backend, case, offset):
    net, (x, y, weights) = case.net(), case.arrays()
    *others, (nothing, bias) = net.get_weights()
    net.set_weights([*others, (nothing, bias + offset)])
    expected = log_probabilities(net, x)
    y[::2] = expected.argmax(axis=1)[::2]
    assert_close(net.forward(x, backend), np.exp(expected), 1e-4 * np.exp(expected))
    measured = case.trainer(backend, net).evaluate(ab.Dataset(x, y, weights))
    losses, is_wrong = -expected[np.arange(len(y)), y], expected.argmax(axis=1) != y
    assert measured.loss == pytest.approx(np.average(losses, weights=weights), abs=1e-4)
    assert measured.error == pytest.approx(np.average(is_wrong, weights=weights))


@pytest.mark.parametrize("far", [slice(None), slice(0, 16), slice(16, 32)])
def test_logits_far_from_zero_train_alike(backend, far):
    def trained(name, **options):
        net = WHOLE.net()
        *others, (nothing, bias) = net.get_weights()
        bias[far] += 120
        net.set_weights([*others, (nothing, bias)])
        return WHOLE.trainer(name, net, **options).train_epoch(WHOLE.data()), arrays_of(net)[0]

    (loss, table), expected = trained(backend, threads=2), trained("numpy", precision="float64")
    assert loss == pytest.approx(expected[0], rel=1e-5)
    assert_close(table, expected[1], 1e-5)


@pytest.mark.parametrize("case", [WHOLE, SAMPLED], ids=str)
def test_bits_do_not_depend_on_stretches_or_pickling(backend, case, monkeypatch):
    expected = train(case, backend, threads=2).weights
    monkeypatch.setattr(Loop, "stretch_steps", 1)
    trainer = train(replace(case, epochs=1), backend, threads=2).trainer
    trainer = pickle.loads(pickle.dumps(trainer))
    trainer.train_epoch(case.data())
    assert_same_bits(arrays_of(trainer.net), expected)


def test_the_candidates_estimate_the_sum_over_all_words_without_bias():
    trainer, targets = SAMPLED.trainer("numpy"), np.array([0, 5, 5, 300, 699], np.int32)
    softmax = trainer._loop.backend.tied_softmax(trainer.net._topology.tied)
    count, shares, draws = softmax.shape.candidates(5), np.zeros(700), 4000
    out = Candidates(
        np.empty(count, int), np.empty((count, 1)), np.empty(count), np.empty(5, int), None, None
    )
    bunch = Bunches(np.arange(5), np.zeros(1, step_dtype(np.dtype("f4"))), None)
    for position in range(draws):
        bunch.steps["position"] = position
        softmax.draw(np.zeros((700, 1)), np.zeros(700), targets, bunch, out)
        np.add.at(shares, out.ids, np.exp(out.bias) / draws)
        assert (out.ids[out.labels] == targets).all()
    sizes = np.diff(softmax.edges).repeat(np.diff(softmax.edges))
    assert_close(shares, np.ones(700), 5 * np.sqrt((sizes - 1) / draws) + 1e-9)
    assert_close(shares[targets], np.ones(5), 1e-9)


@pytest.mark.parametrize(("words", "most"), [(3, 2), (64, 7), (700, 90), (100_000, 2000)])
def test_strata_cover_the_words(words, most):
    edges = strata_edges(words, most)
    assert (edges[0], edges[1], edges[-1]) == (0, 1, words)
    assert 0.8 * most <= len(edges) - 1 <= most


def test_no_matrix_of_rows_by_words_is_held():
    ids = np.random.default_rng(0).integers(100_000, size=514)
    net, data = ab.MLP("2 inputs 100000x4 embedding 100000/100 tied"), ab.Windows(ids, ids[2:], 2)
    trainer = ab.Trainer(net, bunch_size=256, backend="numpy")
    tracemalloc.start()
    try:
        trainer.train_epoch(data)
        trainer.evaluate(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 256 * 100_000 * 4 / 3


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        ("4 inputs 9 tied", "shares the table of an embedding"),
        ("4 inputs 8x3 embedding 9 tied", "as many ids"),
        ("4 inputs 9x3 embedding 9 tied 2 softmax", "only be the last"),
        ("4 inputs 9x3 embedding 9/9 tied", "fewer than words"),
        ("4 inputs 9x3 embedding 9/3 tied", "at least 4 samples"),
        ("4 inputs 9x3 embedding 9/x tied", "a number of samples"),
        ("4 inputs 1x3 embedding 1 tied", "always 1"),
    ],
)
def test_a_wrong_topology_is_explained(topology, message):
    with pytest.raises(ab.AprilError, match=message):
        ab.MLP(topology)


def test_what_a_tied_output_cannot_do_is_refused():
    net = WHOLE.net()
    for settings in ({"loss": "mse"}, {"label_smoothing": 0.1}):
        with pytest.raises(ab.AprilError, match="trained by cross_entropy"):
            ab.Trainer(net, **settings)
    with pytest.raises(ab.AprilError, match="y must be 1-D"):
        ab.Trainer(net, backend="numpy").train_epoch(replace(WHOLE, labels=False).data())
