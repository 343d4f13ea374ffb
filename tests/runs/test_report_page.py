"""A run's report.html, in a real browser."""

import numpy as np
import pytest

import april_bp as ab
from tests.browser import MARKUP, opened

ODD = r"$\frac$ 名前"  # which a chart would take for a formula, and lack the letters of
X = np.random.default_rng(0).normal(size=400)
TABLE = {MARKUP: np.where(X > 2, -999, X), "noise": X[::-1] ** 2}


def test_it_shows_a_table_s_run_with_its_text_as_text_and_needs_nothing_else(tmp_path):
    folders = tmp_path / "<b>classes", tmp_path / "values"
    for folder, y in zip(folders, (np.where(X > 0, MARKUP, ODD), 3 * X), strict=True):
        with pytest.warns(ab.DataWarning, match="-999"):
            ab.train(TABLE | {ODD: y}, ODD, hidden=8, epochs=20, folds=2, out=folder, quiet=True)
    pictures = ([f"Calibration of {MARKUP!r}", "Learning curves"], [ODD, "Learning curves"])

    with opened(folders[0] / "report.html") as page:
        assert page.locator("th").all_inner_texts()[-4:-2] == [ODD, MARKUP]  # the confusion's
        for folder, titles in zip(folders, pictures, strict=True):
            page.goto((folder / "report.html").as_uri())
            assert page.title() == page.inner_text("h1") == f"Run: {folder.name}"
            drawn = page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth && i.alt)")
            assert drawn == titles
            assert MARKUP[:50] in page.inner_text(".warnings")
            assert f"{MARKUP}  number" in page.inner_text("pre")
            assert page.locator("section:has(.bar) td").first.inner_text() == MARKUP
        assert {event.rpartition("/")[2] for event in page.events} == {"report.html"}


def test_it_repeats_what_training_warned_of(tmp_path):
    with pytest.warns(ab.TrainingWarning):
        ab.train("xor", hidden="none", epochs=2, out=tmp_path, quiet=True)
    assert "no better than always answering" in (tmp_path / "report.html").read_text()
