"""Columns and labels that are easily taken for something else, and the notices about them."""

import warnings
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import april_bp as ab
from april_bp.core.storage import load_tensors
from april_bp.datasets.tables.cycles import cycle
from april_bp.datasets.tables.dates import parse_dates
from april_bp.datasets.tables.durations import parse_durations, usual_clock
from april_bp.tasks import prepare
from tests import DATA
from tests.command_line import april_bp
from tests.sample_files import write

ROWS = 400
RANDOM = np.random.RandomState(0)
X, NOISE, SHARES = RANDOM.normal(size=ROWS), RANDOM.normal(size=ROWS), RANDOM.uniform(size=ROWS)
SIGNS = np.where(X > 0, "up", "down")
SHUFFLED = RANDOM.permutation(ROWS)


def trained(table, **options):
    return ab.train(table, **{"epochs": 30, "quiet": True, "threads": 1} | options)


def notes(table, **options):
    return "\n".join(prepare(table, options).notes)


def days(first, offsets):
    return (np.datetime64(first) + offsets).astype(str)


def written(form, values):
    return [form.format(value) for value in values]


def test_dates_long_after_trainings_are_warned_of_and_still_answered_well():
    model = trained({"x": X, "day": days("2024-01-01", SHUFFLED % 210), "y": SIGNS})
    expected = r"'day' has 400 of 400 values well outside .* 2024-01-01 to 2024-07-28.*--ignore"
    with pytest.warns(ab.DataWarning, match=expected):
        answers = model.predict({"x": X, "day": days("2025-06-01", SHUFFLED % 30)})
    assert np.mean(answers == SIGNS) > 0.9


@pytest.mark.parametrize(
    ("then", "now", "cause"),
    [
        (written("{:.1%}", SHARES), ["12.5"], "is written plain, but was with %"),
        (written("{:.1f}", 100 * SHARES), ["12.5%"], "is written with %, but was plain"),
        (written("${:.2f}", 100 * SHARES), ["12.50 €"], "with €, but was with \\$"),
        (100 * SHARES, SHARES, "much smaller values"),
        (30_000 * np.exp(X), [30], "1 of 1 values well outside"),
        (-30_000 * np.exp(X), [0, 0], "2 of 2 values well outside"),
        (X, X / 1000, "much smaller values"),
        (30 * SHARES, 32 + 54 * SHARES, "well outside training's range"),
        (np.exp(X), -np.exp(X[:3]), "3 of 3 values well outside"),
        (X, np.append(NOISE, -9999), r"1 of 401 values .*\(row 401: -9999\)"),
        (np.append(X[1:], 1e6), 1000 * X, "much larger values"),
    ],
)
def test_values_unlike_trainings_are_warned_of_after_saving(then, now, cause, tmp_path):
    trained({"x": X, "v": then, "y": X}, epochs=5, test_share=0).save(tmp_path / "model")
    with pytest.warns(ab.DataWarning, match=f"'v' .*{cause}"):
        ab.load(tmp_path / "model").predict({"x": np.zeros(len(now)), "v": now})


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (np.exp(X), np.exp(NOISE)),
        (X, X[:1].repeat(50) / 1000),
        (written("{:.1%}", SHARES), [0.125]),
        (written("${:.2f}", 100 * SHARES), [12.5]),
        (written("${:.2f}", 100 * SHARES), ["12.50 USD"]),
    ],
)
def test_values_like_trainings_pass_in_silence(then, now):
    model = trained({"x": X, "v": then, "y": X}, epochs=5)
    with warnings.catch_warnings(action="error"):
        assert len(model.predict({"x": np.zeros(len(now)), "v": now})) == len(now)


def test_the_commands_print_the_warning(tmp_path):
    trained({"v": written("{:.1%}", SHARES), "y": 1000 * SHARES}).save(model := tmp_path / "model")
    file = write(tmp_path, "v,y\n12.5,125\n")
    for command in ("predict", "evaluate"):
        assert "write the % as training did" in april_bp(command, model, file).err


