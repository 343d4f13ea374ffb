"""What release 0.1.0 stored still opens, and goes on to the results that it would have reached."""

import pickle
import platform
import shutil
from dataclasses import dataclass, make_dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from april_bp.runs import settings
from april_bp.runs.setting_kinds import real
from april_bp.tasks import table as table_task
from april_bp.training import optimizers
from april_bp.training.state import Cursor
from tests import DATA
from tests import release_samples as samples
from tests.release_samples import flat_weights
from tests.sweep_tools import stored

RELEASE = DATA / "release-0.1.0"
RESULTS = dict(np.load(RELEASE / "results.npz"))
ROUNDING = 2e-5  # another processor's BLAS adds in another order

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.setenv(*next(iter(samples.PORTABLE.items())))
    return shutil.copytree(RELEASE, tmp_path / "release")


@pytest.fixture
def objects():
    pytest.importorskip("sklearn")
    return pickle.loads((RELEASE / "objects.pickle").read_bytes())


@pytest.fixture(params=["as released", "with later settings"])
def later_settings(request, monkeypatch):
    """Add a setting to each optimizer, and a field to what a checkpoint holds of a run's state."""
    if request.param == "as released":
        return
    for name, kind in optimizers.OPTIMIZERS.items():
        grown = make_dataclass(kind.__name__, [("clip", float, 0.0)], bases=(kind,), frozen=True)
        monkeypatch.setitem(optimizers.OPTIMIZERS, name, grown)
        monkeypatch.setattr(ab, kind.__name__, grown)
    monkeypatch.setitem(settings.SETTINGS, "clip", settings.Setting(real(), "", None, "Optimizer"))

    @dataclass
    class GrownCursor(Cursor):
        shard: int = 0

    for module in ("checkpoints", "loop", "state"):
        monkeypatch.setattr(f"april_bp.training.{module}.Cursor", GrownCursor)


def assert_as_released(weights, name):
    exact = platform.machine() == "x86_64" and name not in ("run", "trainer")  # those are NumPy's
    assert_allclose(weights, RESULTS[name], rtol=0, atol=0 if exact else ROUNDING)


def test_dense_nets_train_to_the_released_bits(release):
    for name, weights in samples.trained_weights("native").items():
        assert_as_released(weights, name)


def test_every_backend_trains_to_the_released_weights(backend):
    for name, weights in samples.trained_weights(backend).items():
        assert_allclose(weights, RESULTS[name], rtol=0, atol=2e-4)


def test_a_checkpoint_from_mid_epoch_resumes(release, later_settings):
    trainer = samples.full_trainer("native", bunch_size=1, threads=1)
    trainer.net.set_weights((0 * w, b) for w, b in trainer.net.get_weights())  # must not matter
    data = ab.Dataset(*samples.arrays(400))
    trainer.fit(data, epochs=2, checkpoint=release / "checkpoint.safetensors", resume=True)
    assert_as_released(flat_weights(trainer.net), "checkpoint")


def test_a_runs_folder_resumes(release, later_settings):
    model = ab.train(samples.table(), out=release / "run", resume=True, **samples.RUN)
    assert_as_released(flat_weights(model.net), "run")


def test_a_sweep_trains_nothing_again(release, later_settings):
    folder = release / "sweep"
    before, best = stored(folder), ab.load(folder / "model.safetensors")
    results = ab.sweep(samples.table(), samples.GRID, out=folder, target="kind", **samples.SWEEP)
    assert stored(folder) == before
    assert_array_equal(flat_weights(results.model.net), flat_weights(best.net))


@pytest.mark.parametrize("later_settings", ["with later settings"], indirect=True)
def test_a_later_setting_counts_once_it_is_changed(release, later_settings):
    def train(folder, **more):
        ab.train(samples.table(), out=release / folder, resume=True, **samples.RUN, **more)

    with pytest.raises(ValueError, match=r"clip was left at its default and is now 0\.5"):
        train("run", clip=0.5)
    train("clipped", clip=0.5)
    with pytest.raises(ValueError, match=r"clip was 0\.5 and is now left at its default"):
        train("clipped", clip=0.0)
    values = settings.complete({"clip": 0.5}, ab.datasets.load("xor"))
    assert settings.stored(values)["clip"] == 0.5


