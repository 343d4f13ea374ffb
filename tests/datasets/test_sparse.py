"""Sparse rows train as their matrix does in float64, and are never laid out on a CPU."""

import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import april_bp as ab
from april_bp.backends import registry
from april_bp.backends.native.backend import instruction_sets
from april_bp.datasets.subset import Subset
from april_bp.sklearn import MLPClassifier
from april_bp.training.loop import Loop
from tests.command_line import april_bp
from tests.trajectories import (
    OPTIMIZERS,
    Case,
    assert_close,
    assert_follows_reference,
    assert_same_bits,
    train,
)


@dataclass(frozen=True)
class SparseCase(Case):
    """Only its float64 reference gets the dense matrix."""

    density: float = 0.05
    epochs: int = 2

    def trainer(self, backend, net=None, **options):
        vars(self)["is_reference"] = options.get("precision") == "float64"
        return super().trainer(backend, net, **options)

    def data(self):
        x, y, weights = self.arrays()
        return ab.Dataset(x if self.is_reference else sparse.csr_array(x), y, weights)


FUSED = [
    SparseCase("200 inputs 16 relu 3 softmax", None, OPTIMIZERS["adamw"], labels=True),
    SparseCase("90 inputs 133 tanh 70 silu 2 linear", bunch_size=19, dropout=0.2, weighted=True),
    SparseCase("70 inputs 5 logistic", None, OPTIMIZERS["nesterov"], bunch_size=1),
    SparseCase("2 inputs 67 softmax", bunch_size=61, density=0.0),
]
OTHERS = [
    replace(FUSED[0], input_noise=0.1),
    replace(FUSED[0], clip_norm=0.1),
    replace(FUSED[0], distortion=ab.Distortion((10, 20), rotation=20)),
]


@pytest.mark.parametrize("case", FUSED + OTHERS, ids=str)
def test_every_backend_follows_the_dense_reference(backend, case):
    run = assert_follows_reference(case, backend)
    x, net = case.arrays()[0], run.trainer.net
    assert_close(net.forward(sparse.csc_matrix(x), backend), net.forward(x, "numpy"), 1e-5)


@pytest.mark.gpu
def test_a_gpu_takes_them_in_shards(monkeypatch):
    monkeypatch.setattr("april_bp.datasets.shards.SHARD_VALUES", 200 * 20)
    assert_follows_reference(FUSED[0], "cupy")


def test_auto_trains_on_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(registry, "resolve", lambda name, *_: name.replace("auto", "scipy"))
    trainer = ab.Trainer(ab.MLP("3000 inputs 2 softmax"))
    trainer._loop.backend.side = "a GPU"
    trainer.train_epoch(ab.Dataset(*words(20)))
    assert trainer.execution.backend == "native"


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize("threads", [1, 3])
def test_the_native_bits_do_not_depend_on_the_stretches(instruction_set, threads, monkeypatch):
    monkeypatch.setenv("APRIL_BP_SIMD", instruction_set)
    for case in FUSED:
        assert_follows_reference(case, "native", path="fused", threads=threads)
        whole = train(case, "native", threads=threads)
        with monkeypatch.context() as patch:
            patch.setattr(Loop, "stretch_steps", 2)
            assert_same_bits(train(case, "native", threads=threads).weights, whole.weights)


