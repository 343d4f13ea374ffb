"""The public names cannot shrink, so each is there on purpose: docs/api.md has it, as it is."""

import inspect
import re
from operator import attrgetter

import pytest

import april_bp as ab
from april_bp import sweeps
from april_bp.training.history import EpochRecord
from april_bp.training.metrics import Evaluation
from april_bp.training.placement import Execution
from tests import CHECKOUT

PAGE = (CHECKOUT / "docs/api.md").read_text()
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", PAGE))
CLASSES = {
    "Data sets": (ab.Dataset, ab.Windows, ab.datasets.Splits),
    "MLP": (ab.MLP,),
    "Trainer": (ab.Trainer, Evaluation, Execution),
    "History": (ab.History, EpochRecord),
    "Model": (ab.Model,),
    "Sweeps": (sweeps.SweepResults, sweeps.Trial),
    "Spiking network": (ab.spiking.Network,),
    "Spiking activity": (ab.spiking.Activity,),
    "Spiking model": (ab.spiking.SpikingModel,),
}


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("april_bp")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith("_")}


def arguments(call):
    """Write a signature as the manual does: without `self` and the types."""
    parameters = inspect.signature(call).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def test_the_manual_has_the_exported_names_and_no_others():
    exported = {"__version__", *ab.__all__}
    for name in ("backends", "datasets", "schedules", "spiking", "sweeps"):
        exported = exported - {name} | {f"{name}.{each}" for each in getattr(ab, name).__all__}
    listed = set(re.findall(r"`(?:ab|april_bp)\.([\w.]+)", PAGE))
    assert listed == exported - {"datasets.Dataset", "sweeps.sweep"}  # which `ab` has too


def test_dir_lists_the_public_names_alone():
    assert set(dir(ab)) == {*ab.__all__, "__version__"}


@pytest.mark.parametrize("section", CLASSES)
def test_a_section_has_the_members_of_its_classes_and_no_others(section):
    listed = set(re.findall(r"`\.(\w+)", SECTIONS[section]))
    assert listed == set().union(*map(members, CLASSES[section]))


@pytest.mark.parametrize("section", [name for name in SECTIONS if ")`" in SECTIONS[name]])
def test_the_manuals_signatures_are_the_real_ones(section):
    for name, shown in re.findall(r"`(?:ab)?\.([\w.]+)(\(.*?\))`", SECTIONS[section]):
        owner = ab if hasattr(ab, name.partition(".")[0]) else CLASSES[section][0]
        assert arguments(attrgetter(name)(owner)) == shown
