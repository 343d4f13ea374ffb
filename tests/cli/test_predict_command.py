"""The way from a user's file to its predictions, on the command line."""

import csv
import io
import lzma

import numpy as np
import pytest

import april_bp as ab
from april_bp.cli.app import main
from april_bp.core.errors import DataError
from april_bp.core.terminal import spreadsheet_text
from tests.sample_files import write

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.DataWarning")

LABELS = ["-1", "=1+1"]
NEW = 'ID;Kind;X\n007;a;-1,5\n\n"@x\ny";new;1,5\nNA;;\n'


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return ended.value.code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rows = [[LABELS[row % 2], row % 2 * 3 - 1.5, "abc"[row % 3]] for row in range(60)]
    table = write(folder, [["answer", "x", "kind"], *rows])
    assert not command("train", table, "--target", "answer", "--epochs", 20, "--out", folder)
    write(folder, NEW, "new.csv")
    return folder


def test_each_record_gets_a_row_that_python_agrees_with(folder, capsys):
    assert not command("predict", folder / "model.safetensors", folder / "new.csv", "--keep", "id")
    printed = capsys.readouterr()
    header, *rows = csv.reader(io.StringIO(printed.out))
    assert header == ["ID", "prediction", "probability_-1", "probability_=1+1"]
    assert [row[0] for row in rows] == ["007", "'@x\ny", "NA"]
    assert [row[1] for row in rows[:2]] == ["-1", "'=1+1"]
    assert "'new' (line 4)" in printed.err
    twin = ab.train(folder / "table.csv", "answer", epochs=20, quiet=True)
    shares = np.array([row[2:] for row in rows], np.float32)
    np.testing.assert_array_equal(shares, twin.predict_proba(folder / "new.csv"))


def test_a_refused_file_leaves_the_output_and_the_inputs_alone(folder, tmp_path, capsys):
    model, output = folder / "model.safetensors", tmp_path / "answers.csv"
    assert not command("predict", model, folder / "new.csv", "--output", output)
    before = output.read_text()
    assert before.startswith("prediction,")
    assert command("predict", model, write(tmp_path, "x,other\n1,2\n"), "--output", output) == 1
    assert "lacks the column 'kind'" in capsys.readouterr().err
    assert output.read_text() == before
    assert command("predict", model, folder / "new.csv", "--output", folder / "new.csv") == 1
    assert command("export", model, model) == 1
    assert ab.load(model).predict(folder / "new.csv")[0] == "-1"


def test_several_targets_get_a_column_each(tmp_path, capsys):
    table = write(tmp_path, [["x", "u", "v"], [0.5, 1.5, 100], [1.5, 2.5, 300], [2.5, 7, 200]])
    model = ab.train(table, ["u", "v"], epochs=3, quiet=True)
    model.save(tmp_path / "model")
    assert not command("predict", tmp_path / "model", table)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["prediction_u", "prediction_v"]
    np.testing.assert_array_equal(np.array(rows, float), model.predict(table))


def test_export_writes_a_valid_graph(folder):
    onnx = pytest.importorskip("onnx")
    assert not command("export", folder / "model.safetensors", folder / "model.onnx")
    outputs = onnx.load(folder / "model.onnx").graph.output
    assert [output.name for output in outputs] == ["prediction", "probabilities"]


def test_formulas_are_defused_and_numbers_left_alone():
    for text in ("=A1", "+A1", "-1+A1", "@SUM(A1)", " =A1", "\t1", "-1-1"):
        assert spreadsheet_text(text) == f"'{text}"
    for text in ("-1", "+3.5", "-1e-05", "-1,5", "007", "-", "a=b", ""):
        assert spreadsheet_text(text) == text


def test_totals_and_units_get_no_prediction(folder, capsys):
    new = write(
        folder, "id,kind,x,size\n,,mm,kg\n007,a,1.5,3\n008,b,2.5,4\nTotal,,4,7\n", "sum.csv"
    )
    assert not command("predict", folder / "model.safetensors", new, "--keep", "id")
    printed = capsys.readouterr()
    assert [row[0] for row in csv.reader(io.StringIO(printed.out))] == ["id", "007", "008"]
    assert "line 2: skipped as a row of units" in printed.err
    assert "skipped line 5 as a row of totals" in printed.err


def test_a_record_keeps_trainings_unit_and_booleans(tmp_path):
    table = {"mass": [f"{kg} kg" for kg in range(12)], "ok": [True, False] * 6, "y": [0, 1] * 6}
    ab.train(table, epochs=1, quiet=True).save(path := tmp_path / "model.safetensors")
    model = ab.load(path)
    np.testing.assert_array_equal(
        model.transform({"mass": 2, "ok": 1}), model.transform(table)[2:3]
    )
    with pytest.raises(DataError, match=r"'2 lb' is not a number.* of kg"):
        model.predict({"mass": "2 lb", "ok": True})


def test_several_yes_or_no_targets_are_each_classified(tmp_path, capsys):
    x = np.random.RandomState(0).choice([-2, -1, 1, 2], (80, 2)).tolist()
    rows = [[a, b, "Yes" if a > 0 else "No", 1 if b > 0 else -1] for a, b in x]
    table = write(tmp_path, [["a", "b", "sport", "music"], *rows, [1, 1, "", 1]])
    model = ab.train(table, ["sport", "music"], epochs=30, quiet=True)
    model.save(saved := tmp_path / "model.safetensors")
    assert model.predict({"a": 2, "b": -2}).tolist() == [["Yes", "-1"]]
    assert not command("predict", saved, table)
    header, *answers = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header[:3] == ["prediction_sport", "probability_sport", "prediction_music"]
    assert [answer[::2] for answer in answers[:80]] == [[row[2], str(row[3])] for row in rows]
    assert np.float32([a[1::2] for a in answers]).tolist() == model.predict_proba(table).tolist()

    report = model.evaluate({"a": [2, 2], "b": [2, -2], "sport": [True, False], "music": [1, 0]})
    assert (report.error, report.targets) == (0.5, ["sport", "music"])
    confusions = [part["confusion"] for part in report.as_dict()["parts"]]
    assert confusions == [[[0, 1], [0, 1]], [[1, 0], [0, 1]]]
    assert str(report).split()[-6:] == ["music", "0.0%", "50.0%", "100.0%", "100.0%", "1.0000"]


def test_answers_are_compressed_as_their_name_says(folder, tmp_path):
    model, new = folder / "model.safetensors", folder / "new.csv"
    for name, status in {"a.csv": 0, "a.csv.xz": 0, "a.json.gz": 1}.items():
        assert command("predict", model, new, "--out", tmp_path / name) == status
    assert (
        lzma.decompress((tmp_path / "a.csv.xz").read_bytes()) == (tmp_path / "a.csv").read_bytes()
    )


def test_a_wrong_kind_of_path_is_told_the_right_one(folder, capsys):
    model, new = folder / "model.safetensors", folder / "new.csv"
    assert command("predict", folder, new) == 1
    assert f"its model is {model}" in capsys.readouterr().err
    assert command("predict", model, new, "--out", folder / "answers.xlsx") == 1
    assert "answers.csv" in capsys.readouterr().err