@pytest.mark.filterwarnings("ignore::april_bp.DataWarning")
@pytest.mark.parametrize(
    "cells",
    [["1"] * ROWS, days("2024-01-01", SHUFFLED % 3), written("note {}", SHUFFLED), SHUFFLED],
    ids=["one", "dates", "free text", "keys"],
)
def test_a_gap_that_decides_the_label_is_learned(cells, tmp_path):
    column = np.where(X > 0, np.asarray(cells, str), "")
    file = write(tmp_path, [["noise", "id", "y"], *zip(NOISE, column, SIGNS, strict=True)])
    assert trained(file).evaluate(file).error < 0.01


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (X, -9999),
        (X, -999.9),
        (1000 + 300 * X, -200),
        (15 + 8 * X, -200),
        (SHUFFLED % 60, -1),
        (18 + SHUFFLED % 60, 99),
        (SHUFFLED % 5, 99),
        (X, 32767),
        (days("2024-01-01", SHUFFLED), "1900-01-01"),
    ],
)
def test_a_code_for_missing_values_is_named_with_the_flag_that_settles_it(values, code):
    table = {"v": np.where(SHARES < 0.15, code, values), "y": SIGNS}
    (warning,) = prepare(table).warnings
    assert f"{code} recurs in 'v'" in warning
    assert warning.endswith(f"--missing {code}")
    settled = prepare(table, {"missing": code})
    assert not settled.warnings
    assert settled.preprocessing.features[0].has_flag


def test_codes_in_the_target_and_two_codes_at_once_are_warned_of_even_when_quiet():
    coded = np.select([SHARES < 0.1, SHARES > 0.9], [998, 999], X)
    with pytest.warns(ab.DataWarning) as caught:
        trained({"x": SHARES, "y": coded})
    assert [str(each.message).split("--")[-1] for each in caught] == ["missing 999", "missing 998"]


@pytest.mark.parametrize(
    "values",
    [
        np.where(SHARES < 0.5, 0, 1000 + X),
        10 ** (SHUFFLED % 4),
        np.minimum(X, 1),
        np.exp(2 * X).round(),
        SHUFFLED % 3 - 1,
        SHUFFLED % 100,
    ],
)
def test_ordinary_repeated_extremes_are_no_codes(values):
    assert not prepare({"v": values, "y": SIGNS}).warnings


@pytest.mark.parametrize(
    ("labels", "options", "classes", "notice"),
    [
        (["1.1", "1.10", "1.2"], {"task": "classification"}, ["1.1", "1.10", "1.2"], "3 classes"),
        (["1.1", "1.10", "1.2"], {}, ["1.1", "1.10", "1.2"], "3 classes"),
        (["1", "1.0", "2"], {"categorical": "y"}, ["1", "1.0", "2"], "3 classes"),
        (["1", "1.0", "2"], {}, [1, 2], "'1.0' into '1'"),
        (["ab", "AB", "cd", "Cd"], {}, ["ab", "cd"], "'AB' into 'ab', 'Cd' into 'cd'"),
        (["EU", "NA", "AS", "null"], {}, ["AS", "EU"], "written as 'NA', 'null'; --missing"),
        (["1", "2", "3", "None"], {}, [1, 2, 3], "written as 'None'"),
    ],
)
def test_no_label_vanishes_unquoted(labels, options, classes, notice, tmp_path):
    file = write(tmp_path, [["x", "y"], *zip(X, labels * 20, strict=False)])
    prepared = prepare(file, options)
    assert prepared.preprocessing.target.typed_labels().tolist() == classes
    assert notice in "\n".join(prepared.notes)


@pytest.mark.parametrize(
    ("values", "y", "is_used"),
    [
        (20 + SHUFFLED, SIGNS, True),
        (1 + SHUFFLED, SHUFFLED + 50 * X, True),
        (1 + SHUFFLED, SIGNS, False),
        (1001 + np.arange(ROWS), np.sort(SIGNS), False),
    ],
)
def test_consecutive_numbers_are_left_out_only_as_row_numbers(values, y, is_used):
    features = prepare({"temperature": values, "noise": NOISE, "y": y}).preprocessing.features
    assert (features[0].name == "temperature") == is_used


