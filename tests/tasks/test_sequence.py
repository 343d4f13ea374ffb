"""Training on recordings, and what the model then does with new ones."""

import csv
import io
import pickle

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import SettingError
from april_bp.tasks import prepare
from april_bp.tasks.sequence.features import KERNELS, Bank
from tests import DATA
from tests.command_line import april_bp
from tests.recording_files import CHANNELS, RATE, rhythms, write_edf, write_ts

X, Y = rhythms()
NEW_X, NEW_Y = rhythms(seed=1)
SUBJECTS = np.arange(24) // 4
QUICK = {"epochs": 15, "threads": 1}
FLAGS = ("--epochs", 15, "--threads", 1, "--quiet")
GRU = "2 inputs 8 gru 2 softmax"


def train(data, **options):
    return ab.train(data, task="sequence", quiet=True, **QUICK | options)


def prepared(data, settings=None, **options):
    return prepare(data, {"task": "sequence", **options}, settings)


@pytest.fixture(scope="module")
def model():
    return train({"x": X, "y": Y, "channels": CHANNELS, "rate": RATE})


def test_a_ts_file_of_unequal_lengths_is_trained_on_measured_and_answered(tmp_path):
    ragged = [each[: 24 + at % 9] for at, each in enumerate(X)]
    trials, more = write_ts(tmp_path / "a.ts", ragged, Y), write_ts(tmp_path / "b.ts", NEW_X, NEW_Y)
    facts = april_bp("train", trials, "--test", more, "--out", tmp_path, "--json", *FLAGS).json()
    report, saved = facts["test_report"], tmp_path / "model.safetensors"
    assert (report["accuracy"], report["rows"], len(report["cv_scores"])) == (1, 24, 5)
    assert ab.load(saved).report.as_dict() == report
    assert april_bp("evaluate", saved, more, "--json").json()["loss"] == pytest.approx(
        report["loss"]
    )
    unlabelled = write_ts(tmp_path / "c.ts", NEW_X, tag="@classLabel false")
    answers = csv.DictReader(io.StringIO(april_bp("predict", saved, unlabelled).out))
    assert [row["prediction"] for row in answers] == list(NEW_Y)


def test_a_folder_of_edf_files_is_trained_on_and_a_bare_file_is_cut_into_pieces(tmp_path):
    for at in range(3):
        write_edf(tmp_path / "all" / f"{at}.edf", *rhythms(8, seed=at), subject=f"p{at}")
    run = april_bp("train", tmp_path / "all", "--group", "subject", "--out", tmp_path, *FLAGS)
    assert "over 3 folds by subject" in run.out
    assert "warning" not in run.err
    bare = write_edf(tmp_path / "new.edf", NEW_X[:4], [])
    rows = list(
        csv.reader(io.StringIO(april_bp("predict", tmp_path / "model.safetensors", bare).out))
    )
    assert rows[0][:3] == ["file", "onset", "prediction"]
    assert [row[1:3] for row in rows[1:]] == [[str(at / 2), NEW_Y[at]] for at in range(4)]


def test_another_rate_and_order_of_channels_give_the_same_answers(model):
    x, y = rhythms(steps=96, rate=192, seed=2)
    data = {"x": x[:, :, ::-1], "y": y, "channels": CHANNELS[::-1]}
    assert model.evaluate(data, rate=192).accuracy == 1
    with pytest.warns(ab.DataWarning, match="24 recordings of unusual length"):
        assert (model.predict(data) == y).mean() < 0.75  # 12 Hz then passes for 4


@pytest.mark.parametrize(
    ("x", "rate", "cause"),
    [(X * 1e-6, RATE, "1e-06 times the size.*unit"), (X[:, ::4], 16, "nothing above 8 Hz")],
)
def test_another_unit_and_a_much_lower_rate_are_warned_of(model, x, rate, cause):
    with pytest.warns(ab.DataWarning, match=cause):
        model.predict(x, rate=rate)


