"""Files as NumPy, pandas, R, Weka, LIBSVM and Excel write them give the table that was saved."""

import bz2
import gzip
import lzma
import sys

import numpy as np
import pytest

import april_bp as ab
from april_bp.core.errors import DataError, FormatError
from april_bp.datasets.readers import delimited
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.file import DataFile
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.ts import read_recordings
from april_bp.datasets.tables.columns import Columns, Texts
from tests.datasets.test_array_files import saved
from tests.datasets.test_readers import essence, prepared
from tests.models.test_model import APRIL_NET
from tests.sample_files import csv_text, idx_bytes, write

MATRIX = np.array([[0.5, 1, 0], [2, -3, 1], [4, 5.25, 1]])
COLUMNS = dict(zip("aby", MATRIX.T.tolist(), strict=True))


def read(data, expected=(), **options):
    """Return each column as a list of numbers or texts, with None for what is missing."""
    table = open_table(data, ReadOptions(**options), expected)
    columns = Columns(table, dict.fromkeys(table.names, "any"), ReadOptions(**options))
    found = {}
    for name in table.names:
        column = columns.take(name)
        if isinstance(column, Texts):
            texts = column.cleaned(())
            found[name] = texts.spread(np.array(texts.levels.to_pylist(), object), None).tolist()
        else:
            found[name] = [None if np.isnan(value) else value for value in column.tolist()]
    return found


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", "; "])
@pytest.mark.parametrize(
    "options",
    [
        {"header": "a b y"},
        {"header": "a,b,y", "fmt": "%8.2f"},
        {"header": "Measured in May\na\tb\ty", "footer": "The end, at last"},
    ],
)
def test_savetxt_keeps_its_header(delimiter, options, tmp_path):
    np.savetxt(path := tmp_path / "table.txt", MATRIX, delimiter=delimiter, **options)
    assert read(path, decimal=".") == COLUMNS


def test_a_comment_is_not_always_a_header(tmp_path):
    np.savetxt(path := tmp_path / "table.txt", MATRIX, header="Measured by us in May")
    assert list(read(path).values()) == list(COLUMNS.values())
    assert read(write(tmp_path, "# one two three\na b y\n0.5 1 0\n2 -3 1\n4 5.25 1")) == COLUMNS


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("# of rooms,y\n2,5\n", {"# of rooms": [2], "y": [5]}),
        ("# May\n\n# a, y\n#\n2 5\n", {"a": [2], "y": [5]}),
        ("a,'b c'\n1,'p, q'\n?,'it\\'s'\n", {"a": [1, None], "b c": ["p, q", "it's"]}),
        ("a,b\n1,'tis\n2,5' 6'\n", {"a": [1, 2], "b": ["'tis", "5' 6'"]}),
        ('"a" "b"\n1 "p \\"q\\""\n', {"a": [1], "b": ['p "q"']}),
        ('a,b\n1,"C:\\"\n', {"a": [1], "b": ["C:\\"]}),
        ('"a"\n"1" 5\n"2" 7\n', {"column 1": [1, 2], "a": [5, 7]}),
        ("#,y\n2,5\n", {"#": [2], "y": [5]}),
        ("tag,y\nred,4\n# 1,5\n#f00,6\n", {"tag": ["red", "# 1", "#f00"], "y": [4, 5, 6]}),
        ("size\ty\n1 234\t5\n2 345\t6\n", {"size": [1234, 2345], "y": [5, 6]}),
        ("time\n2024-01-01 12:00\n", {"time": ["2024-01-01 12:00"]}),
        (
            '18.0   8   3504.  1\t"chevy malibu"\n15.0   6   ?  2\t"ford, torino"\n',
            {
                "column 1": [18, 15],
                "column 2": [8, 6],
                "column 3": [3504, None],
                "column 4": [1, 2],
                "column 5": ["chevy malibu", "ford, torino"],
            },
        ),
        (
            "#  1:Date 2:Time 3:Heat\n18/04/2012 00:00 20.2\n18/04/2012 00:15 20.1\n",
            {"1:Date": ["18/04/2012"] * 2, "2:Time": ["00:00", "00:15"], "3:Heat": [20.2, 20.1]},
        ),
    ],
)
def test_blanks_quotes_and_hash_signs_are_told_from_data(content, columns, tmp_path):
    assert read(write(tmp_path, content)) == columns


