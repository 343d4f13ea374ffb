"""Evaluation in pieces gives what evaluation at once does, and never holds all outputs."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import april_bp as ab
from april_bp.models import confusion
from april_bp.nn import pieces

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(3, size=(101, 4)).astype(np.float32)  # with equal rows, whose scores tie
LABELS, FLAGS = RANDOM.integers(6, size=101), RANDOM.random((101, 7)) < 0.3
WEIGHTS = RANDOM.integers(3, size=101)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("output", "y"), [("softmax", LABELS), ("logistic", FLAGS)])
def test_pieces_add_up_to_the_whole(backend, output, y, weights, monkeypatch):
    monkeypatch.setattr("april_bp.datasets.shards.SHARD_VALUES", 160)
    net = ab.MLP(f"4 inputs 7 {output}")
    net.set_weights([(np.round(8 * w) / 8, b) for w, b in net.get_weights()])  # sums are exact
    trainer = ab.Trainer(net, backend=backend)
    for data in (
        ab.Dataset(X, y, weights),
        ab.Windows(X.reshape(-1, 2)[:102], y, 2, weights),
        ab.Dataset(sparse.csr_array(X), y, weights),
    ):
        whole = vars(trainer.evaluate(data, roc_auc=True))
        report = ab.Model(net).evaluate(data, backend=backend)
        with monkeypatch.context() as patch:
            patch.setattr(pieces, "PIECE_VALUES", 1)
            assert len(list(net._logits(data, backend))) > 7
            assert vars(trainer.evaluate(data, roc_auc=True)) == pytest.approx(whole)
            in_pieces = ab.Model(net).evaluate(data, backend=backend)
        assert (str(in_pieces), in_pieces.confusion) == (str(report), report.confusion)


def test_a_sparse_confusion_reads_as_the_lists_do(monkeypatch):
    model, data = ab.Model(ab.MLP("4 inputs 40 softmax")), ab.Dataset(X, LABELS)
    dense = model.evaluate(data)
    monkeypatch.setattr(confusion, "MAX_DENSE_CLASSES", 39)
    report = pickle.loads(pickle.dumps(model.evaluate(data)))
    assert (report, str(report)) == (dense, str(dense))
    assert report.confusion != dense.confusion[::-1]
    assert (report.confusion[-38], report.confusion[1:3]) == (
        dense.confusion[2],
        dense.confusion[1:3],
    )
    assert report.as_dict() == dense.as_dict()
    monkeypatch.setattr(confusion, "MAX_LISTED_CLASSES", 39)
    matrix = np.array(report.confusion)
    cells = json.loads(json.dumps(report.as_dict()))["confusion_cells"]
    assert cells == [[*place, matrix[*place]] for place in np.argwhere(dense.confusion).tolist()]


def test_neither_the_outputs_nor_the_confusion_are_held_whole(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_VALUES", 1 << 17)
    rows, classes = 1500, 3000
    net = ab.MLP(f"4 inputs {classes} softmax")
    data = ab.Dataset(RANDOM.random((rows, 4)), RANDOM.integers(50, size=rows))
    trainer, model = ab.Trainer(net, backend="numpy"), ab.Model(net)
    tracemalloc.start()
    try:
        trainer.evaluate(data, roc_auc=True)
        report = model.evaluate(data)
        str(report)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * rows * classes
