"""Bad input gets an error that names the cause, and changes nothing."""

import re

import numpy as np
import pytest

import april_bp as ab
from april_bp.core import machine
from april_bp.core.errors import TooLargeError
from april_bp.spiking import recorder
from tests.spiking.cases import PLAIN, assert_same, outcome

GOOD = {"neurons": 3, "pre": [0, 1], "post": [1, 2], "weight": [0.5, 1], "delay": [1, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pre": [0, 3]}, "pre[1] is 3, but a neuron's index must be a whole number from 0 to 2"),
        ({"post": [-1, 0]}, "post[0] is -1"),
        ({"post": [2**32 + 1, 0]}, "post[0] is 4294967297"),
        ({"pre": [0, 0.5]}, "pre[1] is 0.5"),
        ({"pre": [True, False]}, "pre must hold numbers, not bool"),
        ({"pre": [[0, 1]]}, "not shaped (1, 2)"),
        ({"pre": [[0], [1, 2]]}, "pre must be a number or a list"),
        ({"pre": None}, "pre must hold numbers"),
        ({"delay": [1, 0]}, "delay[1] is 0, but it must be a whole number from 1 to 100,000"),
        ({"delay": 100_001}, "delay is 100001"),
        ({"delay": [1.5, 1]}, "delay[0] is 1.5"),
        ({"delay": [1, np.nan]}, "delay[1] is NaN"),
        ({"weight": [np.nan, 1]}, "weight[0] is NaN"),
        ({"weight": np.inf}, "weight is inf"),
        ({"weight": np.ma.array([1, 2], mask=[0, 1])}, "weight[1] is 2, but it is masked"),
        ({"post": [1, 1], "weight": [2**26, 1 / 64]}, "would round it too coarsely"),
        ({"threshold": [1, np.nan, 1]}, "threshold[1] is NaN"),
        ({"gain": np.nan}, "gain is NaN"),
        ({"leak": 1.5}, "leak is 1.5, but it must be a number from 0 to 1"),
        ({"refractory": -1}, "refractory is -1"),
        ({"weight": [1]}, "weight has length 1, but pre has 2"),
        ({"post": [1, 2, 0]}, "post has length 3, but pre has 2"),
        ({"threshold": [1, 1]}, "threshold has length 2, but the number of neurons is 3"),
        ({"neurons": 0}, "neurons must be at least 1"),
        ({"neurons": 2**40}, "neurons must be at most"),
        ({"backend": "mkl"}, "choose from numpy, native, cupy, auto"),
        ({"backend": "native", "device": 0}, "names a GPU"),
        ({"threads": 0}, "threads must be at least 1"),
    ],
)
def test_a_bad_network_is_refused(change, message):
    with pytest.raises(ab.AprilError, match=re.escape(message)):
        ab.spiking.Network(**GOOD | change)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("drive", ([0, 333], 1.0), "neurons[1] is 333"),
        ("drive", ([4, 4], 1.0), "neurons[1] is 4, but that neuron is already listed"),
        ("drive", ([0, 1], [1, np.nan]), "value[1] is NaN"),
        ("drive", ([0, 1], 1.0, [1, 0]), "period[1] is 0"),
        ("drive", ([0, 1], 1.0, [1, 2, 3]), "period has length 3, but neurons has 2"),
        ("fire_at", ([0, 1], [5, -1]), "times[1] is -1, but a step to come must be"),
        ("fire_at", ([0, 1], [5]), "times has length 1"),
        ("run", (-1,), "steps must be at least 0"),
        ("run", (2.5,), "steps must be a whole number"),
        ("run", (5, "yes"), "record must be True or False"),
        ("run", (5, False, [400]), "watch[0] is 400"),
        ("run", (10**14, False, [0, 1]), "recording 2 potentials for 100,000,000,000,000 steps"),
    ],
)
def test_a_bad_call_changes_nothing(method, arguments, message):
    net = PLAIN.build("native")
    with pytest.raises(ab.AprilError, match=re.escape(message)):
        getattr(net, method)(*arguments)
    assert_same(outcome(net, 30), outcome(PLAIN.build("native"), 30))


def test_a_ring_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory_limit", lambda: 10**9)
    with pytest.raises(TooLargeError, match=r"with delays up to 100,000, needs 4\.0 GB"):
        ab.spiking.Network(**GOOD | {"neurons": 10_000, "delay": 100_000})


def test_a_recording_too_large_for_memory_is_stopped_early(monkeypatch):
    monkeypatch.setattr(recorder, "memory_limit", lambda: 10**9)
    net = ab.spiking.Network(**GOOD | {"neurons": 10_000}, threshold=0)
    with pytest.raises(TooLargeError, match=r"recording the spikes of 1,000,000 steps needs 320"):
        net.run(10**6, record=True)
    assert net.step < 1000
    assert len(net.run(10, record=True).times) == 100_000


def test_a_raster_needs_a_recording(tmp_path):
    with pytest.raises(ab.AprilError, match="record=True"):
        PLAIN.build("native").run(5).plot_raster(tmp_path / "raster.png")