@pytest.mark.parametrize(
    "texts",
    [["<1", "<2", "<3", "<5"], ["trace", "n.d.", "low", "error"], written(">{}", range(30))],
)
def test_several_texts_among_many_numbers_are_refused_with_their_cell(texts):
    cells = written("{:.3f}", X[:280]) + (texts * 30)[:120]
    with pytest.raises(
        ab.AprilError, match=f"row 281: '{texts[0]}' is not a number.*--categorical"
    ):
        prepare({"v": cells, "y": SIGNS})


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1:23:45", 5025),
        ("-0:00:01.5", -1.5),
        ("14:30", 52200),
        ("2:30 PM", 52200),
        ("12:05 a.m.", 300),
        ("1:23.45", 83.45),
        ("1 day, 0:00:05", 86405),
        ("-1 days +23:59:00", -60),
        ("1.00:00:05", 86405),
        ("1h 23m 45s", 5025),
        ("2 hours, 5 min", 7500),
        ("P1DT1M", 86460),
        *((text, np.nan) for text in ("P1M", "16:9", "12", "P", "John 3:16", "1:99")),
    ],
)
def test_durations_become_seconds(text, seconds):
    assert parse_durations([text], "h:m")[0] == pytest.approx(seconds, nan_ok=True)


def test_a_short_clock_follows_its_column():
    laps = ["59:30", "12:30", "1:02:03"]
    assert parse_durations(laps, usual_clock(laps)).tolist() == [3570, 750, 3723]


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("Tue, 05 Mar 2024 14:30:00 +0100", "2024-03-05T13:30"),
        ("Tue, 5 Mar 2024 14:30:00 EST", "2024-03-05T19:30"),
        ("Tue Mar  5 14:30:00 2024", "2024-03-05T14:30"),
        ("2024-03-05 14:30:00 UTC", "2024-03-05T14:30"),
        ("2024/03/05 14:30 +0100", "2024-03-05T13:30"),
        ("05/03/2024 14:30 GMT", "2024-03-05T14:30"),
        ("[05/Mar/2024:14:30:00 -0700]", "2024-03-05T21:30"),
        ("20240305T143000Z", "2024-03-05T14:30"),
        ("Tuesday, March 5th, 2024", "2024-03-05"),
        ("2024年3月5日", "2024-03-05"),
        ("2024-01", "2024-01-01"),
        ("Mar 2024", "2024-03-01"),
        ("2024Q2", "2024-04-01"),
        ("2024M02", "2024-02-01"),
        ("Feb-24", "2024-02-01"),
        ("2024-W05", "2024-01-29"),
        *((text, "") for text in ("2024", "2024.5", "A-2024-7", "03/25/2024 14:30 GMT", "May")),
    ],
)
def test_dates_in_other_spellings_become_seconds(text, moment):
    expected = (np.datetime64(moment, "s") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    assert_array_equal(parse_dates([text], "dmy"), [expected])


@pytest.mark.parametrize(
    "spell",
    [
        lambda seconds: str(timedelta(seconds=seconds)),
        lambda seconds: format_datetime(datetime.fromtimestamp(1.7e9 + seconds, UTC)),
    ],
)
def test_a_column_of_times_is_learned_from_and_its_strays_are_named(spell, tmp_path):
    table = {"took": [spell(17 * row) for row in SHUFFLED.tolist()], "y": SHUFFLED / 7}
    trained(table).save(tmp_path / "model")
    model = ab.load(tmp_path / "model")
    assert model.evaluate(table).r2[0] > 0.99
    with pytest.raises(ab.AprilError, match="row 1: 'soon' is not a"):
        model.predict({"took": ["soon"]})


def test_a_target_that_follows_the_weekday_and_the_hour_is_learned():
    def table(rows, seed):
        hours = np.random.RandomState(seed).randint(0, 24 * 200, rows)
        y = 3 * (hours // 24 % 7 >= 5) + np.sin(hours * np.pi / 12) + (abs(hours % 24 - 13) < 5)
        return {"time": days("2024-01-01T00:00", 60 * hours), "y": y}

    assert trained(table(1000, 0)).evaluate(table(300, 1)).r2[0] > 0.95


def test_the_cycles_follow_the_calendar():
    def inputs(name, *moments):
        return cycle(name).table[cycle(name).slots(np.array(moments, "M8[s]").astype(float))]

    assert inputs("weekday", "2024-01-01", "1969-12-28T23").argmax(axis=1).tolist() == [0, 6]
    assert inputs("hour", "2024-05-05T06:04")[0].tolist() == [1, 0, -1, 0, -1, 0]
    assert inputs("season", "1950-01-01", "2097-01-01").tolist() == [[0, 0, 1, 1]] * 2
    assert inputs("day of month", "2023-02-15", "2024-04-16").tolist() == [[0, 0, -1, 1]] * 2


@pytest.mark.parametrize(
    ("name", "first", "line"),
    [
        ("class", 1, "classification into 26"),
        ("ClassId", 101, "classification into 26"),
        ("label", 0, "classification into 26"),
        ("label", 1990, "regression"),
        ("class size", 1, "regression"),
    ],
)
def test_a_target_named_as_classes_is_classes(name, first, line):
    assert f"target: {line}" in notes({"x": X, name: first + SHUFFLED % 26}, target=name)


def test_counts_taken_for_classes_say_how_to_choose():
    counts = {"x": X, "visits": SHUFFLED % 10}
    assert "--task regression" in notes(counts)
    assert "--task" not in notes(counts, task="classification")
    assert "--task" not in notes({"x": X, "y": SIGNS})


@pytest.mark.parametrize("y", [X.cumsum(), X.cumsum() > np.median(X.cumsum())])
def test_a_random_split_of_rows_in_time_order_is_warned_of(y):
    rows = np.arange(ROWS)
    table = {"day": days("2024-01-01", rows), "y": y}
    assert prepare(table).warnings[0].endswith("will; pass --split ordered")
    assert "oldest row first" in prepare(table | {"day": table["day"][::-1]}).warnings[0]
    assert "'timestamp'" in prepare({"timestamp": 1.7e9 + 60 * rows, "y": y}).warnings[0]
    assert not prepare(table, {"split": "ordered"}).warnings
    (warning,) = prepare(table | {"day": table["day"][::-1]}, {"split": "ordered"}).warnings
    assert "holds out the oldest rows" in warning
    assert not prepare(table | {"y": y[SHUFFLED]}).warnings


def test_a_real_series_is_warned_of(data_root):
    (warning,) = prepare(data_root / "series" / "ETTh1.csv.gz", {"target": "OT"}).warnings
    assert "--split ordered" in warning


def test_only_a_model_with_later_inputs_needs_version_2(tmp_path):
    trained({"x": X, "y": SIGNS}, topology="1 inputs 1 logistic").save(path := tmp_path / "model")
    assert load_tensors(path, "model", 1)[1]["profiles"].keys() == {"x"}
    trained({"x": np.where(SHARES < 0.1, np.nan, X), "y": SIGNS}).save(path)
    with pytest.raises(ab.AprilError, match="format 2"):
        load_tensors(path, "model", 1)


def test_a_stored_model_with_every_later_input_answers_as_it_did():
    model = ab.load(DATA / "table-model-v2.safetensors")
    records = {"day": ["2024-03-09 18:00", "2023-01-03 07:30"], "lap": ["12:30", None]}
    with pytest.warns(ab.DataWarning, match="'lap': filled 1"):
        assert model.predict(records) == pytest.approx([28.8883, 18.6134], rel=1e-4)


def test_times_with_a_stray_still_train_and_the_stray_is_named():
    times = [*written("1:{:02}", SHUFFLED[1:] % 60), "9.12"]
    assert "text, because of row 400: '9.12' is not a time" in notes({"at": times, "y": SIGNS})


def test_a_small_table_gets_the_calendar_only_if_its_target_follows_it():
    table = {"day": days("2024-01-01", SHUFFLED)}
    assert "date, with its weekday, season" in notes(table | {"y": X + (SHUFFLED % 7 > 4)})
    assert "weekday" not in notes(table | {"y": X})


def test_the_columns_of_a_wide_file_keep_their_symbols(tmp_path):
    rows = [[f"{row}.5%", *[row + 0.5] * 300] for row in range(8)]
    profiles = prepare(write(tmp_path, [written("c{}", range(301)), *rows])).preprocessing.profiles
    assert [profiles[name].symbol for name in ("c0", "c1")] == ["%", ""]


@pytest.mark.parametrize(
    "text",
    [
        "2024/01/02 5:00:00 AM GMT+2",
        "1 Jan 2024 22:00 UTC-05:00",
        "Tue Jan 02 2024 04:00:00 GMT+0100 (Central European Standard Time)",
        "2024-01-02T04:00:00+01:00[Europe/Paris]",
        "2024-01-02 04:00:00 +0100 CET",
        "02JAN2024:03:00:00",
        "2024:01:02 03:00:00",
    ],
)
def test_one_moment_as_programs_write_it(text):
    assert parse_dates([text], "dmy") == datetime(2024, 1, 2, 3, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("rows", [1, 3])
def test_gaps_in_a_category_that_had_none_are_warned_of(rows):
    model = trained({"side": SIGNS, "y": X}, epochs=5, folds=1)
    with pytest.warns(ab.DataWarning, match=f"'side': {rows} missing .* training had none"):
        model.predict([{"side": None}] * rows)


def test_rows_that_training_went_on_with_are_no_longer_unlike_it():
    old, new = (
        {"x": X, "day": days(day, SHUFFLED), "y": X} for day in ("2020-01-01", "2024-01-01")
    )
    first = trained(old, epochs=5, folds=1)
    with pytest.warns(ab.DataWarning, match="'day' has 400 of 400"):
        second = trained(new, epochs=5, start_from=first)
    with warnings.catch_warnings(action="error"):
        second.predict(old), second.predict(new)
    with pytest.warns(ab.DataWarning, match="'day' has 400 of 400"):
        first.predict(new)


def test_a_few_other_cells_do_not_turn_measures_into_a_category():
    def table(*others):
        return {"v": [*others, *written("{:.1f} kg", 70 + 9 * X[len(others) :])], "y": NOISE}

    assert "number, in kg" in notes(table("70", "81.5"))
    with pytest.raises(ab.AprilError, match="row 2: 'unknown' is not a number"):
        notes(table("70", "unknown"))
    assert "'v' is not taken for numbers" in notes(table("154 lb"))
    seats = [f"{row % 30 + 1}{'ABCD'[row % 4]}" for row in range(ROWS)]
    dates = [f"{row % 28 + 1} {datetime(2024, row % 11 + 1, 1):%b}" for row in range(ROWS)]
    assert "not taken" not in notes({"seat": seats, "birthday": dates, "y": X})
    terms = ["1 month", *written("{} months", 2 + SHUFFLED[1:] % 40)]
    assert "number, in months" in notes({"term": terms, "y": X})


@pytest.mark.parametrize(("cell", "is_noted"), [("12.5", True), ("0.125", False), ("-999", False)])
@pytest.mark.parametrize("name", ["v", "y"])
def test_a_percentage_without_its_sign_is_noted(cell, is_noted, name):
    table = {"v": X, "y": X} | {name: [*written("{:.1%}", SHARES[1:]), cell]}
    assert (f"{name!r} holds percentages" in notes(table, missing=-999)) == is_noted


@pytest.mark.parametrize(("form", "offset"), [("{} kg", 0), ("1:00:{}", 3600)])
def test_a_target_with_a_unit_or_a_clock_can_be_a_quantity(form, offset):
    amounts = 10 + SHUFFLED % 50
    table = {"x": amounts, "y": written(form, amounts)}
    assert "--task regression predicts a quantity" in notes(table)
    model = trained(table, task="regression", epochs=10, folds=1)
    assert np.abs(model.predict(table) - offset - amounts).mean() < 2
    assert model.evaluate(table).mae[0] < 2


def test_the_logarithm_of_a_common_fraction_is_no_code():
    weeks = np.where(SHARES < 0.1, 0.25, 1 + SHUFFLED % 50)
    assert not prepare({"log_weeks": np.log(weeks), "y": X}).warnings


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "trial"])
def test_the_index_of_joined_frames_is_left_out(name):
    table = {name: np.arange(ROWS) % 250, "x": X, "y": NOISE}
    assert ("identifier" in notes(table)) == (name != "trial")


@pytest.mark.parametrize(("form", "is_noted"), [("{:%y-%m-%d}", True), ("{:%d-%m-%y}", False)])
def test_dates_that_seem_to_start_with_a_short_year_are_noted(form, is_noted):
    moments = [datetime(2023, 1, 1) + timedelta(days=day) for day in range(ROWS)]
    assert ("taken for the year" in notes({"day": written(form, moments), "y": X})) == is_noted
