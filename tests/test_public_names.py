"""The public names cannot shrink, so each one is there on purpose: docs/api.md lists it."""

import inspect
import re

import pytest

import april_bp as ab
from april_bp import sweeps
from april_bp.training.history import EpochRecord
from april_bp.training.metrics import Evaluation
from april_bp.training.placement import Execution
from tests import CHECKOUT

WORDS = set(re.findall(r"\w+", (CHECKOUT / "docs/api.md").read_text()))
MODULES = (ab, ab.backends, ab.datasets, ab.schedules, sweeps)


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_manual_has_every_exported_name(module):
    assert set(module.__all__) <= WORDS


def test_dir_lists_the_public_names_alone():
    assert set(dir(ab)) == {*ab.__all__, "__version__"}


@pytest.mark.parametrize(
    "kind",
    [
        *(ab.MLP, ab.SGD, ab.AdamW, ab.Dataset, ab.Trainer, ab.History, ab.Model),
        *(EpochRecord, Evaluation, Execution, sweeps.SweepResults, sweeps.Trial),
    ],
)
def test_the_manual_has_every_member(kind):
    members = {*vars(kind), *inspect.get_annotations(kind)}
    assert {name for name in members if not name.startswith("_")} <= WORDS


@pytest.mark.parametrize("call", [ab.train, ab.sweep, ab.Trainer, ab.Trainer.fit])
def test_the_manual_has_every_keyword(call):
    assert set(inspect.signature(call).parameters) - {"self"} <= WORDS