@pytest.mark.parametrize("name", ["NEW-DATA-1.T15.txt.gz", "NEW-DATA-2.T15.txt.gz"])
def test_sml2010_is_read(name, data_root):
    if not (path := data_root / "series" / name).exists():
        pytest.skip("the data folder has no series/")
    names = open_table(path, ReadOptions()).names
    assert (len(names), names[0], names[-1]) == (24, "1:Date", "24:Day_Of_Week")


@pytest.mark.parametrize(
    "content",
    [
        '"a" "b" "y"\n"7" 0.5 1 0\n"2" 2 -3 1\n"5" 4 5.25 1\n',
        "a\tb\ty\nMazda RX4\t0.5\t1\t0\nDatsun\t2\t-3\t1\nValiant\t4\t5.25\t1\n",
        '"","a","b","y"\n"1",0.5,1,0\n"2",2,-3,1\n"3",4,5.25,1\n',
        '"";"a";"b";"y"\n"1";0,5;1;0\n"2";2;-3;1\n"3";4;5,25;1\n',
        "     a     b  y\n0  0.5  1.00  0\n1  2.0 -3.00  1\n2  4.0  5.25  1\n",
    ],
    ids=["write.table", "unquoted", "write.csv", "write.csv2", "to_string"],
)
def test_row_names_do_not_shift_the_header(content, tmp_path):
    columns = read(write(tmp_path, content))
    assert len(set(columns.pop("column 1"))) == 3
    assert columns == COLUMNS


@pytest.mark.parametrize("method", [gzip, bz2, lzma])
def test_any_format_may_be_compressed(method, tmp_path):
    for content in (saved(np.save, MATRIX), saved(np.savez, **COLUMNS), idx_bytes(MATRIX)):
        path = write(tmp_path, packed := method.compress(content))
        assert list(read(path).values()) == list(COLUMNS.values())
    for broken in (packed[:-9], packed[:20] + bytes(9) + packed[29:]):
        with pytest.raises(FormatError, match=r"cut|damaged"):
            read(write(tmp_path, broken))


ARFF = """% Comments may hold 100%
@RELATION 'the weather'
@ATTRIBUTE\t'wind speed'\tINTEGER
@attribute grade {1, 2, 3}
@attribute day DATE "yyyy-MM-dd HH:mm"
@attribute note string
@attribute play {yes,'nö way'}

@DATA
1.5,2,"2024-01-31 12:00",'a, b',yes
% between rows
?,?,'2024-02-01 13:00',c,'nö way'
{1 3, 2 '2024-02-02 00:00', 3 d}
"""


def test_arff_keeps_its_types(tmp_path):
    path = write(tmp_path, ARFF)
    assert read(path) == {
        "wind speed": [1.5, None, 0],
        "grade": ["2", None, "3"],
        "day": ["2024-01-31 12:00", "2024-02-01 13:00", "2024-02-02 00:00"],
        "note": ["a, b", "c", "d"],
        "play": ["yes", "nö way", "yes"],
    }
    preprocessing = prepared(path, ignore=["day", "note"]).preprocessing
    assert preprocessing.features[-1].levels == ["2", "3"]
    assert preprocessing.target.labels == ["nö way", "yes"]


LIBSVM = "# made by hand\n+1 1:0.5 3:2\n-1 qid:4 2:-1e1  # a comment\n-1\n"


