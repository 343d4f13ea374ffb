"""A fuzzer that starts from samples which are refused reaches little of its parser."""

import pytest

from fuzz.targets import TARGETS


@pytest.mark.filterwarnings("ignore::april_bp.DataWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_the_samples_are_accepted(name, tmp_path):
    for sample in TARGETS[name].samples:
        TARGETS[name].parse(sample, tmp_path)
