"""What columns and targets are taken for, how they are encoded, and how rows are split."""

import numpy as np
import pytest

from april_bp.core.errors import DataError, SettingError
from april_bp.datasets.splitting import split_rows
from april_bp.datasets.tables.features import MAX_LEVELS
from april_bp.datasets.tables.targets import Classes
from april_bp.tasks import prepare
from april_bp.tasks.table.recipe import BINS
from tests.sample_files import NAMES, customers, write

ROWS = 40
NOISE = np.random.RandomState(0).normal(size=ROWS)
LABELS = ["a", "b"] * (ROWS // 2)


def prepared(data, **options):
    return prepare(data, {"validation_share": 0, "test_share": 0, **options})


def verdict(result, name):
    (line,) = (line for line in result.notes if line.startswith(f"  {name}  "))
    return line.removeprefix(f"  {name}").strip()


@pytest.mark.parametrize(
    ("name", "values", "options", "expected"),
    [
        ("v", range(1, ROWS + 1), {}, "left out: it looks like an identifier"),
        ("v", range(1, ROWS + 1), {"numeric": "v"}, "number"),
        ("id", [None, *range(1, ROWS)], {}, "left out: it looks like an identifier"),
        ("year", range(1980, 1980 + ROWS), {}, "number"),
        ("CustomerId", range(0, 97 * ROWS, 97), {}, "left out: it looks like an identifier"),
        ("price", range(0, 97 * ROWS, 97), {}, "number"),
        ("v", [f"user{row}" for row in range(ROWS)], {}, "left out: it looks like an identifier"),
        ("v", ["01067", "10115"] * 20, {}, "category: '01067', '10115'"),
        ("v", [1, 2] * 20, {"categorical": "v"}, "category: '1', '2'"),
        ("v", ["0", "1", "2", "3+"] * 10, {}, "category: '0', '1', '2', '3+'"),
        ("v", ["None", "Mild", "NA", ""] * 10, {}, "category: 'Mild', 'None'; 20 missing"),
        ("v", ["NA", "EU"] * 20, {"missing": "?"}, "category: 'EU', 'NA'"),
        (
            "v",
            [5, -999] * 20,
            {"missing": -999},
            "number; 20 missing, filled with the median 5 and flagged",
        ),
        ("v", ["Köln", "Köln", "KÖLN.", "Ko\u0308ln", "Bonn"] * 8, {}, "category: 'Bonn', 'Köln'"),
        ("v", ["Co", "CO"] * 20, {"categorical": "v"}, "category: 'CO', 'Co'"),
        ("v", ["p", "P"] * 20, {}, "category: 'P', 'p'"),
        ("v", [None] * ROWS, {}, "left out: it is empty"),
        ("v", NOISE, {"ignore": "v"}, "left out, as asked"),
    ],
)
@pytest.mark.parametrize("as_file", [False, True])
def test_each_column_gets_a_verdict(name, values, options, expected, as_file, tmp_path):
    data = {name: list(values), "noise": NOISE, "y": LABELS}
    if as_file:
        data = write(tmp_path, [list(data), *zip(*data.values(), strict=True)])
    found = verdict(prepared(data, **options), name)
    assert found.startswith(expected) if expected.startswith("left out") else found == expected


@pytest.mark.parametrize(
    ("y", "task", "labels"),
    [
        (["-1", "7"] * 20, None, ["-1", "7"]),
        (["10", "9", "9.0", "2"] * 10, None, ["2", "9", "10"]),
        (["yes", "Yes", "Yes", "No"] * 10, None, ["No", "Yes"]),
        (["007", "7"] * 20, None, ["007", "7"]),
        (["None", "Mild", "Severe", "Mild"] * 10, None, ["Mild", "None", "Severe"]),
        ([1, 2, 3, 4] * 10, "regression", None),
        (range(ROWS), None, None),
        ([0.5, 1.5, 2.5, 3.5] * 10, None, None),
        ([0.5, 1.5, 2.5, 3.5] * 10, "classification", ["0.5", "1.5", "2.5", "3.5"]),
    ],
)
def test_the_task_follows_from_the_target(y, task, labels, tmp_path):
    path = write(tmp_path, [["x", "y"], *zip(NOISE, y, strict=True)])
    assert getattr(prepared(path, task=task).preprocessing.target, "labels", None) == labels


@pytest.mark.parametrize(
    ("p", "q", "task", "labels"),
    [
        ([0, 1, 1, 0], [0, 0, 1, 1], None, [["0", "1"], ["0", "1"]]),
        (["Y", "N", "y", "Y"], ["No"] * 4, "classification", [["N", "Y"], ["No", "yes"]]),
        ([True, False] * 2, [False, True] * 2, None, ["0", "1"]),
        ([0, 1, 1, 0], [0, 0, 1, 1], "regression", None),
        ([0, 1, 1, 0], [0, -1, 1, 1], None, None),
    ],
)
def test_the_task_follows_from_several_targets(p, q, task, labels, tmp_path):
    path = write(tmp_path, [["x", "p", "q"], *zip(NOISE, p, q, strict=False)])
    target = prepared(path, target=["p", "q"], task=task).preprocessing.target
    assert getattr(target, "labels", None) == labels


@pytest.mark.parametrize("y", [LABELS, NOISE.tolist(), [0, 1] * 20])
def test_rows_without_a_target_are_skipped_and_counted(y, tmp_path):
    path = write(tmp_path, [["x", "y"], *zip(NOISE, y, strict=True), [1, ""], [2, "NA"]])
    result = prepared(path)
    assert len(result.splits.train) == ROWS
    assert any("skipped 2 rows with a missing target (first: line 42)" in n for n in result.notes)
    assert not isinstance(result.preprocessing.target, Classes) or result.splits.train.y.max() == 1


def test_unix_times_one_second_apart_stay_distinct():
    x = prepared({"t0": 1_700_000_000 + np.arange(ROWS), "n": NOISE, "y": LABELS}).splits.train.x
    assert x.shape[1] == 2 * (1 + BINS)
    assert np.diff(x[:, 0]).min() > 0.05


@pytest.mark.parametrize("outlier", [1e9, 1.7e308])
def test_an_outlier_neither_squashes_the_rest_nor_swamps_the_net(outlier):
    x = prepared({"x": np.append(NOISE[1:], outlier), "y": LABELS}).splits.train.x[:, 0]
    assert x[:-1].std() > 0.4
    assert x[:-1].max() < x[-1] < 1000


def test_constant_columns_and_targets_stay_finite():
    train = prepared(
        {"c": [7.5] * ROWS, "x": NOISE, "y": [3] * ROWS}, task="regression"
    ).splits.train
    assert not train.x[:, 0].any()
    assert not train.y.any()


def test_the_rare_levels_of_a_large_category_are_pooled():
    levels = [f"c{level}" for level in range(50_000)] + ["common"] * 20_000 + ["c7", "c8"]
    result = prepared({"c": levels, "y": np.arange(len(levels)) % 2})
    assert result.preprocessing.features[0].levels == ["c7", "c8", "common"]
    assert result.splits.train.x.sum(axis=0).tolist() == [2, 2, 20_000, 49_998]
    many = prepared({"c": [f"c{level % 500}" for level in range(2000)], "y": [0, 1] * 1000})
    assert many.splits.train.x.shape[1] == MAX_LEVELS + 1


def test_preprocessing_is_fitted_on_the_training_rows_alone():
    x, kinds = np.append(NOISE[:32], [500] * 8), ["p", "q"] * 16 + ["late"] * 8
    whole = prepare({"x": x, "k": kinds, "y": x}, {"split": "ordered"})
    alone = prepared({"x": x[:32], "k": kinds[:32], "y": x[:32]})
    assert whole.preprocessing == alone.preprocessing


def test_other_files_are_read_with_the_training_files_preprocessing(tmp_path):
    rows = customers()
    backwards = write(tmp_path, [row[::-1] for row in [NAMES, *rows[:9]]], "other.csv")
    options = {"validation": backwards, "test": backwards}
    splits = prepare(write(tmp_path, [NAMES, *rows]), options).splits
    assert len(splits.train) == len(rows)
    np.testing.assert_array_equal(splits.test.x, splits.train.x[:9])
    np.testing.assert_array_equal(splits.validation.y, splits.train.y[:9])


def test_rows_sorted_by_class_give_every_class_to_every_part():
    y = np.repeat([0, 1, 2], [90, 7, 3])
    parts = split_rows(y, None, "stratified", (0.2, 0.2), seed=0)
    assert [np.bincount(y[rows]).tolist() for rows in parts] == [[54, 5, 1], [18, 1, 1], [18, 1, 1]]
    assert sorted(np.concatenate(parts)) == list(range(100))
    again, other = (split_rows(y, None, "stratified", (0.2, 0.2), seed) for seed in (0, 1))
    assert parts[2].tolist() == again[2].tolist() != other[2].tolist()


def test_an_ordered_split_holds_out_the_last_rows():
    parts = split_rows(np.zeros((10, 1)), None, "ordered", (0.2, 0.3), seed=0)
    assert [rows.tolist() for rows in parts] == [[0, 1, 2, 3, 4], [5, 6], [7, 8, 9]]


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("split", ["stratified", "random", "ordered"])
def test_a_group_stays_on_one_side(split, folds):
    groups = np.arange(200) % 25
    data = {"patient": groups, "copy": groups + 0.5, "y": groups % 2}
    result = prepare(data, {"group": "patient", "split": split}, {"folds": folds})
    assert [feature.name for feature in result.preprocessing.features] == ["copy"]
    for splits in result.members or [result.splits]:
        seen = [set(part.x[:, 0]) for part in vars(splits).values()]
        assert sum(map(len, seen)) == len(set.union(*seen)) == 25


def test_two_rows_train_whole_or_are_refused_clearly():
    data = {"x": [0.5, 2.0], "y": ["a", "b"]}
    assert prepare(data).splits.validation is None
    with pytest.raises(DataError, match="2 rows are too few"):
        prepare(data, {"validation_share": 0.1})


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"target": "noize"}, "did you mean 'noise'"),
        ({"y": ["a"] * ROWS}, {}, "is 'a' in every row"),
        ({"y": [f"n{row}" for row in range(ROWS)]}, {}, "too many for classes"),
        ({"y": [*NOISE[1:], "high"]}, {}, "row 40: 'high' is not a number"),
        ({}, {"task": "regression"}, "row 1: 'a' is not a number"),
        ({"z": [0, 1] * 20}, {"target": ["y", "z"]}, "several targets must be numbers or yes"),
        ({"z": ["no"] * 39 + ["maybe"]}, {"target": ["z", "y"]}, "row 40: .*neither yes nor no"),
        ({}, {"ignore": "noise"}, "no column to learn from"),
        ({}, {"target": "y", "ignore": "y"}, "both target and ignore"),
        ({}, {"validation_share": 0.5, "test_share": 0.5}, "add up to 1"),
        ({}, {"split": "sorted"}, "unknown split"),
        ({}, {"test_share": None, "test": {"noise": [1], "y": ["c"]}}, "the class 'c' did not"),
        ({"noise": [*LABELS[1:], "Total"]}, {}, "row 40: 'Total' looks like a row of totals"),
        ({"noise": [[1]] * ROWS}, {}, "neither numbers nor text"),
    ],
)
def test_mistakes_are_named(columns, options, message):
    with pytest.raises((DataError, SettingError), match=message):
        prepared({"noise": NOISE, "y": LABELS} | columns, **options)


def test_a_built_in_set_refuses_options_that_it_would_ignore():
    with pytest.raises(SettingError, match="test_share is for files"):
        prepare("xor", {"test_share": 0})
