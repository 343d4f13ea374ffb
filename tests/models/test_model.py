import copy
import json
import pickle

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import DataError, FormatError, SettingError
from april_bp.core.storage import load_tensors, save_tensors
from april_bp.models.april_net import ALPHABET
from tests import DATA
from tests.sample_files import NAMES, customers, write

X = np.random.RandomState(0).normal(size=(20, 3)).astype(np.float32)
ROWS = customers(200)

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")


def test_a_saved_model_runs_on_every_backend(backend, tmp_path):
    net = ab.MLP("3 inputs 5 tanh 4 softmax", seed=3)
    ab.Model(net).save(tmp_path / "model")
    loaded, expected = ab.load(tmp_path / "model"), net.forward(X, "numpy")
    np.testing.assert_allclose(loaded.predict_proba(X, backend=backend), expected, atol=1e-6)
    assert loaded.predict(X, backend=backend).tolist() == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_loaded_net_trains_on_exactly_as_the_original(precision, tmp_path):
    def train(net):
        ab.Trainer(net, backend="numpy", precision=precision).train_epoch(ab.Dataset(X, X[:, 0]))
        return net.get_weights()[0][0].tolist()

    before = train(net := ab.MLP("3 inputs 4 tanh 1 linear"))
    ab.Model(net).save(tmp_path / "model")
    assert train(ab.load(tmp_path / "model").net) == train(net) != before