def words(rows, width=3000, seed=0):
    """Return rows of five rare inputs, and one of the first two that tells the class."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    columns = np.column_stack([y, random.integers(2, width, (rows, 5))]).astype(np.int32)
    edges = np.arange(0, columns.size + 1, 6, dtype=np.int32)
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), edges), (rows, width)), y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_no_bunch_is_laid_out(backend, solver):
    x, y = words(400, 30_000)  # a bunch would take 24 MB
    estimator = MLPClassifier((), solver=solver, max_iter=2, backend=backend, random_state=0)
    tracemalloc.start()
    estimator.fit(x, y).predict(x)
    ab.MLP("30000 inputs 2 softmax").forward(x, backend)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6


def test_any_format_and_repeated_places_give_their_matrix():
    x = sparse.csr_array(([1, 2, 3], [2, 0, 2], [0, 3, 3]), (2, 4))
    for given in (x, x.tocoo(), sparse.lil_matrix(x.toarray())):
        data = ab.Dataset(given, [0, 1])
        assert_array_equal(data.x.toarray(), [[2, 0, 4, 0], [0] * 4])
        assert_array_equal(Subset(data, np.array([1, 0])).x, [[0] * 4, [2, 0, 4, 0]])
    assert_array_equal(x.indices, [2, 0, 2])
    assert ab.MLP("4 inputs 3 tanh").forward(x[:0]).shape == (0, 3)


def test_a_matrix_s_spare_room_is_no_change():
    x = sparse.csr_array(np.eye(3))
    x.data, x.indices = np.r_[x.data, np.nan], np.r_[x.indices, 0].astype(x.indices.dtype)
    trainer = ab.Trainer(ab.MLP("3 inputs 3 softmax"), backend="numpy")
    spare, tight = (ab.Dataset(each, [0, 1, 2]) for each in (x, np.eye(3)))
    assert trainer.evaluate(spare) == trainer.evaluate(tight)


def test_a_changed_matrix_needs_a_refresh():
    x, net = sparse.csc_array(np.eye(4)), ab.MLP("4 inputs 3 tanh")
    data = ab.Dataset(x, np.zeros(4))
    x *= 2
    with pytest.raises(ValueError, match=r"refresh\(\)"):
        net.forward(data)
    data.refresh()
    assert_allclose(net.forward(data), net.forward(2 * np.eye(4)))


@pytest.mark.parametrize(
    ("topology", "values", "columns", "message"),
    [
        ("4 inputs 1 linear", [1, np.nan], [0, 3], r"x\[1, 3\] is nan"),
        ("4 inputs 1 linear", [1e39, 1], [0, 3], r"x\[0, 0\] is 1e\+39"),
        ("4 inputs 1 linear", [1, 1j], [0, 3], "must hold real numbers"),
        ("4 inputs 1 linear", [1, 1], [0, 4], "not a sound sparse matrix"),
        ("5 inputs 1 linear", [1, 1], [0, 3], "5 inputs, but x has 4 columns"),
        ("4 inputs 3x2 embedding 1 linear", [1, 1], [0, 3], "takes ids"),
        ("4 inputs 3 gru 1 linear", [1, 1], [0, 3], "the net is recurrent|toarray"),
    ],
)
def test_bad_matrices_are_refused(topology, values, columns, message):
    with pytest.raises(ValueError, match=message):
        ab.MLP(topology).forward(sparse.csr_array((values, columns, [0, 1, 2]), (2, 4)))


def test_a_wide_libsvm_file_stays_sparse_from_training_to_prediction(tmp_path):
    (x, y), (new, answers) = words(300, 150_000), words(50, 160_000, seed=1)
    files = [str(tmp_path / name) for name in ("train.svm", "new.svm", "short.svm")]
    for rows, labels, path in zip((x, new, new[:, :2]), (y, answers, answers), files, strict=True):
        dump_svmlight_file(rows, 2 * labels - 1, path, zero_based=False)
    flags = ["--hidden", "4", "--epochs", "8", "--test", files[1], "--out", tmp_path / "run"]
    outcome = april_bp("train", files[0], *flags)
    assert "inputs stay sparse" in outcome.err
    assert "of features above" in outcome.err
    model = ab.load(tmp_path / "run" / "model.safetensors")
    assert model.report.error == model.evaluate(files[1]).error == 0
    assert_array_equal(model.predict(files[2]), 2 * answers - 1)
    (tmp_path / "bad.svm").write_text("1 1:1\n1 7:inf\n")
    with pytest.raises(ValueError, match="row 2: 'feature 7' is inf"):
        model.predict(tmp_path / "bad.svm")
    with pytest.raises(ValueError, match="not for sparse inputs"):
        model.importance(files[1])


@pytest.mark.parametrize("folds", [{}, {"folds": 3}])
def test_train_takes_a_pair_with_a_wide_matrix(folds):
    (x, y), (new, answers), names = words(300), words(50, seed=1), np.array(["no", "yes"])
    model = ab.train((x, names[y]), quiet=True, **folds)
    assert_array_equal(model.predict(new), names[answers])
    assert sparse.issparse(model.transform(new))
    with pytest.raises(ValueError, match="has 9 inputs, but the net takes 3,000"):
        model.evaluate((new[:, :9], names[answers]))


def test_a_named_input_or_a_narrower_net_makes_columns_of_a_wide_file(tmp_path):
    dump_svmlight_file(*words(60, 1100), path := str(tmp_path / "train.svm"))
    assert "feature 1" in ab.train(path, ignore="feature 0", hidden=4, quiet=True).columns
    with pytest.raises(ValueError, match="the net has 9 inputs, but the table makes"):
        ab.train(path, topology="9 inputs 2 softmax")


def test_a_narrow_matrix_is_a_table_like_any_other():
    x, y = words(100, 30)
    one, other = (ab.train((each, y), epochs=5, folds=1, quiet=True) for each in (x, x.toarray()))
    assert_array_equal(one.predict_proba(x), other.predict_proba(x.toarray()))
