import gzip
import hashlib
import tracemalloc
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import FormatError, SettingError, StorageError
from april_bp.datasets import mnist
from april_bp.datasets.builtin import defaults
from april_bp.runs import settings
from tests.sample_files import idx_bytes


def error_with_defaults(name, data, backend, seed=0):
    values = settings.complete({"backend": backend, "seed": seed}, data, defaults(name))
    trainer = settings.build_trainer(values)
    trainer.fit(data.train, validation=data.validation, **settings.fit_arguments(values))
    return trainer.evaluate(data.test or data.validation).error


def test_xor_is_learned_from_each_of_ten_seeds(backend):
    data = ab.datasets.load("xor")
    assert [error_with_defaults("xor", data, backend, seed) for seed in range(10)] == [0] * 10


def test_digits_reaches_four_percent(backend):
    assert error_with_defaults("digits", ab.datasets.load("digits"), backend) <= 0.04


def test_april_digits_reaches_five_percent(backend, data_root):
    data = ab.datasets.load("april-digits", data_root)
    assert error_with_defaults("april-digits", data, backend) <= 0.05


def test_the_parts_of_digits_hold_every_published_row_once():
    published = pytest.importorskip("sklearn.datasets").load_digits()
    data = ab.datasets.load("digits")
    parts = [np.c_[part.x * 16, part.y] for part in (data.train, data.validation, data.test)]
    assert sorted(np.vstack(parts).tolist()) == sorted(
        np.c_[published.data, published.target].tolist()
    )


def test_april_digits_cuts_the_sheet_into_tiles(tmp_path):
    image = pytest.importorskip("PIL.Image")
    with pytest.raises(StorageError, match=r"april/digits\.png"):
        ab.datasets.load("april-digits", tmp_path)
    sheet = np.full((1600, 160), 255, np.uint8)
    sheet[81 * 16 + 2, 7 * 16 + 3] = 0
    path = tmp_path / "april" / "digits.png"
    path.parent.mkdir()
    image.fromarray(sheet).save(path)
    data = ab.datasets.load("april-digits", tmp_path)
    assert len(data.train) == 800
    assert np.argwhere(data.validation.x).tolist() == [[17, 2 * 16 + 3]]
    assert data.validation.y[17] == 7
    image.fromarray(sheet[:100]).save(path)
    with pytest.raises(FormatError, match="160 x 100 pixels"):
        ab.datasets.load("april-digits", tmp_path)


def test_an_unknown_name_gets_a_hint():
    with pytest.raises(SettingError, match="did you mean 'mnist'"):
        ab.datasets.load("MNIST")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A web server on loopback, which stands in for every download address."""
    (tmp_path / "served" / "mnist").mkdir(parents=True)
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "served")) as web:
        Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("APRIL_BP_MIRROR", f"http://127.0.0.1:{web.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield web
        web.shutdown()


@pytest.fixture
def small_set(tmp_path, server):
    """Publish a set of 12 and 3 images on the server."""
    pytest.importorskip("pooch")
    images = np.arange(15 * 4, dtype=np.uint8).reshape(15, 2, 2)
    labels = np.arange(15, dtype=np.uint8) % 10
    contents = [idx_bytes(array) for array in (images[:12], labels[:12], images[12:], labels[12:])]
    downloads = [gzip.compress(content) for content in contents]
    for name, download in zip(mnist.FILES, downloads, strict=True):
        (tmp_path / "served" / "mnist" / f"{name}.gz").write_bytes(download)
    sums = (
        tuple(hashlib.md5(file).hexdigest() for file in files) for files in (downloads, contents)
    )
    return mnist.Publication("mnist", (), *sums)


def test_a_download_is_split_scaled_and_kept(small_set, server, tmp_path):
    data = mnist.load_published(small_set, tmp_path / "data")
    assert (len(data.train), len(data.validation), len(data.test)) == (10, 2, 3)
    np.testing.assert_allclose(data.validation.x[0], np.arange(40, 44) / 255)
    assert data.test.y.tolist() == [2, 3, 4]
    server.shutdown()
    server.server_close()
    assert len(mnist.load_published(small_set, tmp_path / "data").train) == 10


def test_the_next_address_is_tried(small_set, server, tmp_path, monkeypatch):
    monkeypatch.delenv("APRIL_BP_MIRROR")
    addresses = tuple(f"http://127.0.0.1:{server.server_port}/{at}/" for at in ("gone", "mnist"))
    data = mnist.load_published(replace(small_set, addresses=addresses), tmp_path / "data")
    assert len(data.test) == 3


def test_a_wrong_download_is_not_kept(small_set, tmp_path):
    with pytest.raises(StorageError, match="the checksum differs"):
        ab.datasets.load("mnist", tmp_path / "data")
    assert not list((tmp_path / "data" / "mnist").iterdir())


def test_offline_the_message_says_which_files_go_where(small_set, server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(StorageError, match="no connection") as raised:
        ab.datasets.load("fashion-mnist", tmp_path)
    for expected in (str(tmp_path / "fashion-mnist"), *mnist.FILES):
        assert expected in str(raised.value)


def test_local_copies_may_be_unpacked_and_renamed_but_not_changed(small_set, tmp_path):
    folder = tmp_path / "copies"
    folder.mkdir()
    for served in (tmp_path / "served" / "mnist").iterdir():
        unpacked = gzip.decompress(served.read_bytes())
        (folder / served.stem.replace("-idx", ".idx")).write_bytes(unpacked)
    assert len(mnist.load_published(small_set, folder).train) == 10
    (folder / "t10k-labels.idx1-ubyte").write_bytes(idx_bytes(np.zeros(3, np.uint8)))
    with pytest.raises(FormatError, match=r"t10k-labels\.idx1-ubyte is not mnist's"):
        mnist.load_published(small_set, folder)


def test_mnist_loads_without_a_second_copy_of_its_matrix(data_root, server):
    if not (data_root / "mnist").is_dir():
        pytest.skip("the data folder has no mnist/")
    tracemalloc.start()
    try:
        data = ab.datasets.load("mnist", data_root)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(data.train), len(data.validation), len(data.test)) == (50_000, 10_000, 10_000)
    assert data.train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.train.x.max() == 1
    assert peak < 1.15 * 70_000 * 784 * 4
