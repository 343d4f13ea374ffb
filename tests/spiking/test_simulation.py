"""Every backend follows the model exactly, however a run is cut or shared out."""

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.spiking import job, native
from april_bp.backends.spiking.source import cuda_source
from april_bp.spiking import recorder
from tests.nvrtc import compiled
from tests.spiking.cases import (
    CASES,
    EVERYTHING,
    PLAIN,
    assert_same,
    outcome,
    random_case,
    with_options,
)


def test_a_chain_worked_out_by_hand(backend):
    net = ab.spiking.Network(
        3, pre=[0, 1, 0], post=[1, 2, 2], weight=[0.5, 2, -1], delay=[2, 1, 1], backend=backend
    )
    net.drive(0, value=1.0, period=3)
    run = net.run(9, record=True, watch=[2, 1])
    assert list(zip(run.times, run.neurons, strict=True)) == [
        *((0, 0), (3, 0), (6, 0), (6, 1), (8, 2))
    ]
    assert run.potentials.T.tolist() == [[0] * 7 + [1, 0], [0, 0, 0.5, 0.5, 0.5, 1, 0, 0, 0.5]]
    assert (run.counts.tolist(), net.step, net.backend) == ([3, 1, 1], 9, backend)


def test_a_leak_a_refractory_period_and_given_spikes_worked_out_by_hand(backend):
    options = {"leak": [0, 0.5, 0], "refractory": [0, 0, 2], "threshold": [1, np.inf, 1]}
    net = ab.spiking.Network(3, pre=[0], post=[1], weight=8, **options, backend=backend)
    net.fire_at(0, [1, 4])
    net.drive(2, 1.0)
    run = net.run(7, record=True, watch=1)
    assert run.potentials[:, 0].tolist() == [0, 0, 8, 4, 2, 9, 4.5]
    assert run.times[run.neurons == 2].tolist() == [0, 3, 6]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_spikes_and_potentials_are_exact(backend, case):
    assert_same(outcome(case.build(backend), case.steps), case.expected())


@pytest.mark.parametrize("case", [PLAIN, EVERYTHING], ids=["plain", "every option"])
def test_a_run_in_pieces_is_the_same_run(backend, case):
    assert_same(outcome(case.build(backend), 1, 0, 2, 3, 1, 50, 64), case.expected())


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(job, "STRETCH_SECONDS", 0), (recorder, "RASTER_BYTES", 150), (recorder, "TRACE_BYTES", 1)],
)
def test_stretches_that_end_early_change_nothing(backend, module, limit, value, monkeypatch):
    monkeypatch.setattr(module, limit, value)
    assert_same(outcome(EVERYTHING.build(backend), EVERYTHING.steps), EVERYTHING.expected())
    net = EVERYTHING.build(backend)
    net._advance(net._recorder(20, False, [0]))
    assert 1 <= net.step <= 3


@pytest.mark.parametrize("threads", [2, 3, 13])
def test_threads_change_nothing(threads, monkeypatch):
    monkeypatch.setattr(native, "usable_cores", lambda: 16)
    net = EVERYTHING.build("native", threads=threads)
    assert_same(outcome(net, 60, 61), EVERYTHING.expected())


@pytest.mark.parametrize("threshold", [1.0, 0.0])
def test_more_neurons_than_a_gpu_has_threads(kernel, threshold):
    case = with_options(random_case(300_001, 600_000, steps=9)).but(threshold=threshold)
    case = case.but(refractory=case.arrays["refractory"] * int(threshold))
    assert_same(outcome(case.build(kernel), 4, 5), outcome(case.build("numpy"), 9))


def test_any_weights_give_the_same_bits_on_every_backend(kernel):
    case = EVERYTHING.but(weight=np.random.default_rng(0).normal(0.1, 0.3, 4001))
    assert_same(outcome(case.build(kernel), 300), outcome(case.build("numpy"), 300))


@pytest.mark.parametrize("size", [1e-12, 1, 1e5])
def test_weights_are_rounded_to_a_billionth_of_their_neurons_total(backend, size):
    weight = size * np.random.default_rng(0).uniform(0, 1, 50)
    wiring = {"pre": np.zeros(50), "post": np.ones(50), "delay": np.arange(1, 51)}
    net = ab.spiking.Network(2, **wiring, weight=weight, threshold=np.inf, leak=1, backend=backend)
    net.fire_at(0, 0)
    errors = net.run(51, watch=1).potentials[1:, 0] - weight
    assert 0 < np.abs(errors).max() <= weight.sum() / 2**31


@pytest.mark.parametrize("weight", [[2.0**24, 2.0**24 - 1 / 64], [1 - 2.0**-40], [1e6] * 5000])
def test_the_largest_sums_do_not_overflow(backend, weight):
    zeros = np.zeros(len(weight))
    net = ab.spiking.Network(1, pre=zeros, post=zeros, weight=weight, backend=backend)
    net.fire_at(0, 0)
    assert net.run(2, watch=0).potentials[1, 0] == pytest.approx(sum(weight), rel=1e-12)


def test_a_potential_leaks_to_zero_alike_everywhere(backend):
    net = ab.spiking.Network(1, pre=[], post=[], weight=[], leak=0.5, backend=backend)
    net.drive(0, 0.5, period=5000)
    expected = 0.25 * 0.5 ** np.arange(1100)
    found = net.run(1100, watch=0).potentials[:, 0]
    np.testing.assert_array_equal(found, np.where(expected < 1e-200, 0, expected))


def test_steps_count_on_past_32_bits(backend):
    net = EVERYTHING.build(backend)
    net.reset()
    net._step = start = 840 * 2**33  # a multiple of every period
    net.fire_at(EVERYTHING.given[0], EVERYTHING.given[1] + start)
    spikes, potentials = outcome(net, EVERYTHING.steps)
    assert_same((spikes - [[start], [0]], potentials), EVERYTHING.expected())


def test_a_drive_can_be_replaced_and_a_reset_keeps_it(backend):
    net = ab.spiking.Network(2, pre=[0], post=[1], weight=1, delay=3, backend=backend)
    net.drive([0], 1.0, 2)
    assert net.run(6).counts.tolist() == [3, 1]
    net.drive([0], 0.0)
    assert net.run(6).counts.tolist() == [0, 2]
    net.drive([0], 1.0, 5)
    assert net.run(4).counts.tolist() == [1, 0]  # at step 15
    net.reset()
    assert net.run(9, record=True).times.tolist() == [0, 4, 5]


def test_the_network_keeps_no_view_of_the_callers_arrays():
    case = EVERYTHING.but(**{name: array.copy() for name, array in EVERYTHING.arrays.items()})
    net = case.build("native")
    for array in case.arrays.values():
        array[:] = 1
    assert_same(outcome(net, case.steps), EVERYTHING.expected())


@pytest.mark.parametrize(("cuda", "architecture"), [(12, 60), (13, 75), (13, 86), (13, 90)])
def test_the_cuda_source_compiles(cuda, architecture):
    assert b"simulate" in compiled(cuda_source(), cuda, architecture)
