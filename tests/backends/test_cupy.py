"""What only the cupy backend has: data on the device, streams, TF32 and a memory of its own."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.sharing import sharing
from april_bp.core.errors import BackendError, DataError, TooLargeError
from tests.trajectories import (
    Case,
    arrays_of,
    assert_close,
    assert_follows_reference,
    assert_same_bits,
    train,
)
from tests.trajectory_cases import PLAIN, STANDARD

pytestmark = pytest.mark.gpu
both_paths = pytest.mark.parametrize("fused", [True, False])


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["cupy", "torch", "unaligned"])
def to_gpu(request, cupy):
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        return lambda array: torch.from_numpy(array).cuda()
    if request.param == "unaligned":
        return lambda array: cupy.asarray(np.insert(array, 0, 0))[1:].reshape(array.shape)
    return cupy.asarray


@both_paths
def test_data_on_the_gpu_never_visits_the_host(to_gpu, fused):
    x, y, _ = PLAIN.arrays()
    trainer, data = PLAIN.trainer("cupy", fused=fused), ab.Dataset(to_gpu(x), to_gpu(y))
    for _ in range(PLAIN.epochs):
        trainer.train_epoch(data)
    trainer.evaluate(data)

    inputs = trainer._state.training_examples(data).inputs.base
    assert (inputs.uploads, inputs.downloads) == (0, 0)
    assert_same_bits(arrays_of(trainer.net), train(PLAIN, "cupy", fused=fused).weights)
    assert_close(trainer.net.forward(to_gpu(x)), trainer.net.forward(x, backend="numpy"), 1e-5)


def test_nan_on_the_gpu_is_found(to_gpu):
    x, y, _ = PLAIN.arrays()
    x[5, 3] = np.nan
    with pytest.raises(DataError, match=r"x\[5, 3\] is NaN"):
        ab.Dataset(to_gpu(x), y)


@both_paths
@pytest.mark.parametrize("bunch_size", [8, 128])
def test_twelve_nets_at_once_get_the_bits_of_each_alone(bunch_size, fused):
    case = Case(STANDARD, bunch_size=bunch_size, rows=3000, labels=True)
    data = case.data()

    def weights_of(number):
        with sharing(gpu=True):
            own = replace(case, seed=number, optimizer=ab.SGD(0.001 * (number + 1), 0.05 * number))
            trainer = own.trainer("cupy", fused=fused)
        trainer.fit(data, validation=data, epochs=3)
        assert trainer.execution.path == ("fused" if fused else "graph")
        return arrays_of(trainer.net)

    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(weights_of, range(12)))
    for number, weights in enumerate(together):
        assert_same_bits(weights, weights_of(number))


@pytest.mark.parametrize("fused", [True, False])
def test_nets_in_threads_record_their_graphs_once(fused):
    from april_bp.backends.cuda.device import Lane

    case = Case(STANDARD, bunch_size=1024, rows=1024, labels=True)  # so one graph trains a net
    trainers, data = [case.trainer("cupy", fused=fused) for _ in range(6)], case.data()
    with mock.patch.object(Lane, "record", autospec=True, side_effect=Lane.record) as record:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda each: each.fit(data, validation=data, epochs=20), trainers))
        assert record.call_count == 2 * len(trainers)  # and one validates
        for trainer in trainers:  # only those that use cuBLAS belong to their thread
            trainer.train_epoch(data)
        assert record.call_count == len(trainers) * (2 if fused else 3)


def test_tf32_is_close_to_float32_but_not_the_default():
    case = Case("512 inputs 512 tanh 16 softmax", bunch_size=256, rows=1024, epochs=1, labels=True)
    strict = assert_follows_reference(case, "cupy", fused=False)
    rounded = assert_follows_reference(case, "cupy", fused=False, precision="tf32", tolerance=0.02)
    assert "TF32" in rounded.trainer.execution.library
    assert np.abs(strict.weights[0] - rounded.weights[0]).max() > 1e-6


def test_running_out_of_gpu_memory_names_the_sizes(cupy):
    x = np.ones((100_000, 500), np.float32)
    trainer = ab.Trainer(ab.MLP("500 inputs 1 linear"), backend="cupy")
    # A pool of its own: in the default one, what other tests left behind can make room.
    before, pool = arrays_of(trainer.net), cupy.cuda.MemoryPool()
    pool.set_limit(size=64 << 20)
    with (  # as if another process took the room after it was looked at
        cupy.cuda.using_allocator(pool.malloc),
        pytest.raises(TooLargeError, match=r"\(100000, 500\) needs 200.0 MB, and .* are free"),
    ):
        trainer.train_epoch(ab.Dataset(x, x[:, 0]))
    assert_same_bits(arrays_of(trainer.net), before)


def test_auto_takes_the_gpu_for_a_large_net_alone():
    assert ab.Trainer(ab.MLP(STANDARD)).execution.backend == "cupy"
    assert ab.Trainer(ab.MLP("2 inputs 4 tanh 1 logistic")).execution.backend == "native"


def test_a_device_is_taken_by_its_number():
    assert ab.Trainer(PLAIN.net(), device=0).execution.backend == "cupy"
    with pytest.raises(BackendError, match="99"):
        ab.Trainer(PLAIN.net(), device=99)
