"""A network goes on exactly: from a file, from a copy, and after Ctrl-C."""

import copy
import pickle
import signal

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.spiking import job
from april_bp.core.errors import FormatError
from april_bp.core.storage import load_tensors, save_tensors
from april_bp.spiking.network import KIND
from april_bp.spiking.recorder import Recorder
from tests import CHECKOUT
from tests.spiking.cases import CASES, EVERYTHING, PLAIN, assert_same, outcome

ROUNDED = EVERYTHING.but(weight=np.random.default_rng(0).normal(0.1, 0.3, 4001))


@pytest.mark.parametrize("case", [PLAIN, ROUNDED, CASES["long delays"], CASES["no synapses"]])
def test_a_saved_network_goes_on_exactly_on_any_backend(backend, case, tmp_path):
    whole, net = case.build("native"), case.build(backend)
    for each in (whole, net):
        each.run(37)
    expected = outcome(whole, 800)
    net.save(path := tmp_path / "net.safetensors")
    for loaded in (ab.spiking.load(path, backend), ab.spiking.load(path, "native"), net):
        assert loaded.step == 37
        assert_same(outcome(loaded, 800), expected)


def test_copies_go_on_exactly_and_apart(backend):
    net = ROUNDED.build(backend)
    net.run(20)
    copies = copy.deepcopy(net), pickle.loads(pickle.dumps(net))
    expected = outcome(net, 50)
    for each in copies:
        assert each.backend == backend
        assert_same(outcome(each, 50), expected)


def test_a_file_of_format_1_still_opens():
    net = ab.spiking.load(CHECKOUT / "tests/data/spiking-v1.safetensors")
    run = net.run(7, record=True, watch=[1])
    assert (run.start, run.times.tolist()) == (4, [4, 5, 8, 10])
    assert run.neurons.tolist() == [0, 2, 0, 1]
    assert run.potentials[:, 0].tolist() == [0, 0.75, 0.75, 0.75, 0.75, 1.5, 0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("post", 333), ("delay", 0), ("potential", np.nan), ("period", 0), ("wakes", -1)),
        *(("arrival_neurons", -1), ("arrival_times", 0), ("arrival_sums", 1e20)),
        *(("given_times", 0), ("gain", None)),
    ],
)
def test_a_file_with_wrong_contents_is_refused(name, value, tmp_path):
    net = EVERYTHING.build("native")
    net.run(20)
    net.save(path := tmp_path / "net.safetensors")
    tensors, settings = load_tensors(path, KIND, 1)
    if value is None:
        del tensors[name]
    else:
        tensors[name][0] = value
    save_tensors(path, KIND, 1, tensors, settings)
    with pytest.raises(FormatError, match=r"net\.safetensors is damaged"):
        ab.spiking.load(path)


def test_other_files_are_refused(tmp_path):
    with pytest.raises(FormatError, match="is an april_bp model, not a spiking network"):
        ab.spiking.load(CHECKOUT / "tests/data/model-v1.safetensors")
    save_tensors(tmp_path / "new", KIND, 2, {}, {})
    with pytest.raises(FormatError, match="upgrade"):
        ab.spiking.load(tmp_path / "new")


def test_ctrl_c_leaves_the_network_between_two_steps(backend, monkeypatch):
    take_in = Recorder.take_in

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return take_in(*arguments)

    net, whole = ROUNDED.build(backend), ROUNDED.build("native")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(job, "STRETCH_SECONDS", 0.002)
        patch.setattr(Recorder, "take_in", interrupted)
        with pytest.raises(KeyboardInterrupt):
            net.run(10**12)
    signal.signal(signal.SIGINT, before)
    assert 0 < net.step < 10**5
    whole.run(net.step)
    assert_same(outcome(net, 50), outcome(whole, 50))
