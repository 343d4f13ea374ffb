"""Runs a page's `sh` and `python` examples in order, in a folder with the tables they name."""

import re
import shlex

import pytest

from tests import CHECKOUT
from tests.command_line import april_bp, write_customers
from tests.sample_pages import write_pages
from tests.texts import write_texts

PAGES = [
    "README.md",
    "docs/guide.md",
    "docs/forecasts.md",
    "docs/sweeps.md",
    "docs/training.md",
    "docs/pages.md",
    "docs/recordings.md",
    "docs/sklearn.md",
    "docs/trust.md",
    "docs/language.md",
    "docs/spiking.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = (CHECKOUT / page).read_text()
    examples = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    monkeypatch.chdir(tmp_path)
    for table in ("customers.csv", "new.csv"):
        write_customers(tmp_path / table)
    write_texts(tmp_path)
    if "--task clean" in text:
        write_pages(tmp_path)
    names = {}
    for language, code in examples:
        if language == "python":
            exec(compile(code, page, "exec"), names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "april-bp"
            outcome = april_bp(*arguments)
            assert outcome.status == 0, f"{line}\n{outcome.err}"
            assert "warning" not in outcome.err


def test_the_readme_links_every_page_of_the_manual_and_no_link_is_broken():
    manual = set((CHECKOUT / "docs").glob("*.md"))
    linked = set()
    for page in [CHECKOUT / "README.md", *manual, *(CHECKOUT / "experiments").glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links {name}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [
                    re.sub(r"[^\w-]", "", each.replace(" ", "-")) for each in headings
                ]
            if page == CHECKOUT / "README.md":
                linked.add(target)
    assert linked >= {page.resolve() for page in manual}