def test_a_model_remembers_the_order_of_the_axes():
    model = train((X.T, Y), axes="channels,time,trials", folds=2)
    assert list(model.predict(NEW_X.T)) == list(model.predict(list(NEW_X))) == list(NEW_Y)


def test_an_answer_does_not_depend_on_the_other_recordings(model):
    mixed = [NEW_X[0][:20], *NEW_X[1:]]
    np.testing.assert_array_equal(model.transform(mixed)[:1], model.transform(mixed[:1]))


def test_a_kernels_features_are_shares_of_a_convolution():
    signal = np.random.default_rng(0).integers(-9, 9, (2, 1, 30)).astype(np.float32)
    dilated = np.zeros(25)
    dilated[::3] = KERNELS[5]
    outputs = np.correlate(signal[0, 0] - signal[1, 0], dilated, "same")
    shares = Bank(3, [0, 1], [1, -1], [5], [[-4], [7]]).shares(signal, np.array([30]))
    assert shares.tolist() == [[(outputs > -4).mean(), (outputs > 7).mean()]]


def test_nothing_is_fitted_on_the_test_part_and_units_do_not_matter():
    first, second = (prepared((X, Y), test=(NEW_X * size, NEW_Y)) for size in (1, 50))
    assert first.encoder == second.encoder
    in_volts = prepared((X * 1e-6, Y)).splits.train.x
    np.testing.assert_allclose(in_volts, first.splits.train.x, atol=1e-3)


def test_a_glitch_and_a_flat_channel_do_no_harm():
    x = X * [0, 1] + 0.1
    x[0, 5, 1] = 1e12
    assert train((x, Y)).evaluate((NEW_X * [0, 1] + 0.1, NEW_Y)).accuracy == 1


def test_where_the_signal_says_nothing_the_common_class_is_answered():
    x = np.random.default_rng(0).normal(size=(100, 16, 8))
    model = train((x[:50], np.arange(50) % 5 == 0), hidden=64, epochs=40, folds=2)
    assert model.report.accuracy >= 0.7
    assert model.predict(x[50:]).mean() < 0.1


def test_a_split_by_trial_flatters_and_is_warned_of():
    """The label is a trait of the subject, of which the signal says nothing but who it is."""
    random, subject = np.random.default_rng(0), np.arange(64) // 4
    x = 3 * random.normal(size=(16, 1, 4))[subject] + random.normal(size=(64, 12, 4))
    data = {"x": x, "y": subject % 2, "subject": subject}
    with pytest.warns(ab.DataWarning, match="16 of the 16 values of 'subject'.*--group subject"):
        by_trial = train(data, hidden=16).report
    by_subject = train(data, hidden=16, group="subject").report
    assert by_trial.cv_mean > 0.8 > 0.65 > by_subject.cv_mean
    assert by_subject.cv_spread == pytest.approx(np.std(by_subject.cv_scores, ddof=1))


def test_a_group_stays_on_one_side_of_every_split():
    ready = prepared((X, SUBJECTS * 1.5 + 0.25), {"patience": 3}, group=SUBJECTS, test_share=0.2)
    assert len(ready.members) == 5
    for member in ready.members:
        parts = (member.train, member.validation, member.test, ready.splits.test)
        assert sum(len(np.unique(part.y)) for part in parts) == 6


def test_each_fold_gets_a_subject_of_each_class():
    subject = np.arange(20) // 2
    for seed in range(3):
        ready = prepared((X[:20], subject % 2), {"seed": seed}, group=subject)
        assert [sorted(member.test.y) for member in ready.members] == [[0, 0, 1, 1]] * 5


def test_an_ordered_split_trains_no_net_on_later_recordings():
    ready = prepared((X, np.arange(24) + 0.5), {"folds": 3}, split="ordered")
    assert all(member.train.y.max() < member.test.y.min() for member in ready.members)


def test_a_test_file_with_trainings_subjects_is_warned_of():
    data = {"x": X, "y": Y, "subject": SUBJECTS}
    test = {"x": NEW_X, "y": NEW_Y, "subject": SUBJECTS + 4}
    (warning,) = prepared(data, group="subject", test=test).warnings
    assert "shares 2 values of 'subject'" in warning


