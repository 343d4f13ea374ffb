"""report.html, in a real browser."""

import numpy as np
import pytest

from april_bp.sweeps import report
from april_bp.sweeps.results import Ranking
from tests.browser import MARKUP, opened
from tests.sweep_tools import trial


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    trials = [
        trial(
            str(size),
            settings={"bunch_size": size, "hidden": (size, 4)},
            validation_error=error,
            train_loss=loss,
            seconds_per_epoch=1 / size,
        )
        for size, error, loss in [(8, 0.1, 0.5), (32, 0.02, 3e-5), (128, 0.09, 0.25)]
    ]
    trials.append(trial("64", "failed", {"bunch_size": 64, "hidden": (64, 4)}, reason=MARKUP))
    curves = {each.id: np.linspace(1, 0.1, 12).reshape(4, 3) for each in trials[:3]}
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_bytes(report.page(MARKUP, trials, Ranking(trials), ["bunch_size", "hidden"], curves))

    with opened(path) as page:
        yield page


def test_the_page_needs_nothing_else_and_shows_every_chart(page):
    assert page.events == [page.url]
    drawn = page.eval_on_selector_all("img", "all => all.map(i => [i.alt, i.naturalWidth > 500])")
    titles = ["Learning curves of the best trials", "By bunch size", "By hidden"]
    assert drawn == [[title, True] for title in titles]
    assert "2.00%" in page.inner_text("#summary")


def test_text_stays_text(page):
    assert page.title() == page.inner_text("h1") == MARKUP
    assert page.inner_text("tr.failed td:last-child") == MARKUP


def test_a_click_sorts_by_value_and_keeps_empty_cells_last(page):
    def sizes_after(header):
        page.get_by_role("button", name=header).click()
        return page.locator("tbody td:nth-child(2)").all_inner_texts()

    assert sizes_after("rank") == ["32", "128", "8", "64"]
    assert sizes_after("bunch size") == ["8", "32", "64", "128"]
    assert sizes_after("bunch size") == ["128", "64", "32", "8"]
    assert sizes_after("hidden") == ["8", "32", "64", "128"]
    assert sizes_after("train loss") == ["32", "128", "8", "64"]
    assert sizes_after("train loss") == ["8", "128", "32", "64"]