def test_libsvm_files_agree_whichever_features_they_mention(tmp_path):
    pytest.importorskip("sklearn")
    columns = read(write(tmp_path, LIBSVM))
    assert list(columns.values()) == [[0.5, 0, 0], [0, -10, 0], [2, 0, 0], [1, -1, -1]]
    shorter = read(write(tmp_path, "1 2:7\n"), expected=list(columns))
    assert shorter == dict(zip(columns, [[0], [7], [0], [1]], strict=True))
    assert read(write(tmp_path, "1 0:7\n")) == {"feature 0": [7], "target": [1]}
    with pytest.raises(FormatError, match="line 9: expected one target and then rising"):
        read(write(tmp_path, LIBSVM * 2 + "1 3:1 2:1\n1 1:1\n"))


def test_libsvm_names_the_package_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(FormatError, match="pip install scikit-learn"):
        read(write(tmp_path, LIBSVM))


TS = b"""# Universit\xe4t T\xfcbingen
@problemName two
@TimeStamps false
@classLabel true 1 2
@data
1,2,3:4,?,6:2
% between rows
7,8,9:10,11,12:1
"""


def test_a_ts_file_gives_arrays_and_rows(tmp_path):
    recordings = read_recordings(DataFile(path := write(tmp_path, TS)))
    np.testing.assert_array_equal(recordings.series[0], [[1, 4], [2, np.nan], [3, 6]])
    assert (recordings.labels, recordings.places) == (["2", "1"], ["line 6", "line 8"])
    rows = list(zip(*read(path).values(), strict=True))
    assert rows == [(1, 4, 2, None, 3, 6, "2"), (7, 10, 8, 11, 9, 12, "1")]


def test_a_ts_file_may_have_time_stamps_and_quantities(tmp_path):
    text = "@timestamps true\n@targetLabel true\n@data\n(2007-01-01 00:00:00,2.5),(1,3):0.75\n"
    assert read(write(tmp_path, text)) == {"column 1": [2.5], "column 2": [3], "target": [0.75]}


def test_the_archives_recordings_are_read(data_root):
    if not (folder := data_root / "eeg").exists():
        pytest.skip("the data folder has no eeg/")
    vowels = read_recordings(DataFile(folder / "JapaneseVowels_TRAIN.ts.xz"))
    assert (len(vowels.series), vowels.series[0].shape, len({*vowels.labels})) == (270, (20, 12), 9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TS + b"1,2:3,4:1", "line 9: this recording has 2 steps, but the first has 3"),
        (TS + b"1,2,3:1", "line 9: 1 channel, but the first has 2"),
        (TS + b"1,2,3:4,5:1", "line 9: its channels differ in length"),
        (TS + b"1,2,3:4,5,6", "line 9: a recording must end in a colon and its label"),
        (TS + b"1,2,3:4,5,6:7", "line 9: '7' is not among the classes"),
        (TS + b"1,2,3:4,x,6:1", "line 9: .*'x'"),
        (TS.replace(b"@data\n", b""), "line 5: expected a line that starts with @"),
        (ARFF + "1,7,?,5%,yes", "line 14: .*bad nominal value"),
        (ARFF + "1,2,5%", "line 14: .*bad data format"),
        (ARFF.replace("string", "relational"), "line 6: .*bad attribute type"),
        ("a,y\n1," + "7" * 4_400_000 + "\n", "line 2: it is longer than 4,194,304 characters"),
        ("a,y\n" + "x" * 131_073 + ",1\n", "line 2: a cell is longer than 131,072 characters"),
        ("a,y\n" + "p,1\n" * 300 + "x" * 131_073 + ",1\n", "line 302: a cell is longer than"),
        ("a,y\n1,a cell with a zero\0 in it\n", "zero byte"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_is_explained(content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, content))


def test_a_cell_may_be_as_long_as_the_limit(tmp_path):
    assert read(write(tmp_path, "a,y\n" + "x" * 131_072 + ",1\n"))["a"] == ["x" * 131_072]


