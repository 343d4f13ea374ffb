"""Data that a GPU cannot hold passes through it in pieces, and no bit changes."""

from dataclasses import replace

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends.numpy_backend import NumpyBackend
from april_bp.training.streaming import StreamingRunner
from tests.backend_params import require_backend
from tests.backends.test_memory import FakeDevice
from tests.trajectories import Case, arrays_of, assert_close, assert_same_bits, train

NOISY = Case("12 inputs 9 tanh 3 softmax", labels=True, weighted=True, dropout=0.2, input_noise=0.1)
CASES = [
    NOISY,
    Case("12 inputs 9 tanh 2 linear", sliding=3),
    Case("3 inputs 6 gru 2 softmax", labels=True, steps=5),
]


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    """NumPy works in the memory of a stand-in for a GPU."""
    device = FakeDevice()
    device.empty = device.staging = np.zeros
    device.room = lambda: 1 << 40
    monkeypatch.setattr(NumpyBackend, "side", device)
    return require_backend(request.param)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_gpu_without_room_gives_the_same_bits(backend, case, fused, monkeypatch):
    case = replace(case, rows=1500, epochs=2)
    expected, data = train(case, backend, fused=fused), case.data()
    outputs = expected.trainer.net.forward(data, backend)
    monkeypatch.setattr(expected.trainer._loop.backend.side, "room", lambda: 15_000)
    run = train(case, backend, fused=fused)
    assert isinstance(run.trainer._loop._runner, StreamingRunner)
    assert_same_bits(run.weights, expected.weights)
    assert_close(run.trainer.net.forward(case.data(), backend), outputs, 1e-5)


def test_a_mapped_file_resumes_to_the_same_bits(backend, tmp_path, monkeypatch):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2000, 64))
    np.random.default_rng(0).random(dtype=np.float32, out=x)
    y, distortion = x[:, :4].argmax(1), ab.Distortion((8, 8), rotation=10)

    def fitted(epochs, **options):
        net, data = ab.MLP("64 inputs 32 tanh 4 softmax"), ab.Dataset(x, y)
        trainer = ab.Trainer(net, bunch_size=16, backend=backend, distortion=distortion)
        trainer.fit(data, validation=data, epochs=epochs, **options)
        return trainer

    resident = fitted(2)
    outputs = resident.net.forward(x, backend)
    monkeypatch.setattr(resident._loop.backend.side, "room", lambda: 300_000)
    fitted(1, checkpoint=tmp_path / "checkpoint")
    resumed = fitted(2, checkpoint=tmp_path / "checkpoint", resume=True)
    assert isinstance(resumed._loop._runner, StreamingRunner)
    assert_same_bits(arrays_of(resumed.net), arrays_of(resident.net))
    assert_close(resumed.net.forward(x, backend), outputs, 1e-5)
