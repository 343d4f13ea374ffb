"""One server for all tests, each of which finds its folder empty, and one browser for a module."""

import shutil

import pytest

from april_bp.core.files import is_held
from april_bp.runs.status import JOURNAL, LOCK, OUTPUT, STOP
from experiments.harness.serving import serving
from tests import CHECKOUT
from tests.browser import chromium
from tests.command_line import wait_until

pytest.importorskip("starlette")
httpx = pytest.importorskip("httpx")

PATIENCE_SECONDS = 120  # for a busy machine


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served").resolve(), cwd=CHECKOUT) as running:
        yield running


@pytest.fixture
def folder(server, monkeypatch):
    monkeypatch.chdir(server.folder)
    yield server.folder
    for run in [journal.parent for journal in server.folder.rglob(JOURNAL)]:
        (run / STOP).touch()
        wait_until(lambda run=run: not (is_held(run / LOCK) or is_held(run / OUTPUT)))
    for path in server.folder.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@pytest.fixture(scope="package")
def stranger(server):
    """It has neither the token nor a cookie, whatever it was sent before."""
    forget = {"response": [lambda response: client.cookies.clear()]}
    options = {"trust_env": False, "timeout": PATIENCE_SECONDS, "event_hooks": forget}
    with httpx.Client(base_url=server.origin, **options) as client:
        yield client


@pytest.fixture
def ask(server, stranger, folder):
    """Call the API with the token."""

    def call(name, method="GET", parameters=(), **more):
        parameters = {**dict(parameters), "token": server.token}
        return stranger.request(method, f"/api/{name}", params=parameters, **more)

    return call


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def page(tab, server, folder):
    """The first page. A test fails if a script does, or if a request leaves the machine."""
    from playwright.sync_api import expect

    troubles = []
    listeners = {
        "pageerror": lambda error: troubles.append(error),
        "request": lambda request: "//127.0.0.1:" in request.url or troubles.append(request.url),
        "console": lambda line: "Security Policy" in line.text and troubles.append(line.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    tab.set_default_timeout(1000 * PATIENCE_SECONDS)
    tab.goto(server.address)
    tab.evaluate("sessionStorage.clear()")
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not troubles
