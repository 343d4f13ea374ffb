import errno
import fcntl
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from april_bp.core import files, storage
from april_bp.core.errors import FormatError, StorageError, TrainingWarning
from tests import CHECKOUT


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "thing.safetensors"
    storage.save_tensors(path, "thing", 2, {"a": np.arange(6.0).reshape(2, 3).T}, {"name": "é"})
    return path


def test_arrays_and_settings_come_back_also_from_a_transposed_view(saved):
    tensors, settings = storage.load_tensors(saved, "thing", 2)
    assert tensors["a"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert settings == {"name": "é"}


def test_a_file_cut_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(len(whole)):
        saved.write_bytes(whole[:length])
        with pytest.raises(FormatError, match=saved.name):
            storage.load_tensors(saved, "thing", 2)


def test_a_changed_value_is_noticed(saved):
    saved.write_bytes(saved.read_bytes()[:-1] + b"\x01")
    with pytest.raises(FormatError, match="checksum"):
        storage.load_tensors(saved, "thing", 2)


def test_any_flipped_bit_is_damage(saved):
    tensors = {"W1": np.ones((1, 2), np.float32), "b1": np.ones(0, np.int32)}
    storage.save_tensors(saved, "thing", 1, tensors, {"name": "é", "scale": 1e-20 / 3})
    whole = saved.read_bytes()
    with saved.open("r+b", buffering=0) as file:
        for place, byte in enumerate(whole):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), place)
                with pytest.raises(FormatError, match="damaged"):
                    storage.load_tensors(saved, "thing", 2)
            os.pwrite(file.fileno(), bytes([byte]), place)
    assert storage.load_tensors(saved, "thing", 2)[1]["name"] == "é"


def test_a_file_without_the_checksums_of_its_metadata_opens(saved):
    with safe_open(saved, "numpy") as opened:
        header, tensors = json.loads(opened.metadata()["april_bp"]), {"a": opened.get_tensor("a")}
    del header["metadata_crc32"], header["shapes_crc32"]
    save_file(tensors, saved, {"april_bp": json.dumps(header)})
    assert storage.load_tensors(saved, "thing", 2)[1] == {"name": "é"}


def test_other_kinds_versions_and_programs_are_named(saved):
    with pytest.raises(FormatError, match="is an april_bp thing, not a model"):
        storage.load_tensors(saved, "model", 2)
    with pytest.raises(FormatError, match=r"format 2.*upgrade"):
        storage.load_tensors(saved, "thing", 1)
    save_file({"a": np.zeros(1)}, saved)
    with pytest.raises(FormatError, match="another program"):
        storage.load_tensors(saved, "thing", 2)
    with pytest.raises(StorageError, match="No such file"):
        storage.load_tensors(saved.with_name("absent"), "thing", 2)


def test_a_full_disk_leaves_the_old_file_and_no_other(saved, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StorageError, match="No space left"):
        files.write_atomically(saved, b"new")
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_replacing_keeps_links_and_permissions(saved):
    saved.chmod(0o600)
    link = saved.with_name("link")
    link.symlink_to(saved)
    files.write_atomically(link, b"new")
    assert link.is_symlink()
    assert saved.read_bytes() == b"new"
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_folder_is_not_replaced(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(StorageError, match="directory"):
        files.write_atomically(tmp_path / "folder", b"")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def killed_while_writing(path, number, around="nullcontext()"):
    program = (
        "import signal, sys; from contextlib import nullcontext\n"
        "from april_bp.core import files, interrupts; interrupts.ECHO_SECONDS = 0\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        f"with {around}, files.replacing(sys.argv[1]):\n"
        f"    signal.raise_signal({number}); signal.raise_signal({number})"
    )
    assert subprocess.run([sys.executable, "-c", program, path], cwd=CHECKOUT).returncode == -number


@pytest.mark.parametrize(
    "how", [[signal.SIGTERM], [signal.SIGHUP], [signal.SIGTERM, "interrupts.HeldSignals()"]]
)
def test_a_terminated_writer_leaves_the_old_file_and_no_other(saved, how):
    before = saved.read_bytes()
    killed_while_writing(saved, *how)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == {saved: before}


@pytest.mark.parametrize("stem", ["run[1]", "long" * 50])
def test_a_write_removes_the_leftovers_of_its_own_file(tmp_path, stem):
    ours, theirs = tmp_path / f"{stem}-a", tmp_path / f"{stem}-b"
    killed_while_writing(theirs, signal.SIGKILL)
    (their_leftover,) = tmp_path.iterdir()
    killed_while_writing(ours, signal.SIGKILL)
    files.write_atomically(ours, b"")
    assert set(tmp_path.iterdir()) == {ours, their_leftover}
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_write_leaves_a_living_writer_alone(saved):
    with files.replacing(saved) as slow:
        files.write_atomically(saved, b"first")
        slow.write(b"last")
    assert saved.read_bytes() == b"last"


def test_a_lock_keeps_others_out_until_its_end(tmp_path):
    lock = tmp_path / "run" / ".lock"
    for _ in range(2):
        with files.locked(lock, lock.parent), pytest.raises(StorageError, match="another run"):
            files.locked(lock, lock.parent).__enter__()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_named_and_used(tmp_path, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    (tmp_path / ".a.0123abcd.tmp").touch()
    with pytest.warns(TrainingWarning, match="no locks"), files.locked(tmp_path / "lock", tmp_path):
        files.write_atomically(tmp_path / "a", b"")
    assert sorted(os.listdir(tmp_path)) == ["a", "lock"]
