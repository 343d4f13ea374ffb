"""Every source gives what the same rows give as a matrix, wherever a Dataset goes."""

import copy
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import april_bp as ab
from april_bp.backends.memory import MemoryBlock
from april_bp.backends.rows import Rows
from april_bp.datasets import Splits
from april_bp.datasets.source import FLOAT32, Source
from tests.small_problem import rich_trainer, weights_of

RANDOM = np.random.default_rng(0)
SERIES = RANDOM.normal(size=(90, 4)).astype(np.float32)
IMAGE = RANDOM.normal(size=(12, 20)).astype(np.float32)
CORNERS = RANDOM.integers((10, 13), size=(67, 2))
Y = np.arange(67) % 3
TOPOLOGY = "24 inputs 9 tanh 3 softmax"

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")


class Patches(Source):
    """A source of the test's own: the 3 x 8 patches of an image that have the given corners."""

    def __init__(self, image, corners, y):
        self._corners = corners
        super().__init__(image, y, None)

    def _check_base(self):
        assert len(self._corners) == len(self._y)

    def _rows(self, base):
        line = base.shape[1]
        offsets = MemoryBlock.of(self._corners @ np.array([line, 1]))
        return Rows(base, len(self), 24, 0, offsets, runs=3, run_stride=line)


def windows(series, length):
    rows = sliding_window_view(series.ravel(), 24)[:: series[0].size][: len(Y)]
    return ab.Windows(series, Y, length=length), rows


@pytest.fixture(params=["one channel", "two channels", "four channels", "patches", "sparse"])
def source_and_matrix(request, monkeypatch):
    monkeypatch.setattr("april_bp.datasets.shards.SHARD_VALUES", 24 * 20)
    rare = SERIES.reshape(-1, 24)[np.arange(67) % 15] * (RANDOM.random((67, 24)) < 0.2)
    source, matrix = {
        "one channel": lambda: windows(SERIES[:, 0].astype(np.float64), 24),
        "two channels": lambda: windows(SERIES[:, :2].copy(), 12),
        "four channels": lambda: windows(SERIES, 6),
        "patches": lambda: (
            Patches(IMAGE, CORNERS, Y),
            [IMAGE[top : top + 3, left : left + 8].ravel() for top, left in CORNERS],
        ),
        "sparse": lambda: (ab.Dataset(csr_array(rare), Y), rare),
    }[request.param]()
    return source, ab.Dataset(matrix, Y)


@pytest.mark.parametrize("fused", [True, False])
def test_training_gives_the_bits_of_the_matrix(source_and_matrix, backend, fused):
    ours, theirs = (rich_trainer(backend, topology=TOPOLOGY, fused=fused) for _ in range(2))
    if fused and backend == "native" and source_and_matrix[0]._inputs(FLOAT32).is_sparse:
        theirs = rich_trainer(backend, topology=TOPOLOGY, fused=False)  # as noise fills the zeros
    for trainer, data in zip((ours, theirs), source_and_matrix, strict=True):
        trainer.fit(data, epochs=3)
    assert_array_equal(weights_of(ours), weights_of(theirs))
    assert ours.execution == theirs.execution


def test_evaluation_and_prediction_are_those_of_the_matrix(source_and_matrix, backend, monkeypatch):
    monkeypatch.setattr("april_bp.nn.backprop.FORWARD_VALUES", 1000)
    (source, matrix), trainer = source_and_matrix, rich_trainer(backend, topology=TOPOLOGY)
    model = ab.Model(trainer.net)
    for x in (source.x, model.transform(source)):
        assert_array_equal(csr_array(x).toarray(), matrix.x)
    expected = model.predict_proba(matrix.x)
    assert_allclose(model.predict_proba(source, backend=backend), expected, atol=1e-6)
    assert trainer.evaluate(source).loss == pytest.approx(trainer.evaluate(matrix).loss)
    assert model.evaluate(source, backend=backend).confusion == model.evaluate(matrix).confusion


def test_a_run_resumes_on_a_copy_of_its_source_alone(source_and_matrix, tmp_path):
    def fit(data, epochs, **options):
        trainer = rich_trainer("native", topology=TOPOLOGY)
        trainer.fit(data, epochs=epochs, **options)
        return weights_of(trainer)

    (source, matrix), kept = source_and_matrix, {"checkpoint": tmp_path / "run", "resume": True}
    fit(source, 1, **kept)
    with pytest.raises(ValueError, match="the training data has other inputs"):
        fit(matrix, 3, **kept)
    assert_array_equal(fit(pickle.loads(pickle.dumps(source)), 2, **kept), fit(source, 2))
    assert_array_equal(fit(copy.deepcopy(source), 3, **kept), fit(source, 3))


def test_the_same_series_cut_otherwise_is_other_data():
    one, other = (ab.Windows(SERIES.reshape(-1, n), Y, 24 // n) for n in (2, 4))
    assert one._fingerprint() != other._fingerprint()


def test_train_and_sweep_take_windows(tmp_path):
    source, rows = windows(SERIES.astype(np.float64), 6)
    options = {"hidden": 5, "epochs": 2, "backend": "native"}
    expected = ab.train(ab.Dataset(rows, Y), quiet=True, **options).predict_proba(rows)
    assert_array_equal(ab.train(source, quiet=True, **options).predict_proba(source), expected)
    results = ab.sweep(Splits(source, test=source), {"seed": [0]}, out=tmp_path, **options)
    assert_array_equal(results.model.predict_proba(source), expected)


def test_windows_are_never_laid_out(cpu_backend, tmp_path):
    series = np.sin(np.arange(40_000, dtype=np.float32))
    trainer = ab.Trainer(ab.MLP("1000 inputs 1 linear"), ab.SGD(1e-4), backend=cpu_backend)
    tracemalloc.start()
    data = ab.Windows(series, series[1000:], 1000)  # 156 MB as a matrix
    trainer.fit(data, validation=data, epochs=1, checkpoint=tmp_path / "run")
    ab.Model(trainer.net).evaluate(data, backend=cpu_backend)
    pickled, peak = pickle.dumps(data), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(data.x, series)
    assert len(pickled) < 3 * series.nbytes
    assert peak < 25e6


@pytest.mark.parametrize(
    ("series", "rows", "length", "cause"),
    [
        (SERIES, 86, 6, "90 steps has 85 windows of length 6, but y has 86 rows"),
        (SERIES, 1, 91, "the series has 90 steps, too few for a length of 91"),
        (SERIES, 9, 0, "length must be at least 1"),
        (SERIES, 9, 2.5, "length must be a whole number"),
        (SERIES, 0, 6, "the data is empty"),
        (SERIES[:, :, None], 9, 6, "series must be (steps,) or (steps, channels)"),
        ([1, 2, np.nan], 1, 2, "series[2] is NaN"),
        (SERIES, 9, 5, "the net has 24 inputs, but a window has 20: 5 steps of 4 channels"),
    ],
)
def test_bad_windows_are_refused(series, rows, length, cause):
    with pytest.raises(ab.AprilError, match=re.escape(cause)):
        ab.MLP(TOPOLOGY).forward(ab.Windows(series, np.zeros(rows), length))


def test_a_changed_series_needs_a_refresh():
    series, net = SERIES.copy(), ab.MLP(TOPOLOGY)
    data = ab.Windows(series, Y, 6)
    series *= 2
    with pytest.raises(ValueError, match=r"refresh\(\)"):
        net.forward(data)
    data.refresh()
    assert_array_equal(net.forward(data), net.forward(2 * windows(SERIES, 6)[1]))
