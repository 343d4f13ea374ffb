"""The embedding, and a layer of the test's own, from training to their files."""

import re
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from april_bp.core.errors import SettingError
from april_bp.core.storage import load_tensors
from april_bp.nn.layers import LAYERS
from april_bp.nn.layers.base import NO_BIAS, Layer, Parameter
from tests import DATA
from tests.command_line import april_bp
from tests.small_problem import during_stretch, weights_of
from tests.sweep_tools import stored
from tests.trajectories import Case, arrays_of, assert_follows_reference
from tests.trajectory_cases import EMBEDDED

TOPOLOGY = "2 inputs 12x8 embedding 32 tanh 3 softmax"
IDS = np.random.RandomState(0).randint(12, size=(600, 2))
CLASSES = (IDS[:, 0] * 7 % 12 // 4 + (IDS[:, 1] == 5)) % 3  # no line through the ids parts them


@dataclass(frozen=True)
class Scale(Layer):
    """y = x * s, with a learned s for each input."""

    inputs: int

    @classmethod
    def parse(cls, inputs, size, name):
        if size != str(inputs):
            raise SettingError(f"scale keeps the width of {inputs}")
        return cls(inputs)

    def __str__(self):
        return f"{self.inputs} scale"

    @property
    def outputs(self):
        return self.inputs

    @property
    def parameters(self):
        return Parameter((self.inputs,), decays=False), NO_BIAS

    def initialize(self, weights, stream):
        weights[0][:] = 1

    def forward(self, backend, weights, x, y, tape):
        backend.multiply(x, weights[0], y)

    def backward(self, backend, weights, x, dy, tape):
        backend.multiply(x, dy, x)
        backend.gemv(x, tape.ones, tape.gradients[0], transpose=True)

    def input_gradient(self, backend, weights, x, dy, tape):
        backend.multiply(dy, weights[0], x)


SCALED = Case("5 inputs 5 scale 9 tanh 9 scale 3 softmax", labels=True, dropout=0.2)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(LAYERS, "scale", Scale)


def test_a_new_layer_follows_the_reference_on_every_backend(backend):
    run = assert_follows_reference(SCALED, backend)
    assert np.abs(run.weights[0] - 1).min() > 1e-4


@pytest.mark.parametrize("case", [SCALED, EMBEDDED], ids=str)
def test_gradients_are_those_of_finite_differences(case):
    case = replace(case, optimizer=ab.SGD(1, bunch_scale="mean"), bunch_size=61, dropout=0.0)
    trainer, data = case.trainer("numpy", precision="float64"), case.data()
    before = arrays_of(trainer.net)
    trainer.train_epoch(data)
    random = np.random.default_rng(0)
    for index, (start, end) in enumerate(zip(before, arrays_of(trainer.net), strict=True)):
        direction, losses = random.normal(size=start.shape), []
        for sign in (1, -1):
            arrays = [*before[:index], start + sign * 1e-6 * direction, *before[index + 1 :]]
            trainer.net.set_weights(zip(arrays[::2], arrays[1::2], strict=True))
            losses.append(trainer.evaluate(data).loss)
        slope = (losses[0] - losses[1]) / 2e-6
        assert np.sum((start - end) * direction) == pytest.approx(slope, abs=1e-7)


@pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")
@pytest.mark.parametrize("case", [SCALED, EMBEDDED], ids=str)
def test_it_resumes_and_saves_on_every_backend(case, backend, tmp_path, monkeypatch):
    whole, stopped, resumed = (case.trainer(backend) for _ in range(3))
    data, kept = case.data(), {"checkpoint": tmp_path / "checkpoint", "resume": True}
    whole.fit(data, epochs=3)
    during_stretch(monkeypatch, 4, stopped.interrupt)
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(data, epochs=3, **kept)
    resumed.fit(data, epochs=3, **kept)
    assert_array_equal(weights_of(resumed), weights_of(whole))

    ab.Model(resumed.net).save(tmp_path / "model")
    loaded = ab.load(tmp_path / "model").net
    assert loaded.topology == case.topology
    assert_array_equal(loaded.forward(data, backend), whole.net.forward(data, backend))
    for kind in ("model", "checkpoint"):  # as the first release reads them
        with pytest.raises(ValueError, match="format 2, but this april_bp reads formats up to 1"):
            load_tensors(tmp_path / kind, kind, 1)


@pytest.mark.parametrize("rule", ["sgd", "adamw"])
@pytest.mark.parametrize("fused", [True, False])
def test_an_embedding_follows_pytorch(backend, fused, rule):
    torch = pytest.importorskip("torch")
    net = ab.MLP(TOPOLOGY)
    table, _, *dense = [torch.tensor(array, requires_grad=True) for array in arrays_of(net)]
    groups = [{"params": [table, *dense[::2]]}, {"params": dense[1::2], "weight_decay": 0}]
    if rule == "sgd":
        ours = ab.SGD(0.1, 0.9, bunch_scale="mean", l2=0.01)
        theirs = torch.optim.SGD(groups, 0.1, 0.9, weight_decay=0.01)
    else:
        ours = ab.AdamW(0.01, weight_decay=0.1, epsilon=1e-5)
        theirs = torch.optim.AdamW(groups, 0.01, weight_decay=0.1, eps=1e-5)
    trainer = ab.Trainer(net, ours, bunch_size=5, backend=backend, fused=fused)
    trainer.train_epoch(ab.Dataset(IDS[:100], CLASSES[:100]), shuffle=False)
    for rows in np.arange(100).reshape(-1, 5):
        theirs.zero_grad()
        x = torch.nn.functional.embedding(torch.tensor(IDS[rows]), table).flatten(1)
        logits = torch.tanh(x @ dense[0] + dense[1]) @ dense[2] + dense[3]
        torch.nn.functional.cross_entropy(logits, torch.tensor(CLASSES[rows])).backward()
        theirs.step()
    trained, empty, *rest = arrays_of(net)
    assert empty.shape == (0,)
    for actual, expected in zip([trained, *rest], [table, *dense], strict=True):
        assert_allclose(actual, expected.detach().numpy(), atol=2e-5)


def test_a_table_that_starts_at_zero_learns(backend):
    case, runs = replace(EMBEDDED, bunch_size=2), []
    for name, options in ((backend, {}), ("numpy", {"precision": "float64"})):
        trainer = case.trainer(name, **options)
        (table, empty), *dense = trainer.net.get_weights()
        trainer.net.set_weights([(0 * table, empty), *dense])
        trainer.train_epoch(case.data())
        runs.append(trainer.net.get_weights()[0][0])
    assert np.abs(runs[1]).max() > 1e-3
    assert_allclose(*runs, atol=1e-7)


@pytest.mark.parametrize("wrong", [12, -1, 2.5, 3.00000001, 2**40])
def test_what_is_no_id_is_refused(wrong, backend):
    x = IDS.astype(type(wrong))
    x[17, 1] = wrong
    trainer = ab.Trainer(ab.MLP(TOPOLOGY), backend=backend)
    cause = re.escape(f"x[17, 1] is {wrong}, but the net takes ids: whole numbers from 0 to 11")
    with pytest.raises(ab.AprilError, match=cause):
        trainer.net.forward(x, backend)
    for call in (trainer.train_epoch, trainer.evaluate):
        with pytest.raises(ab.AprilError, match=cause):
            call(ab.Dataset(x, CLASSES))


@pytest.mark.parametrize("fused", [True, False])
def test_ids_that_change_unnoticed_stay_within_the_table(backend, fused):
    def train(first, last):
        x = np.resize(IDS, (40_000, 2)).astype(np.float32)
        data = ab.Dataset(x, np.resize(CLASSES, len(x)))
        trainer = ab.Trainer(ab.MLP(TOPOLOGY), bunch_size=4000, backend=backend, fused=fused)
        trainer.net.forward(data)  # which checks the ids, once
        x[1] = first, last  # no sample has this row
        trainer.train_epoch(data)
        return weights_of(trainer)

    assert_array_equal(train(-1e9, 1e9), train(0, 11))


@pytest.mark.parametrize(
    ("topology", "cause"),
    [
        ("2 inputs 50 embedding 2 linear", "ids x width, such as 5000x64, not '50'"),
        ("2 inputs 0x4 embedding 2 linear", "a number of ids must be at least 1"),
        ("2 inputs 5x4x3 embedding 2 linear", "cannot look up 5 of 2 inputs"),
        ("2 inputs 16777217x1 embedding 2 linear", "at most 16,777,216 ids"),
        ("2 inputs 5x4 embedding", "a net ends in a dense layer"),
        ("2 inputs 3 tanh 5x4 embedding 2 linear", "must follow the inputs directly"),
        ("2 inputs 5x4 embeding 2 linear", "did you mean 'embedding'"),
        ("2 inputs 5x4 relu 2 linear", "found '5x4'"),
    ],
)
def test_a_malformed_embedding_is_refused(topology, cause):
    with pytest.raises(ab.AprilError, match=re.escape(cause)):
        ab.MLP(topology)


def test_ids_take_no_noise():
    with pytest.raises(ab.AprilError, match="input_noise would turn the net's ids"):
        ab.Trainer(ab.MLP(TOPOLOGY), input_noise=0.1)


def test_a_table_of_ids_goes_from_its_file_to_answers(tmp_path):
    def write(name, header, rows):
        np.savetxt(tmp_path / name, rows, "%g", ",", header=header, comments="")
        return tmp_path / name

    table = write("table.csv", "shop,item,class", np.column_stack([IDS, CLASSES]))
    trained = april_bp("train", table, "--topology", TOPOLOGY, "--out", tmp_path, "--json")
    assert trained.json()["test_error"] < 0.05
    model = ab.load(path := tmp_path / "model.safetensors")
    assert_array_equal(model.transform(write("turned.csv", "item,shop", IDS[:, ::-1])), IDS)
    refused = april_bp("predict", path, write("new.csv", "shop,item", [[1, 2], [3, 12]])).error()
    assert "line 3" in refused
    assert "'item' is 12, but the net takes ids" in refused

    runtime = pytest.importorskip("onnxruntime").InferenceSession
    model.export(tmp_path / "model.onnx")
    labels, shares = runtime(tmp_path / "model.onnx").run(None, {"inputs": IDS.astype(np.float32)})
    assert_array_equal(labels, model.predict(IDS))
    assert_allclose(shares, model.predict_proba(IDS), atol=1e-6)


def test_a_sweep_reshapes_the_layers_behind_an_embedding(tmp_path):
    results = ab.sweep(
        (IDS, CLASSES), {"hidden": [4, 20]}, out=tmp_path, topology=TOPOLOGY, epochs=9
    )
    assert results.model.net.topology == "2 inputs 12x8 embedding 20 tanh 3 softmax"
    assert np.mean(results.model.predict(IDS) == CLASSES) > 0.8


def test_a_layer_without_an_onnx_form_is_named(tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(ab.AprilError, match="the layer '5 scale' has no ONNX form"):
        ab.Model(SCALED.net()).export(tmp_path / "model.onnx")


def test_files_of_the_second_format_still_open(tmp_path):
    # The table is (1, 2), (3, 4), (5, 6), and the weights are powers of ten.
    assert ab.load(DATA / "model-v2.safetensors").predict([[2, 0]]).tolist() == [2165.5]

    topology, data, seen = "2 inputs 12x2 embedding 3 softmax", ab.Dataset(IDS, CLASSES), []
    whole, resumed = (ab.Trainer(ab.MLP(topology), backend="numpy") for _ in range(2))
    checkpoint = shutil.copy(DATA / "checkpoint-v2.safetensors", tmp_path)
    whole.fit(data, epochs=3)
    resumed.fit(data, epochs=3, checkpoint=checkpoint, resume=True, callbacks=[seen.append])
    assert len(seen) == 1
    assert_allclose(weights_of(resumed), weights_of(whole), atol=1e-5)

    before = stored(folder := shutil.copytree(DATA / "sweep-2", tmp_path / "sweep"))
    ab.sweep(data, {"seed": [0]}, out=folder, topology=topology, epochs=2, backend="numpy")
    assert stored(folder) == before


def test_dropout_that_no_layer_takes_is_remarked_on():
    with pytest.warns(ab.TrainingWarning, match="dropout has no effect"):
        ab.Trainer(ab.MLP("2 inputs 12x8 embedding 3 softmax"), dropout=0.5)