def test_a_test_file_with_trainings_recordings_is_warned_of():
    (warning,) = prepared((X, Y), test=([*X[:3], *NEW_X[3:]], Y)).warnings
    assert "shares 3 recordings" in warning


def test_the_trial_takes_the_net_that_suits_the_data():
    x = np.random.default_rng(0).normal(size=(240, 6, 2))
    by_products = prepared((x, x[:, -1, 0] * x[:, -1, 1] > 0), {"threads": 1})
    by_rhythm = prepared(rhythms(40, steps=12), {"threads": 1})
    assert "gru" in by_products.defaults["topology"]
    assert "silu" in by_rhythm.defaults["topology"]
    assert "on 10 validation recordings, fixed features gave" in by_rhythm.notes[-2]


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"topology": GRU}, (24, 32, 2)),
        ({"topology": "2 inputs 8 lstm 2 softmax", "pool": 3}, (24, 11, 2)),
        ({"topology": "64 inputs 8 relu 2 softmax", "learning_rate": 0.02}, (24, 64)),
        ({"topology": "2328 inputs 2 softmax"}, (24, 2328)),
    ],
)
def test_a_topology_decides_what_the_net_gets(tmp_path, options, shape):
    model = train((X, Y), out=tmp_path, folds=2, **options)
    assert model.transform(X).shape == shape
    for copy in (ab.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(NEW_X), model.predict_proba(NEW_X))


def test_a_quantity_is_predicted_in_its_own_units(tmp_path):
    sizes = np.linspace(1, 3, 24)
    x, y = X * sizes[:, None, None], 100 * sizes
    model = ab.train(write_ts(tmp_path / "a.ts", x, y, "@targetLabel true"), quiet=True, folds=2)
    assert model.report.cv_mean < y.std() / 2
    assert np.abs(model.predict(x) - y).mean() < y.std() / 3
    lower, upper = model.predict_interval(x, 0.8)
    assert ((lower < y) & (y < upper)).mean() >= 0.8
    assert "cross-validated RMSE" in str(model.report)


def test_counts_and_quantiles_are_fitted_as_in_a_table():
    counts = np.where(Y == "fast", 9, 1)
    poisson = train((X, counts), loss="poisson", folds=2, epochs=60)
    assert poisson.net.topology.endswith("1 exp")
    assert np.abs(poisson.predict(NEW_X).ravel() - counts).mean() < 3  # the mean errs by 4
    assert prepared((X, counts), {"quantile": 0.9}).preprocessing.target.quantile == 0.9


def test_a_class_of_one_subject_is_warned_of():
    (warning,) = prepared((X, np.where(SUBJECTS, "well", "ill")), group=SUBJECTS).warnings
    assert "one group is too few" in warning
    assert "all there is of 'ill'" in warning


def test_labels_keep_their_type_and_a_missing_one_is_skipped():
    numbers = np.where(Y == "fast", 770, 769)
    assert train((X, numbers)).predict(X[:2]).tolist() == [769, 770]
    assert train((X, [None, *Y[1:]])).report.rows == 23


@pytest.mark.parametrize("net", [{}, {"topology": GRU}])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, net):
    whole = train((X, Y), schedule="constant", epochs=4, **net)
    train((X, Y), schedule="constant", epochs=2, out=tmp_path, **net)
    resumed = train((X, Y), epochs=4, out=tmp_path, resume=True)
    np.testing.assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))


def test_a_sweep_ranks_on_validation_recordings(tmp_path):
    options = QUICK | {"task": "sequence", "folds": 2, "workers": 1}
    results = ab.sweep((X, Y), {"hidden": [8, 16]}, out=tmp_path, **options)
    assert results.ranked_by == "validation_error"
    assert list(ab.load(tmp_path / "model.safetensors").predict(NEW_X)) == list(NEW_Y)


