import errno
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from april_bp.core import files, storage
from april_bp.core.errors import FormatError, StorageError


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


@pytest.mark.parametrize("stem", ["run[1]", "long" * 50])
def test_leftovers_of_one_file_are_removed_and_not_its_neighbours(tmp_path, stem):
    ours, theirs = tmp_path / f"{stem}-a", tmp_path / f"{stem}-b"
    with files.replacing(theirs), pytest.raises(StorageError), files.replacing(ours):
        files.remove_leftovers(ours)
    assert list(tmp_path.iterdir()) == [theirs]