def test_a_parquet_index_is_a_column_only_when_it_is_named(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(COLUMNS | {"key": [9, 7, 12]}).set_index("key")
    frame.to_parquet(path := tmp_path / "table.parquet")
    assert essence(prepared(path)) == essence(prepared(frame))
    assert prepared(path, target="Key").preprocessing.target.centers == pytest.approx([28 / 3])


def test_a_hidden_sheet_is_read_only_when_it_is_named(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for sheet, rows in ((book.active, [[7, 8, 9]] * 3), (book.create_sheet(), MATRIX.tolist())):
        for row in [list(COLUMNS), *rows]:
            sheet.append(row)
    book.active, book["Sheet"].sheet_state = 1, "hidden"
    book.save(path := tmp_path / "table.xlsx")
    assert read(path) == COLUMNS
    assert read(path, sheet="Sheet")["a"] == [7, 7, 7]


@pytest.mark.parametrize("run", [1, 1 << 22])
@pytest.mark.parametrize(
    ("content", "first_column"),
    [
        ("a,b\n1,2\n,\n3,4\n", [1, None, 3]),
        ("a,b\n,\n\n1,2\n  \n , \n3,4\n,\n,\n\n", [None, 1, None, 3]),
        ("a\tb\n1\t2\n\t\n\n3\t4\n\t\n", [1, None, 3]),
        (",\n1,2\n3,4\n", [None, 1, 3]),
        ('a\n1\n""\n\n \n3\n', [1, None, 3]),
        ('a,b\n1,"p\nq"\n,\n\n3,r\n,\n', [1, None, 3]),
    ],
)
def test_empty_cells_are_a_record_unless_they_end_the_table(
    content, first_column, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(delimited, "RUN", run)
    monkeypatch.setattr(delimited, "RUN_PER_COLUMN", 0)
    assert next(iter(read(write(tmp_path, content)).values())) == first_column


def test_a_record_of_empty_cells_gets_an_answer(tmp_path):
    model = ab.train(COLUMNS, epochs=1, quiet=True, backend="numpy")
    with pytest.warns(ab.DataWarning):
        assert len(model.predict(write(tmp_path, "a,b\n1,1\n,\n2,1\n,\n"))) == 3


@pytest.mark.parametrize("decimal", ".,")
def test_a_wide_table_gives_what_its_columns_give_alone(decimal, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "RUN", 1)
    monkeypatch.setattr(delimited, "RUN_PER_COLUMN", 16)
    monkeypatch.setattr("april_bp.datasets.tables.columns.BUNDLE", 8)
    values = np.random.default_rng(0).integers(0, 400, (12, 40)) / 4
    rows = [[str(value).replace(".", decimal) for value in row] for row in values]
    columns = {f"x{at}": column for at, column in enumerate(values.T.tolist())}
    rows[7][3], columns["x3"][7] = "NA", None
    rows[11][13] = "late"
    columns["x13"] = [row[13] for row in rows]
    columns["x26"] = [f"00{at}" for at in range(12)]
    for row, code in zip(rows, columns["x26"], strict=True):
        row[26] = code
    assert read(write(tmp_path, csv_text([list(columns), *rows], delimiter=";"))) == columns


def test_the_first_letter_beyond_ascii_may_come_late(tmp_path):
    content = "city,y\n" + "Paris,1\n" * 50_000 + "Köln,2\nMálaga,3\n"
    for encoding in ("utf-8", "cp1252"):
        assert read(write(tmp_path, content.encode(encoding)))["city"][-2:] == ["Köln", "Málaga"]


def test_a_net_of_april_0_2_equals_the_earlier_one(tmp_path):
    newer = APRIL_NET.replace("ascii", "ascii row_major").replace('logistic"', 'log_logistic"')
    assert "log_logistic" in newer
    newer = newer.replace("}", 'first_count=1,\nprefix="",\n}')
    old, new = (ab.load(write(tmp_path, text, "a.net")).net for text in (APRIL_NET, newer))
    assert new.forward(MATRIX[:, :2]).tolist() == old.forward(MATRIX[:, :2]).tolist()
