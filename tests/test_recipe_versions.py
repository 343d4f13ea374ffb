"""A run or a sweep goes on under the reading of columns that it started with."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import april_bp as ab
from tests import DATA
from tests.release_tables import GRID, INPUTS, SETTINGS, table
from tests.sweep_tools import stored

RELEASE = DATA / "release-0.1.0" / "tables"
ANSWERS = dict(np.load(RELEASE / "answers.npz"))

pytestmark = pytest.mark.filterwarnings(
    "ignore::april_bp.TrainingWarning", "ignore::april_bp.DataWarning"
)


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "release")


def test_a_released_model_with_gaps_and_dates_answers_as_it_did():
    model = ab.load(RELEASE / "run" / "model.safetensors")
    assert_allclose(model.predict(table()), ANSWERS["early"], atol=1e-4)


def test_a_released_run_keeps_its_columns_and_its_task_through_two_resumes(release):
    for epochs in (3, 4):
        model = ab.train(table(), out=release / "run", resume=True, epochs=epochs, quiet=True)
    assert_allclose(model.predict(table()), ANSWERS["whole"], atol=1e-3)


def test_a_released_sweep_trains_nothing_again_now_or_later(release):
    before = stored(release / "sweep")
    for _ in range(2):
        results = ab.sweep(table(), GRID, out=release / "sweep", epochs=2, **SETTINGS)
        assert stored(release / "sweep") == before
    assert results.model.classes is None


def test_overwriting_a_released_run_takes_todays_reading_and_keeps_it(release):
    folder, options = release / "run", {"quiet": True, **SETTINGS}
    ab.train(table(), out=folder, overwrite=True, epochs=2, **options)
    resumed = ab.train(table(), out=folder, resume=True, epochs=4, quiet=True)
    whole = ab.train(table(), epochs=4, **options)
    assert len(resumed.classes) == 26
    assert_array_equal(resumed.predict_proba(table()), whole.predict_proba(table()))


def test_a_new_sweep_keeps_todays_reading_and_a_later_one_is_refused(tmp_path):
    def sweep():
        return ab.sweep(table(), {"hidden": [2]}, out=tmp_path, epochs=1, backend="numpy")

    sweep()
    before = stored(tmp_path)
    assert len(sweep().model.classes) == 26
    assert stored(tmp_path) == before
    marker = tmp_path / "sweep.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"recipe_version": 99}))
    with pytest.raises(ab.AprilError, match=r"recipe 99.*upgrade"):
        sweep()


def test_a_topology_with_the_released_ends_still_trains_and_resumes(tmp_path, capsys):
    options = {"out": tmp_path, "schedule_epochs": 4, "backend": "numpy"}
    ab.train(table(), topology=f"{INPUTS} inputs 3 silu 1 linear", epochs=2, **options)
    assert "read by earlier rules" in capsys.readouterr().err
    model = ab.train(table(), resume=True, epochs=4, **options)
    assert_allclose(model.predict(table()), ANSWERS["whole"], atol=1e-3)


def test_a_topology_that_suits_no_reading_is_told_todays_inputs():
    with pytest.raises(ab.AprilError, match="2 inputs, but the table makes 6"):
        ab.train(table(), topology="2 inputs 1 linear")