def test_a_pickled_trainer_goes_on(objects):
    trainer = objects["trainer"]
    assert trainer.execution.path == objects["execution"].path == "blas"
    measured = trainer.evaluate(ab.Dataset(*samples.arrays()))
    assert measured.loss == pytest.approx(objects["evaluation"].loss, rel=1e-5)
    assert [record.epoch for record in objects["history"]] == [1, 2]
    assert samples.fit(trainer)[0].epoch == 3
    assert_as_released(flat_weights(trainer.net), "trainer")


def test_pickled_models_answer_as_they_did(objects, tmp_path):
    table, model = samples.table(), objects["model"]
    assert_allclose(model.predict_proba(table), RESULTS["probabilities"], atol=1e-6)
    assert_allclose(objects["regression"].predict(table), RESULTS["lengths"], atol=1e-5)
    assert model.evaluate(table).confusion == objects["report"].confusion
    model.save(tmp_path / "model")
    assert_array_equal(ab.load(tmp_path / "model").predict(table), model.predict(table))
    x = samples.arrays()[0]
    assert_array_equal(objects["bare model"].predict(x), ab.MLP("6 inputs 2 linear").forward(x))
    assert_array_equal(objects["net"].forward(x), ab.MLP(objects["net"].topology, 2).forward(x))
    assert objects["sweep"].model.classes.tolist() == ["ash", "birch", "cedar"]
    assert objects["sweep"].best.status == "finished"


def test_pickled_estimators_keep_their_optimizers_state(objects):
    weights = [samples.go_on(estimator).coefs_[0][:, :4] for estimator in objects["estimators"]]
    assert_allclose(weights, RESULTS["estimators"], atol=ROUNDING)


def test_pickled_settings_data_and_errors_are_todays(objects):
    assert objects["optimizers"] == [ab.SGD(0.1, 0.5, nesterov=True), ab.AdamW(0.1, beta2=0.9)]
    assert {type(each).__name__ for each in objects["schedules"]} == set(ab.schedules.__all__)
    assert ab.schedules.Cosine(warmup=1) in objects["schedules"]
    assert_array_equal(objects["splits"].train.sample_weight, np.arange(9) / 4)
    kinds = (ab.AprilError, ab.DivergedError, ab.TrainingWarning, ab.DataWarning)
    assert all(map(isinstance, objects["errors"], kinds))
    assert type(objects["history"]) is ab.History


def test_what_was_unpickled_pickles_again(objects):
    again = pickle.loads(pickle.dumps(objects))
    assert type(again["trainer"]) is ab.Trainer
    samples.fit(again["trainer"])
    assert_as_released(flat_weights(again["trainer"].net), "trainer")


def test_a_run_resumes_under_the_defaults_that_it_started_with(release, monkeypatch):
    today = {"topology": "4 inputs 9 relu 3 softmax", "optimizer": "sgd", "epochs": 50}
    monkeypatch.setattr(table_task, "recipe", lambda *_: today)
    model = ab.train(samples.table(), "kind", out=release / "run", resume=True, quiet=True)
    assert_as_released(flat_weights(model.net), "run")


def test_a_model_that_kept_wekas_quotes_reads_its_file(tmp_path):
    (path := tmp_path / "weka.csv").write_text(
        "'home town',x,'the class'\n'New York',0.5,'a b'\nParis,0.5,c\n'San Jose',0.5,c\n"
    )
    model = ab.load(RELEASE / "weka-model.safetensors")
    assert list(model.predict(path)) == ["'a b'", "c", "c"]
    assert model.evaluate(path).error == 0
