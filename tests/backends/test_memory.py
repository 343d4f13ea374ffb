"""A memory block copies only what is stale."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from april_bp.backends.memory import HOST, MemoryBlock
from tests.trajectory_cases import PLAIN


class FakeDevice:
    """Keeps its memory in NumPy arrays, and a log of what it is asked to do."""

    def __init__(self):
        self.log = []

    def zeros(self, shape, dtype):
        self.log.append("zeros")
        return np.zeros(shape, dtype)

    def empty(self, shape, dtype):
        self.log.append("empty")
        return np.full(shape, np.nan, dtype)

    def upload(self, source, target):
        self.log.append("upload")
        target[...] = source

    def download(self, source, target):
        self.log.append("download")
        target[...] = source


@pytest.fixture
def device():
    return FakeDevice()


@pytest.fixture
def block():
    return MemoryBlock.of(np.array([1.0, 2.0, 3.0]))


def test_a_new_block_is_zeros_on_each_side_without_a_transfer(device):
    block = MemoryBlock((2,), np.float32)
    assert block.read(device).tolist() == [0, 0]
    assert device.log == ["zeros"]
    assert MemoryBlock((2,), np.float32).read().tolist() == [0, 0]


def test_repeated_reads_upload_once(block, device):
    for _ in range(3):
        assert block.read(device).tolist() == block.read().tolist() == [1, 2, 3]
    assert device.log == ["empty", "upload"]


def test_changes_on_the_device_come_back_once_and_only_when_asked_for(block, device):
    for _ in range(5):
        block.modify(device)[0] += 1
    assert (block.uploads, block.downloads) == (1, 0)
    assert block.read()[0] == block.read()[0] == block.read(device)[0] == 6
    assert (block.uploads, block.downloads) == (1, 1)


def test_writing_copies_nothing(block, device):
    block.write(device)[:] = 7
    block.write()[:] = 8
    assert device.log == ["empty"]
    assert block.read(device).tolist() == [8, 8, 8]


def test_a_read_view_cannot_be_written_and_the_callers_array_still_can():
    array = np.ones(2)
    view = MemoryBlock.of(array).read()
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 5
    array[0] = 5
    assert view[0] == 5


def test_a_failed_transfer_leaves_the_side_stale(block, device, monkeypatch):
    def fail(source, target):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(device, "upload", fail)
        with pytest.raises(MemoryError):
            block.modify(device)
    assert block.read(device).tolist() == block.read().tolist() == [1, 2, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
def test_a_copy_has_the_newest_contents_and_its_own_memory(block, device, clone):
    block.modify(device)[0] = 9
    twin = clone(block)
    twin.modify()[1] = 0
    assert (twin.read().tolist(), block.read().tolist()) == ([9, 0, 3], [9, 2, 3])


@given(st.lists(st.tuples(st.sampled_from(["read", "write", "modify"]), st.integers(0, 2))))
def test_any_accesses_see_the_last_write_with_the_fewest_transfers(accesses):
    sides = [HOST, FakeDevice(), FakeDevice()]
    block, value, fresh = MemoryBlock.of(np.zeros(1)), 0, {0}
    uploads = downloads = 0
    for intent, side in accesses:
        array = getattr(block, intent)(sides[side])
        if intent != "write":
            assert array[0] == value
            if side not in fresh:  # from one device to another, the way leads through the host
                downloads += 0 not in fresh
                uploads += side != 0
                fresh |= {0, side}
        if intent != "read":
            value += 1
            array[0], fresh = value, {side}
    log = sides[1].log + sides[2].log
    assert (block.uploads, block.downloads) == (uploads, downloads)
    assert (log.count("upload"), log.count("download")) == (uploads, downloads)
    assert block.version == value


@pytest.mark.parametrize("fused", [True, False])
def test_data_and_weights_stay_where_they_are_trained(backend, fused):
    trainer, data = PLAIN.trainer(backend, fused=fused), PLAIN.data()
    for _ in range(3):
        trainer.train_epoch(data)
        trainer.evaluate(data)
    once = int(backend == "cupy")
    examples, parameters = trainer._state.training_examples(data), trainer.net._parameters.block
    for block in (examples.inputs.base, examples.targets, parameters):
        assert (block.uploads, block.downloads) == (once, 0)
    assert (trainer._state.optimizer_state.uploads, trainer._state.optimizer_state.downloads) == (
        0,
        0,
    )
    trainer.net.get_weights()
    trainer.train_epoch(data)
    assert (parameters.uploads, parameters.downloads) == (once, once)
