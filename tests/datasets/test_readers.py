"""Every way of saving a table gives the same data, or a message that names the line and cause."""

import bz2
import gzip
import lzma
import zipfile
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from april_bp.core.errors import DataError, FormatError
from april_bp.datasets.readers import columnar, delimited
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.options import ReadOptions
from april_bp.tasks import prepare
from tests import DATA
from tests.sample_files import CITIES, NAMES, csv_text, customers, write

ROWS = customers()
CLEAN = csv_text([NAMES, *ROWS])
YEARS, SPENT = (sum(float(row[column] or 0) for row in ROWS) for column in (1, 2))


def prepared(data, **options):
    return prepare(data, {"validation_share": 0, "test_share": 0, **options})


def essence(result):
    features = result.preprocessing.features
    levels = [getattr(feature, "levels", None) for feature in features]
    train = result.splits.train
    return train.x.tolist(), train.y.tolist(), levels, result.preprocessing.target.labels


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return essence(prepared(write(tmp_path_factory.mktemp("clean"), CLEAN)))


@pytest.fixture(params=[200, 1 << 22], ids=["in short runs", "at once"])
def run_length(request, monkeypatch):
    monkeypatch.setattr(delimited, "RUN", request.param)
    monkeypatch.setattr(delimited, "RUN_PER_COLUMN", 1)


def respelled(column, spell, **dialect):
    rows = [[*row[:column], spell(row[column]), *row[column + 1 :]] for row in ROWS]
    return csv_text([NAMES, *rows], **dialect)


def german(text):
    return f"{float(text):,.2f}".translate(str.maketrans(".,", ",."))


def dated(form):
    return respelled(4, lambda text: date.fromisoformat(text).strftime(form))


