"""Any bytes give data or one of our errors, and what is written is read back."""

import gzip
import io
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import april_bp as ab
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.tables.columns import Columns
from april_bp.datasets.tables.dates import parse_dates
from april_bp.datasets.tables.notation import parse_numbers
from april_bp.tasks import prepare
from tests import DATA
from tests.datasets.test_array_files import ARRAY_FILES
from tests.models.test_model import APRIL_NET, april_net
from tests.sample_files import NAMES, csv_text, customers, write

SMALL = csv_text([NAMES, *customers(10)])
TABLES = {
    "a.csv": SMALL,
    "utf16.csv": SMALL.encode("utf-16"),
    "numbers.csv": "1;2,5;0\n3;-4e2;1\n5;6;0\n",
    "a.idx.gz": gzip.compress(ARRAY_FILES["a.idx"], mtime=0),
    **{name: ARRAY_FILES[name] for name in ("a.train", "a.pat", "a.idx", "a.npy")},
    "a.npz": ARRAY_FILES["parts.npz"],
}
MODELS = {
    "ascii.net": APRIL_NET,
    "binary.net": april_net("9\nbinary\n" + "!" * 45),
    "model": (DATA / "table-model-v1.safetensors").read_bytes(),
}
PIECES = st.binary(max_size=4) | st.sampled_from(
    [*(bytes([code]) for code in b'\n\r",;\t #.-0]'), b"9" * 25, b"1e999", b"nan", b"\xff\xff"]
)


@st.composite
def damaged(draw, sample):
    content = sample.encode() if isinstance(sample, str) else sample
    for _ in range(draw(st.integers(1, 4))):
        at, piece = draw(st.integers(0, len(content))), draw(PIECES)
        removed = draw(st.sampled_from([0, 1, len(piece), len(piece), 20, len(content)]))
        content = content[:at] + piece + content[at + removed :]
    return content


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


# NumPy warns of an odd header before it reads or refuses it.
@pytest.mark.filterwarnings("ignore:Reading `.npy`", "ignore:.*(alias|escape|literal)")
@pytest.mark.parametrize("name", TABLES)
@settings(max_examples=100)
@given(data=st.data())
def test_any_bytes_give_data_or_a_clear_error(name, folder, data):
    path = write(folder, data.draw(damaged(TABLES[name]) | st.binary(max_size=40)), name)
    with suppress(ab.AprilError):
        assert np.isfinite(prepare(path).splits.train.x).all()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=100)
@given(data=st.data())
def test_any_bytes_give_a_model_or_a_clear_error(name, folder, data):
    path = write(folder, data.draw(damaged(MODELS[name])), name)
    with suppress(ab.AprilError):
        assert all(np.isfinite(weights).all() for weights, _ in ab.load(path).net.get_weights())


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
@settings(max_examples=40)
@given(data=st.data())
def test_what_other_libraries_cannot_parse_is_a_clear_error(kind, folder, data):
    path = write(folder, data.draw(damaged(binary_table(kind))), f"a.{kind}")
    with suppress(ab.AprilError):
        assert np.isfinite(prepare(path).splits.train.x).all()


@cache
def binary_table(kind):
    file = io.BytesIO()
    frame = pytest.importorskip("pandas").DataFrame(customers(10), columns=NAMES)
    if kind == "xlsx":
        pytest.importorskip("python_calamine")
        frame.to_excel(file, engine=pytest.importorskip("openpyxl").__name__)
    else:
        frame.to_parquet(file)
    return file.getvalue()


CELL = st.text('ab1,;"\n\té', max_size=5).map(lambda text: f"x{text}")


@settings(max_examples=100)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_written_cells_are_read_back(folder, rows, separator):
    path = write(folder, csv_text([("p", "q"), *rows], delimiter=separator))
    options = ReadOptions(separator=separator, header=True)
    columns = Columns(open_table(path, options), {"p": "text", "q": "text"}, options)
    texts = columns.take("p"), columns.take("q")
    assert [tuple(each.text_at(row) for each in texts) for row in range(len(columns))] == rows


@given(st.floats(-1e12, 1e12), st.sampled_from(["{!r}", "{:,.3f}", "{:+e}"]))
def test_written_numbers_are_read_back(number, form):
    text = form.format(number)
    for decimal, spelled in ((".", text), (",", text.translate(str.maketrans(".,", ",.")))):
        assert parse_numbers(pa.array([spelled]), decimal)[0] == float(text.replace(",", ""))


@given(st.text("0123456789/-.: Tjanpm", max_size=22) | st.dates().map(str))
def test_any_text_is_a_date_or_not(text):
    seconds = parse_dates([text], "dmy")[0]
    assert np.isnan(seconds) or abs(seconds) < 3e11