def test_a_recurrent_model_is_exported_with_its_scaling(tmp_path, model):
    runtime = pytest.importorskip("onnxruntime")
    recurrent = train((X, Y), topology=GRU, folds=2)
    recurrent.export(tmp_path / "a.onnx")
    session = runtime.InferenceSession(tmp_path / "a.onnx")
    (shares,) = session.run(["probabilities"], {"inputs": NEW_X.astype(np.float32)})
    np.testing.assert_allclose(shares, recurrent.predict_proba(NEW_X), atol=1e-5)
    with pytest.raises(SettingError, match="needs a recurrent --topology"):
        model.export(tmp_path / "b.onnx")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (X, {}, "has no labels"),
        ((X, ["a"] * 24), {}, "nothing to learn"),
        ((X[:, :1], Y), {"axes": "recordings,steps,channels"}, "one step are too short"),
        ({"x": X, "y": Y, "who": SUBJECTS}, {"group": "subject"}, "it gives their 'who'"),
        ((X, Y), {"group": ["s1", "S1 "] * 12}, "none can be held out"),
        ((X, Y), {"group": [np.nan, *SUBJECTS[1:]]}, "recording 1: its group is unknown"),
        ({"x": X, "y": Y, "who": SUBJECTS[1:]}, {"group": "who"}, r"who must be shaped \(24,\)"),
        ((X, Y), {"group": SUBJECTS, "folds": 7}, "6 groups are too few for 7 folds"),
        ((X, Y), {"ignore": "Cz"}, "no channel or annotation 'Cz'"),
        ((X, Y), {"seconds": 0}, "seconds must be above 0"),
        ((X, Y), {"seconds": 1}, "already cut"),
        ((X, Y), {"axes": "steps,channels"}, "axes must be"),
        ((X, Y), {"topology": "9 inputs 2 softmax"}, "needs 2328 for the fixed features, or 64"),
        ((X, Y), {"topology": "3 inputs 4 gru 2 softmax"}, "32 steps of 2 channels"),
        ((X, Y), {"test": (X, ["new"] * 24)}, "'new' did not occur in training"),
        ((X, Y), {"test": (X[:, :3], Y)}, "recording 1: 3 steps are too few"),
    ],
)
def test_what_cannot_train_names_the_cause(data, options, cause):
    with pytest.raises(ab.AprilError, match=cause):
        train(data, **options)


@pytest.mark.parametrize(
    ("name", "shares"), [("sequence", [0.60741, 0.48556]), ("sequence-offset", [0.50004, 0.48769])]
)
def test_a_stored_model_keeps_its_answers(name, shares):
    model = ab.load(DATA / f"{name}-model-v2.safetensors")
    assert model.columns == CHANNELS
    waves = np.sin(np.arange(32)[:, None] * [[[0.3, 0.4]], [[0.3, 1.2]]]) * [0.2, 20] + [0, 100]
    np.testing.assert_allclose(model.predict_proba(waves)[:, 0], shares, atol=1e-4)


def test_answers_replace_no_file_of_the_folder_that_is_read(tmp_path):
    content = (path := write_edf(tmp_path / "a.edf", X, Y)).read_bytes()
    run = april_bp("predict", DATA / "sequence-model-v2.safetensors", tmp_path, "--output", path)
    assert "would replace an input" in run.error()
    assert path.read_bytes() == content


def test_pieces_of_a_file_on_both_sides_are_warned_of_where_one_name_is_in_all_files(tmp_path):
    for at in range(4):
        write_edf(tmp_path / Y[at] / f"{at}.edf", X[at::4], [], subject="anonymous")
    (warning,) = prepared(tmp_path, target="folder", seconds=0.5).warnings
    assert "pass --group file" in warning


def test_a_class_may_be_named_null(tmp_path):
    path = write_ts(tmp_path / "a.ts", X, ["null", "NA", "?"] * 8, "@classLabel true null NA")
    ready = prepared(path)
    assert list(ready.labels) == ["NA", "null"]
    assert any("16 recordings" in note for note in ready.notes)