def test_the_kept_files_of_version_1_still_give_their_answers():
    bare = ab.load(DATA / "model-v1.safetensors")  # for (1, 1) its logits are 3.5 and 0.5
    np.testing.assert_allclose(bare.predict_proba([[1, 1]])[0, 0], 1 / (1 + np.exp(-3)), rtol=1e-6)
    table = ab.load(DATA / "table-model-v1.safetensors")
    rows = {"size": [12, 1010], "color": ["red", None], "day": ["1970-01-02", "1970-01-01"]}
    expected = [[1, 0, 1, 0, 0, 1], [5 + np.log(496), 0, 0, 0, 1, 0]]
    np.testing.assert_allclose(table.transform(rows), expected, rtol=1e-6)
    assert table.predict(rows).tolist() == [-1, 7]
    flags = ab.load(DATA / "flags-model-v1.safetensors")  # heavy above 20 kg, and light below 10
    answers = flags.predict({"mass": ["2 kg", "15 kg", "28"]})
    assert answers.tolist() == [["no", "yes"], ["no", "no"], ["yes", "no"]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("6 inputs", "60000000 inputs"),
        ('"scale": 2', '"scale": 0'),
        ('"blue", ', ""),
        ('"kind": "classes"', '"kind": "other"'),
        ('"-1"', '"x"'),
        ('"topology"', '"shape"'),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(old, new, tmp_path):
    tensors, stored = load_tensors(DATA / "table-model-v1.safetensors", "model", 1)
    save_tensors(
        tmp_path / "model", "model", 1, tensors, json.loads(json.dumps(stored).replace(old, new))
    )
    with pytest.raises(FormatError, match="damaged"):
        ab.load(tmp_path / "model")


def test_a_pickle_is_not_loaded(tmp_path):
    with pytest.raises(FormatError, match="not a safetensors file"):
        ab.load(write(tmp_path, pickle.dumps(ab.MLP("2 inputs 1 linear"))))


def april_net(matrix):
    return f'return {{\n"2 inputs 2 tanh 1 logistic",\nmatrix.fromString[[{matrix}]],\n}}\n'


WEIGHTS = [-0.5, -1.2, 1, -2, 4, -4, -1, 2, 3]
APRIL_NET = april_net("\n# weights\n9\nascii\n-0.5 -1.2,1;-2\n\n4 -4 -1 2 3\n")


def base85(value):
    bits = int(np.float32(value).view(np.uint32))
    return "".join(chr(ALPHABET[bits // 85**place % 85]) for place in (4, 3, 2, 1, 0))


@pytest.mark.parametrize(
    "text",
    [
        APRIL_NET,
        "\ufeff" + APRIL_NET.replace("\n", "\r\n"),
        APRIL_NET.replace("}", "matrix.fromString[[1\nascii\n0]]}"),
        april_net("1 9\nbinary\n" + "\n".join(map(base85, WEIGHTS))),
    ],
    ids=["ascii", "Windows", "two matrices", "binary"],
)
def test_aprils_nets_are_read_neuron_by_neuron(text, tmp_path):
    net = ab.load(write(tmp_path, text, "xor.net")).net
    assert net.topology == "2 inputs 2 bipolar 1 logistic"
    flat = np.concatenate([part.ravel() for pair in net.get_weights() for part in pair])
    np.testing.assert_array_equal(flat, np.float32([-1.2, 4, 1, -4, -0.5, -2, 2, 3, -1]))


def test_aprils_alphabet():
    assert (len(ALPHABET), ALPHABET[:3], ALPHABET[-1:]) == (85, b"!$%", b"{")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (APRIL_NET[:-10], "cut or changed"),
        (APRIL_NET.replace("}", "print(1)}"), "cut or changed"),
        (april_net("9\nascii\n1 2"), "declares 9 values, but holds 2"),
        (april_net("2\nascii\n1 2"), "9 weights, but its matrix 2"),
        (april_net("9\nbinary\n!!!"), "groups of five"),
        (APRIL_NET.replace("-0.5", "nan"), "NaN"),
    ],
    ids=range(6),
)
def test_a_broken_april_net_is_explained(text, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        ab.load(write(tmp_path, text, "xor.net"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    ab.train(write(folder, [NAMES, *ROWS]), "churned", epochs=40, quiet=True).save(folder / "model")
    return ab.load(folder / "model")


def test_a_raw_file_is_answered_in_its_own_labels(model, tmp_path):
    path = write(tmp_path, [NAMES, *ROWS])
    with pytest.warns(ab.DataWarning, match="'age': filled 12 missing values"):
        predicted = model.predict(path)
    assert np.mean(predicted == [row[5] for row in ROWS]) > 0.85
    assert model.classes.tolist() == ["no", "yes"]


def test_columns_are_matched_by_name_or_else_by_place(model, tmp_path):
    rows = ROWS[:3]
    expected = model.predict_proba(write(tmp_path, [NAMES, *rows]))
    renamed = [["SIGNUP", " City", "Monthly_Spend", "Age", "extra"], *(row[4::-1] for row in rows)]
    for content in (renamed, rows, [row[:5] for row in rows], [row[1:5] for row in rows]):
        np.testing.assert_array_equal(model.predict_proba(write(tmp_path, content)), expected)
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(duplicate.predict_proba(rows), expected)
    np.testing.assert_allclose(
        model.predict_proba(write(tmp_path, rows[:1])), expected[:1], rtol=1e-4
    )


def test_new_files_keep_trainings_types(model, tmp_path):
    with pytest.raises(DataError, match="lacks the column 'age'"):
        model.predict(write(tmp_path, [NAMES[2:], ROWS[0][2:]]))
    with pytest.raises(DataError, match="line 2: 'old' is not a number"):
        model.predict(write(tmp_path, [NAMES, ["1", "old", *ROWS[0][2:]]]))
    with pytest.warns(ab.DataWarning, match=r"unseen in training, such as '75' \(line 2\)"):
        inputs = model.transform(write(tmp_path, [NAMES, [*ROWS[0][:3], 75, *ROWS[0][4:]]]))
    assert not inputs[0, 2:6].any()


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 7], [0.5, 2.0], ["1", "2"]])
def test_labels_come_back_with_their_type(labels):
    x = np.repeat([-1.5, 1.5], 20)
    trained = ab.train({"x": x, "y": np.repeat(labels, 20)}, epochs=30, patience=20, quiet=True)
    predicted = trained.predict({"x": [-1.5, 1.5]}).tolist()
    assert (predicted, type(predicted[0])) == (labels, type(labels[0]))


def test_regression_answers_and_reports_in_the_users_units():
    metrics = pytest.importorskip("sklearn.metrics")
    x = np.linspace(-1, 1, 200)[:, None]
    y = 1e6 + 1000 * x[:, 0]
    trained = ab.train((x, y), quiet=True)
    predicted, report = trained.predict(x), trained.evaluate((x, y))
    assert np.abs(predicted - y).mean() < 50
    assert report.rmse == pytest.approx([metrics.root_mean_squared_error(y, predicted)], rel=1e-3)
    assert report.mae == pytest.approx([metrics.mean_absolute_error(y, predicted)], rel=1e-3)
    assert report.r2 == pytest.approx([metrics.r2_score(y, predicted)])
    assert report.baseline_rmse == pytest.approx([y.std()])
    assert report.error is None
    with pytest.raises(SettingError, match="no class probabilities"):
        trained.predict_proba(x)


@pytest.mark.parametrize(("output", "count"), [("3 softmax", 3), ("1 logistic", 2)])
def test_the_class_report_agrees_with_scikit_learn(output, count):
    metrics = pytest.importorskip("sklearn.metrics")
    bare, y = ab.Model(ab.MLP(f"3 inputs {output}")), np.minimum(np.arange(20) % 4, count - 1)
    shares, report = bare.predict_proba(X), bare.evaluate(ab.Dataset(X, y))
    chosen, scores = shares.argmax(axis=1), shares if count > 2 else shares[:, 1]
    assert report.confusion == metrics.confusion_matrix(y, chosen).tolist()
    assert report.recall == pytest.approx(metrics.recall_score(y, chosen, average=None))
    assert report.roc_auc == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert report.loss == pytest.approx(metrics.log_loss(y, shares), rel=1e-5)
    assert report.error == pytest.approx(np.mean(y != chosen))
    assert report.baseline_error == {3: 0.5, 2: 0.25}[count]
    assert f"{report.error:.2%}" in str(report)


def test_a_net_that_does_not_suit_the_table_is_refused():
    data = {"x": X[:, 0], "y": ["a", "b"] * 10}
    with pytest.raises(DataError, match="3 outputs, but the data has 2 classes"):
        ab.train(data, topology="1 inputs 3 softmax", quiet=True)
    with pytest.raises(SettingError, match="did you mean 'epochs'"):
        ab.train(data, epoch=3)
