"""Files of arrays and of patterns: NumPy's, IDX, FANN's, SNNS's and their like."""

import gzip
import io

import numpy as np
import pytest

from april_bp.core.errors import DataError, FormatError
from april_bp.datasets.readers.idx import read_idx
from april_bp.tasks import prepare
from tests.datasets.test_readers import prepared
from tests.sample_files import idx_bytes, write

X, Y = np.array([[0.5, 1], [2, -3], [4, 5.25]]), np.array([1, 0, 1])
FANN = "3 2 2\r\n0.5 1\r\n0 1 2\n-3 1 0\n\n4\t5.25 0 1"
SNNS = """SNNS pattern definition file V4.2
generated at Mon Apr 25 15:58:23 1994

No. of patterns     : 3
No. of input units: 2
No. of classes : 2
# Input pattern 1:
0.5 1 b  # a comment
2
-3 a 4 5.25 b
"""


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


ARRAY_FILES = {
    "a.train": FANN,
    "a.data": FANN,
    "a.pat": SNNS,
    "outputs.pat": "SNNS pattern definition file V3.2\nNo. of patterns : 3\n"
    "No. of input units : 2\nNo. of output units : 1\n0.5 1 1 2 -3 0 4 5.25 1",
    "a.npy": saved(np.save, np.c_[X, Y].astype(">f4")),
    "records.npy": saved(np.save, np.rec.fromarrays([*X.T, Y], names="a,b,c")),
    "a.npz": saved(np.savez_compressed, X=X, y=Y),
    "parts.npz": saved(np.savez, x_train=X, y_train=Y, x_test=X[:1], y_test=Y[:1]),
    "columns.npz": saved(np.savez, a=X[:, 0], b=X[:, 1], c=Y),
    "a.idx": idx_bytes(np.c_[X, Y]),
}


@pytest.mark.parametrize("name", ARRAY_FILES)
def test_array_and_pattern_files_equal_their_arrays(name, tmp_path):
    found, expected = (
        prepared(data).splits.train for data in (write(tmp_path, ARRAY_FILES[name], name), (X, Y))
    )
    assert (found.x.tolist(), found.y.tolist()) == (expected.x.tolist(), [1, 0, 1])


def test_idx_images_are_pixels_and_find_their_labels(tmp_path):
    images = write(tmp_path, idx_bytes(np.full((3, 2, 2), 51, np.uint8)), "my-images-idx3-ubyte")
    with pytest.raises(DataError, match="--labels"):
        prepared(images)
    write(tmp_path, gzip.compress(idx_bytes(Y.astype(np.uint8))), "my-labels-idx1-ubyte.gz")
    train = prepared(images).splits.train
    np.testing.assert_allclose(train.x, np.full((3, 4), 0.2))
    assert train.y.tolist() == [1, 0, 1]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
def test_idx_holds_every_type(dtype, tmp_path):
    array = np.array([[1, 2, 3], [100, -7, 0]]).astype(dtype)
    np.testing.assert_array_equal(read_idx(write(tmp_path, idx_bytes(array))), array, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.train", FANN[:-2], "cut short.*ends in pattern 3"),
        ("a.train", FANN + "\n7", "line 7: more follows"),
        ("a.train", FANN.replace("-3", "x"), "line 4: 'x' is not a number"),
        ("a.train", "999999999999 99999 1\n1", "cut short"),
        (
            "a.pat",
            SNNS.replace("No. of cl", "No. of variable input dimensions : 2\nNo. of cl"),
            "line 6: variable dim",
        ),
        ("a.pat", SNNS.replace("# Input", "Remap function : Binary\n#"), "line 7: remap functions"),
        ("a.pat", SNNS.replace("No. of patterns     : 3", ""), "lacks the line 'No. of patterns'"),
        ("a.idx", b"\0\0\x08\x02" + b"\xff" * 20, "cut short"),
        ("a.gz", gzip.compress(idx_bytes(X) + bytes(10**6)), "more bytes follow"),
        ("a.gz", gzip.compress(idx_bytes(X))[:-12], "gzip"),
        ("a.npy", ARRAY_FILES["a.npy"][:-4], "not an NPY file that can be read"),
        ("a.npy", saved(np.save, np.array([{}, {}])), "objects"),
        ("a.npz", saved(np.savez, x=np.array([[{}]]), y=Y), "allow_pickle"),
    ],
    ids=range(13),
)
def test_broken_array_and_pattern_files_are_explained(name, content, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        prepared(write(tmp_path, content, name))


@pytest.mark.parametrize(
    ("name", "rows", "output"),
    [
        ("building", 2104, "3 linear"),
        ("soybean", 342, "19 softmax"),
        ("two-spiral", 193, "2 softmax"),
    ],
)
def test_fanns_own_sets_are_read(name, rows, output, data_root):
    if not (path := data_root / "fann" / f"{name}.train").exists():
        pytest.skip("the data folder has no fann/")
    result = prepare(path, {"validation_share": 0, "test": path.with_suffix(".test")})
    assert len(result.splits.train) == rows
    assert result.defaults["topology"].endswith(output)