VARIANTS = {
    "tabs": csv_text([NAMES, *ROWS], delimiter="\t"),
    "pipes": csv_text([NAMES, *ROWS], delimiter="|"),
    "Excel's sep line": "sep=;\n" + csv_text([NAMES, *ROWS], delimiter=";"),
    "decimal commas": respelled(2, lambda text: text.replace(".", ","), delimiter=";"),
    "quoted decimal commas": respelled(2, lambda text: text.replace(".", ",")),
    "German thousands": respelled(2, german, delimiter=";"),
    "dollars": respelled(2, lambda text: f"${float(text):,.2f}"),
    "NA": respelled(1, lambda text: text or "NA"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%b %d, %Y"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode("utf-16")),
    "comments": f"# Customers, of May\n# Exported\n{CLEAN}# The end\n",
    "a header in a comment": f"# Customers\n# {CLEAN}",
    "all quoted": csv_text([NAMES, *ROWS], quoting=1),
    "spaces around quotes": "".join(" , ".join(f'"{c}"' for c in r) + "\n" for r in [NAMES, *ROWS]),
    "title": f"Customers, as of May\n\n{CLEAN}",
    "padded title": f"Customers,,,,,\nExported,2024-05-01,,,,\n,,,,,\n{CLEAN}",
    "no header": csv_text(ROWS),
    "no final newline": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "totals below an empty row": CLEAN + f",,,,,\nTotal,,{SPENT:.2f},,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + f"Total,,{SPENT:.2f},,,\n",
    "means": CLEAN + f"Average,,{SPENT / len(ROWS):.2f},,,\n",
    "totals without a word": CLEAN + f",{YEARS},{SPENT:.0f},,,\n",
    "totals without saved values": CLEAN + "Grand Total,,,,,\n",
    "a row of units": csv_text([NAMES, ["", "[years]", "EUR", "-", "", "yes/no"], *ROWS]),
    "a row with one unit": csv_text([NAMES, ["", "-", "$", "", "", ""], *ROWS]),
    "joined files": csv_text([NAMES, *ROWS[:20]]) + "\ufeff" + csv_text([NAMES, *ROWS[20:]]),
    "units in the cells": respelled(1, lambda text: text and f"{text} years"),
    "currency codes": respelled(2, lambda text: f"EUR {text}"),
    "failed formulas": respelled(1, lambda text: text or "#DIV/0!"),
    "line breaks in cells": respelled(0, lambda text: f"{text}\n\nx").replace(
        "y spend", "y  spend"
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_equals_the_clean_one(variant, clean, tmp_path, run_length):
    assert essence(prepared(write(tmp_path, VARIANTS[variant]))) == clean


def test_the_clean_file_is_read_right(tmp_path):
    result = prepared(write(tmp_path, CLEAN), target=" CHURNED")
    age, spend, city, signup = result.preprocessing.features
    assert age.fill in [int(row[1]) for row in ROWS if row[1]]
    assert np.corrcoef(result.splits.train.x[:, 1], [float(row[2]) for row in ROWS])[0, 1] > 0.99
    assert (spend.name, city.levels, signup.is_date) == ("monthly spend", sorted(CITIES), True)
    assert result.splits.train.y.tolist() == [row[5] == "yes" for row in ROWS]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Новосибирск", "Екатеринбург"]),
        ("cp1252", ["Málaga", "Köln", "Besançon"]),
        ("cp1252", ["España", "France", "Italia"]),
        ("cp1252", ["Tromsø", "Oslo", "Bergen"]),
        ("cp1252", ["m²", "kg", "l"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1253", ["Αθήνα", "Πάτρα", "Λάρισα"]),
        ("cp932", ["東京", "大阪", "さいたま"]),
        ("utf-16-le", ["東京", "大阪", "Köln"]),
        ("utf-32", ["東京", "大阪", "Köln"]),
    ],
)
def test_code_pages_are_told_apart(encoding, names, tmp_path):
    rows = [["city", "y"]] + [[names[row % 3], row % 2] for row in range(30)]
    result = prepared(write(tmp_path, csv_text(rows).encode(encoding)))
    assert result.preprocessing.features[0].levels == sorted(names)


def typed_columns():
    ids, ages, spends, cities, signups, answers = zip(*ROWS, strict=True)
    numbers = [int(age) if age else None for age in ages], list(map(float, spends))
    columns = [ids, *numbers, cities, list(map(date.fromisoformat, signups)), answers]
    return dict(zip(NAMES, map(list, columns), strict=True))


def test_parquet_equals_csv(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "rows_per_batch", lambda columns: 7)
    parquet.write_table(pa.table(typed_columns()), path := tmp_path / "table.parquet")
    assert essence(prepared(path)) == clean


def test_the_index_that_pandas_stores_in_parquet_is_not_the_target(clean, tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(typed_columns(), np.arange(len(ROWS)) ** 2)
    frame.to_parquet(path := tmp_path / "table.parquet")
    assert essence(prepared(path)) == clean


def test_an_index_of_evenly_spaced_numbers_can_be_asked_for(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {"x": [1, 5, 2], "y": [0, 1, 0]}, pd.RangeIndex(2020, 2005, -5, name="year")
    )
    frame.to_parquet(path := tmp_path / "table.parquet")
    table = open_table(path, ReadOptions())
    assert table.find("year") == table.names[-1]
    assert next(table.batches()).columns[-1].to_pylist() == [2020, 2015, 2010]


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_durations_are_seconds_in_any_unit(unit):
    waits = np.array([90, "NaT", 90], "m8[s]").astype(f"m8[{unit}]")
    assert prepared({"wait": waits, "y": [0, 1, 0]}).preprocessing.features[0].center == 90


@pytest.mark.parametrize(
    "content", ["a,b,c\n1,2,p\n2,3,q\n3,5,\n", "a,b,c\n1,2,Partial\n2,3,Partial\n7,9,Total\n"]
)
def test_a_last_record_is_not_taken_for_totals(content, tmp_path):
    assert len(prepared(write(tmp_path, content), target="a", categorical="c").splits.train) == 3


def test_a_zip_archive_is_named_as_one(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", CLEAN)
    with pytest.raises(FormatError, match="unpack it"):
        prepared(path)


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_other_kinds_of_workbook_equal_csv(suffix, tmp_path):
    pytest.importorskip("python_calamine")
    first_rows = prepared(write(tmp_path, [NAMES, *ROWS[:12]]))
    path = DATA / f"customers.{suffix}"
    assert essence(prepared(path)) == essence(first_rows)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_equal_csv(library, clean):
    frame = pytest.importorskip(library).DataFrame(typed_columns())
    assert essence(prepared(frame)) == clean
    assert essence(prepared((frame[NAMES[:-1]], frame["churned"]))) == clean


def test_pandas_own_types_equal_csv(clean):
    types = {"age": "Int64", "city": "category", "signup": "datetime64[ns]", "churned": "string"}
    frame = pytest.importorskip("pandas").DataFrame(typed_columns()).astype(types)
    assert essence(prepared(frame)) == clean


def test_records_and_pairs_of_lists_equal_csv(clean):
    assert essence(prepared([dict(zip(NAMES, row, strict=True)) for row in ROWS])) == clean
    assert essence(prepared(([row[:-1] for row in ROWS], [row[-1] for row in ROWS]))) == clean


def test_pandas_intervals_are_categories():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"band": pandas.cut([1, 7, 2, np.nan], [0, 5, 9]), "y": [0, 1, 0, 1]})
    (band,) = prepared(frame).preprocessing.features
    assert (len(band.levels), band.has_missing) == (2, True)


def test_a_workbook_with_a_title_and_a_margin_equals_csv(clean, tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Customers")
    for row in [["Report"], [], NAMES, *zip(*typed_columns().values(), strict=True)]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "table.xlsx")
    assert essence(prepared(path)) == clean
    with pytest.raises(DataError, match="its sheets are 'Sheet', 'Customers'"):
        prepared(path, sheet="Orders")
    with pytest.raises(FormatError, match="cut or damaged"):
        prepared(write(tmp_path, path.read_bytes()[:-50], "cut.xlsx"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a,y\n1,2,3\n", "2 columns named 'a'"),
        (CLEAN + "\n061,5\n", "line 63: 2 cells, but the table has 6"),
        (CLEAN + "061,5,1,000,Paris,2023-01-01,no\n", "line 62: 7 cells.*needs quotes"),
        (
            CLEAN + '061,5,1,Paris,2023-01-01,"no\n062,5,1,Paris,2023-01-01,no\n',
            "line 62: a quoted",
        ),
        (CLEAN + "061,old,1,Paris,2023-01-01,no\n", "line 62: 'old' is not a number.*'age'"),
        (CLEAN + "061,inf,1,Paris,2023-01-01,no\n", "line 62: the column 'age' holds an infinity"),
        (CLEAN + "061,5,1,Paris,2023-02-30,no\n", "line 62: '2023-02-30' is not a date"),
        (b"a,y\n" + "é,1\n".encode() * 60_000 + b"\xed,1", "line 60002: this is not utf-8"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 1: 2 filled cells, but the rows below have 3"),
        ("a;y\n7;p\n1.234;q\n", r"line 3: the mark in '1\.234'.*--decimal"),
        ('a,y\n"1,234",p\n7,q\n', "line 2: the mark in '1,234'.*--decimal"),
        ("a,y\n01/02/2024,p\n03/04/2024,q\n", "line 2: the date '01/02/2024'.*--date-order"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text|this is not"),
        (CLEAN.replace("001,62", "001,old"), "line 2: 'old' is not a number"),
        ("a,y\n$5,p\n$6,q\nEUR 7,p\n", "line 4: 'EUR 7' is not a number"),
        ('[\n {"a": 1, "y": 2}]', "is JSON; save its table as CSV"),
        ("<html><table><tr><td>1</td></tr></table></html>", "is HTML"),
    ],
    ids=range(19),
)
def test_a_broken_or_ambiguous_file_is_explained(content, message, tmp_path, run_length):
    with pytest.raises(DataError, match=message):
        prepared(write(tmp_path, content))


@pytest.mark.parametrize("first", ["{}", "19{}-01-31"])
@pytest.mark.parametrize("footer", ["Source: us", "Source: us,a,b,c"])
def test_a_footer_is_named_with_what_to_do(first, footer, tmp_path):
    rows = "".join(f"{first.format(at)},{at % 7},{'pq'[at % 2]}\n" for at in range(10, 60))
    with pytest.raises(DataError, match=r"line 53: .*'Source: us.*a note below the table") as found:
        prepared(write(tmp_path, f"a,b,y\n{rows}\n{footer}\n"))
    assert "delete it" in str(found.value)


@pytest.mark.parametrize("names", ["a,kind,y", "kind,a,y", "y,kind,a"])
@pytest.mark.parametrize("footer", ["Source: us,,", ',,\nNotes:,,\n"* In euros, net",,\n,,'])
def test_notes_that_a_spreadsheet_padded_are_skipped(names, footer, tmp_path, run_length):
    rows = [{"a": at % 7, "kind": "uvw"[at % 3], "y": "pq"[at % 2]} for at in range(50)]
    text = "\n".join([names, *(",".join(str(row[n]) for n in names.split(",")) for row in rows)])
    found = prepared(write(tmp_path, f"{text}\n{footer}\n"), target="y")
    assert essence(found) == essence(prepared(write(tmp_path, text), target="y"))
    assert "skipped as notes below the table" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("label", "last"),
    [
        ("Ann Lee", "Bo Ray,,"),
        ("Ann", "Bo Ray,,\nCy,3,p"),
        ("2024-01-01", "2024-01-02 10:00,,"),
        ("a remark of five words", "a remark of more than five words,,"),
    ],
)
def test_a_record_with_only_its_first_cell_stays(label, last, tmp_path, run_length):
    text = "name,a,y\n" + f"{label},1,p\n" * 30 + last
    batches = open_table(write(tmp_path, text), ReadOptions()).batches()
    names = [cell for batch in batches for cell in batch.columns[0].to_pylist()]
    assert names == [line.split(",")[0] for line in text.splitlines()[1:]]


def test_a_stray_text_far_from_the_end_is_not_called_a_note(tmp_path):
    with pytest.raises(DataError, match=r"line 2: 'old' .*with the column$"):
        prepared(write(tmp_path, CLEAN.replace("001,62", "001,old")))


@pytest.mark.parametrize(
    ("content", "options", "value"),
    [
        ("a;y\n1.234;p\n1.234;q\n", {"decimal": ","}, 1234),
        ("a;y\n1.234;p\n1.234;q\n", {"decimal": "."}, 1.234),
        ("a;b;y\n1.234;0,5;p\n1.234;1;q\n", {}, 1234),
        ("a,y\n1.234,p\n1.234,q\n", {}, 1.234),
        ("a,y\n12.5%,p\n12.5 %,q\n", {}, 0.125),
        ("a,y\n(3.5),p\n\u22123.5,q\n", {}, -3.5),
        ("a,y\n3.5-,p\n-\uff13\uff0e\uff15,q\n", {}, -3.5),
        ("a,y\n2.5 m/s,p\n2.5m/s,q\n", {"numeric": "a"}, 2.5),
        ("  2.5   7  0\n  2.5  11  1\n", {}, 2.5),
        ("a,y\n02/01/1970,p\n02/01/1970,q\n", {"date_order": "dmy"}, 86400),
        ("a,y\n1970-01-01T02:00:00+01:00,p\n1/1/1970 1:00 AM,q\n", {}, 3600),
        ("Report, May\na,y\n5,p\n5,q\n", {"target": "y"}, 5),
        ("2024\na,b,y\n5,1,p\n5,1,q\n", {}, 5),
        (",a,y\n" + "".join(f"{7 * row},5,{row % 2}\n" for row in range(9)), {}, 5),
        ("1,2\n5,p\n5,q\n", {"header": True}, 5),
        ("x,y\nz,w\na,y\n5,p\n5,q\n", {"skip_lines": 2}, 5),
    ],
)
def test_notations_and_options_give_the_right_value(content, options, value, tmp_path):
    feature = prepared(write(tmp_path, content), **options).preprocessing.features[0]
    assert feature.center == value
