"""What a user does on a page, in few words."""

from pathlib import Path
from urllib.parse import urlencode

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True)


def box_of(page, label):
    """A field with its buttons and its message."""
    return page.locator(".field", has=field(page, label))


def fill(page, **values):
    """Type into fields by their labels, with underscores for spaces."""
    for name, value in values.items():
        field(page, name.capitalize().replace("_", " ")).fill(str(value))


def open_settings(page):
    page.locator("summary", has_text="Settings").click()


def open_run(page, run, tab=""):
    page.evaluate("hash => (location.hash = hash)", f"#/run?{urlencode({'run': run, 'tab': tab})}")


def expect_state(page, state):
    expect(page.locator(".heading .state")).to_have_text(state)


def figure(page, label):
    return page.locator(f".figures dt:text-is('{label}') + dd")


def column(page, number):
    return page.locator(f".scroller tbody td:nth-child({number})")


def downloaded(page, name):
    """Return the name and the bytes of what a link or a button downloads."""
    with page.expect_download() as started:
        page.get_by_text(name, exact=True).click()
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()
