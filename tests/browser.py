"""Opens a page in a real browser."""

import shutil
from contextlib import contextmanager

import pytest

MARKUP = '</td><script>document.title = "run"</script><img src=x> $title & co'


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@contextmanager
def opened(path):
    """The page's `events` are its requests, console messages and errors."""
    with chromium() as browser:
        page = browser.new_page()
        page.events = []
        page.on("request", lambda request: page.events.append(request.url))
        page.on("console", lambda message: page.events.append(message.text))
        page.on("pageerror", lambda error: page.events.append(error))
        page.goto(path.as_uri())
        yield page
