"""A task of the test's own needs only a row in the registry."""

from dataclasses import dataclass

import numpy as np
import pytest

import april_bp as ab
from april_bp import tasks
from april_bp.datasets.readers.options import option
from april_bp.tasks.base import Prepared, Task

SERIES = np.sin(np.arange(2000) / 5)


@dataclass(frozen=True)
class Options:
    length: int | None = option("The steps that the net sees.")


class NextStepModel(ab.Model):
    _task = "next"


class PreparedSeries(Prepared):
    def model(self, net):
        return NextStepModel(net)


class NextStep(Task):
    names, options, options_title = ("next",), Options, "Series"

    def prepare(self, data, options, settings, recipe_version):
        windows = ab.Windows(data, data[options.length :], options.length)
        topology = f"{options.length} inputs 16 tanh 1 linear"
        return PreparedSeries(ab.datasets.Splits(windows), {"topology": topology, "epochs": 5})

    def restore(self, net, stored):
        return NextStepModel(net)

    def write_answers(self, model, file, output, **flags):
        raise NotImplementedError


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "next", NextStep())
    monkeypatch.setitem(tasks.OPTIONS, "length", Options.__dataclass_fields__["length"])


def test_a_new_task_trains_and_loads_as_its_own_model(tmp_path):
    ab.train(SERIES, task="next", length=12, out=tmp_path / "run", quiet=True)
    model = ab.load(tmp_path / "run" / "model.safetensors")
    assert type(model) is NextStepModel
    assert model.predict(SERIES[None, :12]).item() == pytest.approx(SERIES[12], abs=0.05)


def test_another_task_s_option_is_refused():
    with pytest.raises(ab.AprilError, match=r"split is for tables or recordings .* not for series"):
        ab.train(SERIES, task="next", length=12, split="random")
