"""Data that a GPU cannot hold passes through it in pieces, and no bit changes."""

from dataclasses import replace

import numpy as np
import pytest

import april_bp as ab
from april_bp.training.loop import Loop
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


class RunnerOnTheHost:
    """Reads the ring from the stand-in for a GPU anew for each piece."""

    def __init__(self, runner, device):
        self.path, self.library, self._runner, self._device = "", "", runner, device

    def run(self, stretch):
        inputs, targets, weights = stretch.examples
        for block in filter(None, (inputs.base, inputs.lengths, targets, weights)):
            block.write(self._device)
        stretch.meanwhile()  # the next piece arrives before this one is read
        return self._runner.run(stretch)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_pieces_change_no_bit(case, monkeypatch):
    expected, prepare, device = train(case, "numpy"), Loop.prepare, FakeDevice()
    device.empty = device.staging = np.zeros

    def streaming(loop, inputs):
        runner = RunnerOnTheHost(prepare(loop, inputs), device)
        return StreamingRunner(runner, device, case.bunch_size, 2 * case.bunch_size)

    monkeypatch.setattr(Loop, "prepare", streaming)
    monkeypatch.setattr(Loop, "run", lambda _, runner, stretch: (runner.run(stretch), True))
    assert_same_bits(train(case, "numpy").weights, expected.weights)
    assert "upload" in device.log


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_gpu_without_room_gives_the_same_bits(case, fused, monkeypatch):
    require_backend("cupy")
    case = replace(case, rows=1500, epochs=2)
    expected, data = train(case, "cupy", fused=fused), case.data()
    outputs = expected.trainer.net.forward(data, "cupy")
    monkeypatch.setattr(expected.trainer._loop.backend.side, "room", lambda: 15_000)
    run = train(case, "cupy", fused=fused)
    assert isinstance(run.trainer._loop._runner, StreamingRunner)
    assert_same_bits(run.weights, expected.weights)
    assert_close(run.trainer.net.forward(case.data(), "cupy"), outputs, 1e-5)


@pytest.mark.gpu
def test_a_mapped_file_beyond_the_memory_limit_resumes_to_the_same_bits(tmp_path):
    require_backend("cupy")
    import cupy

    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (100_000, 784))
    np.random.default_rng(0).random(dtype=np.float32, out=x)
    y, distortion = x[:, :4].argmax(1), ab.Distortion((28, 28), rotation=10)

    def fitted(epochs, **options):
        net = ab.MLP("784 inputs 32 tanh 4 softmax")
        trainer = ab.Trainer(net, bunch_size=256, backend="cupy", distortion=distortion)
        data = ab.Dataset(x, y)
        trainer.fit(data, validation=data, epochs=epochs, **options)
        return trainer

    pool = cupy.get_default_memory_pool()
    pool.set_limit(size=pool.used_bytes() + (250 << 20))
    try:
        fitted(1, checkpoint=tmp_path / "checkpoint")
        resumed = fitted(2, checkpoint=tmp_path / "checkpoint", resume=True)
        outputs = resumed.net.forward(x, "cupy")
    finally:
        pool.set_limit(size=0)
    assert isinstance(resumed._loop._runner, StreamingRunner)
    assert_same_bits(arrays_of(resumed.net), arrays_of(fitted(2).net))
    assert_close(outputs, resumed.net.forward(x, "numpy"), 1e-5)
