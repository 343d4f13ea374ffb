"""Who gets in, where paths may lead, and what an upload may do."""

import asyncio
import os
import socket

import httpx
import psutil
import pytest
from starlette.responses import Response

from april_bp.cli import ui
from april_bp.core.errors import TooLargeError
from april_bp.runs.status import JOURNAL, STATUS, Status, read_status, write_status
from april_bp.web import workspace
from april_bp.web.guard import Guard
from tests.command_line import april_bp, wait_until, write_customers


@pytest.fixture
def outside(folder, tmp_path):
    """A folder beside the served one, and links that lead there."""
    write_customers(tmp_path / "secret.csv")
    (folder / "door").symlink_to(tmp_path)
    (folder / "link.csv").symlink_to(tmp_path / "secret.csv")
    (folder / "scans").mkdir()
    (folder / "scans/1.png").symlink_to(tmp_path / "secret.csv")
    (folder / "a-images.npy").touch()
    (folder / "a-labels.npy").symlink_to(tmp_path / "secret.csv")
    write_customers(folder / "own.csv")
    return tmp_path


@pytest.fixture(scope="module")
def cookie(server, stranger):
    return stranger.get(server.address).headers["set-cookie"]


def test_it_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("path", ["/", "/app.js", "/api/about", "/api/events", "/nothing"])
def test_every_request_needs_the_token_or_its_cookie(path, server, stranger, cookie):
    wrong_cookie = {"Cookie": cookie.partition(";")[0][:-1]}
    for how in [
        {},
        {"params": {"token": ""}},
        {"params": {"token": "é"}},
        {"headers": wrong_cookie},
    ]:
        response = stranger.get(path, **how)
        assert response.status_code == 403
        assert "with its token" in response.text
        assert server.token not in response.text + str(response.headers)


def test_the_cookie_serves_this_page_and_no_other(server, stranger, cookie):
    def status(method="GET", path="/api/about", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return stranger.request(method, path, headers={"Cookie": cookie, **headers}).status_code

    assert {"HttpOnly", "SameSite=Strict"} <= set(cookie.split("; "))
    assert status() == status(Origin=server.origin, Sec_Fetch_Site="same-origin") == 200
    assert status("POST", "/api/stop", Origin=server.origin) == 400  # let in, but it names no run
    assert status("POST", "/api/stop") == status(Sec_Fetch_Site="same-site") == 403
    for path in ("/api/about", f"/?token={server.token}"):
        assert status(path=path, Host="rebound.example") == 403
        for origin in ("http://127.0.0.1:1", "https://other.example", "null"):
            assert status(path=path, Origin=origin) == 403


def test_the_address_that_a_browser_is_started_with_works_once():
    async def statuses():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(guard)) as client:
            first = await client.get(address)
            client.cookies.clear()
            return first.status_code, (await client.get(address)).status_code

    guard = Guard(Response(), 8642)
    address = f"http://127.0.0.1:8642/?token={guard.new_ticket()}"
    assert asyncio.run(statuses()) == (200, 403)


def test_no_file_outside_is_sent_or_listed(ask, outside, folder):
    up = os.path.relpath(outside, folder)
    for path in (
        f"{up}/secret.csv",
        outside / "secret.csv",
        "link.csv",
        "door/secret.csv",
        "door",
        "~",
    ):
        for name in ("download", "shown", "files"):
            assert "leads outside" in ask(name, parameters={"path": str(path)}).json()["message"]
        assert "leads outside" in ask("run", parameters={"run": str(path)}).json()["message"]
    assert "leads outside" in ask("download", parameters={"path": "scans"}).json()["message"]
    listed = ask("files", parameters={"path": "."}).json()["entries"]
    assert [entry["name"] for entry in listed] == ["scans", "a-images.npy", "own.csv"]


@pytest.mark.parametrize(
    ("field", "arguments"),
    [
        ("data", {"data": "link.csv"}),
        ("data", {"data": "scans", "task": "clean"}),
        ("data", {"data": "a-images.npy"}),
        ("test", {"test": "door/secret.csv"}),
        ("test", {"test": "./~/secret.csv"}),
        ("start_from", {"start_from": "link.csv"}),
        ("target", {"task": "clean", "target": "door"}),
        ("out", {"out": "door/run"}),
        ("out", {"out": "../run"}),
    ],
)
def test_no_command_is_given_a_path_that_leads_outside(field, arguments, ask, outside, folder):
    form = {"command": "train", "arguments": {"data": "own.csv"} | arguments}
    problem = ask("start", "POST", json=form).json()
    assert problem["field"] == field
    assert "leads outside" in problem["message"] or "cannot begin with ~" in problem["message"]
    assert not (folder / "runs").exists()
    assert os.listdir(outside) == ["secret.csv"]


def test_a_copied_journal_is_checked_before_it_is_obeyed(ask, outside, folder):
    (folder / "copied" / JOURNAL).mkdir(parents=True)
    arguments = {"data": "link.csv"}
    write_status(folder / "copied", Status(state="stopped", arguments=arguments, origin=".."))
    assert "leads outside" in ask("resume", "POST", json={"run": "copied"}).json()["message"]
    write_status(folder / "copied", Status(state="queued", arguments=arguments, origin=".."))
    ask("resume", "POST", json={"run": "copied"})  # which has the server read it
    wait_until(lambda: "leads outside" in read_status(folder / "copied").cause)
    (folder / "copied" / STATUS).write_text("{")
    assert "damaged" in ask("run", parameters={"run": "copied"}).json()["cause"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheduler": "here"}, "is no option"),
        ({"overwrite": "true"}, "is no option"),
        ({"out": "scans"}, "is not empty"),
        ({"out": ".hidden"}, "would not be listed"),
        ({"data": ["xor", "digits"]}, "takes one value"),
        ({"epochs": 3}, "must be a text"),
        ({"horizon": "x", "task": "forecast"}, "--horizon"),
    ],
)
def test_a_form_that_cannot_be_run_is_refused(arguments, message, ask, folder):
    (folder / "scans").mkdir()
    write_customers(folder / "scans/a.csv")
    form = {"command": "train", "arguments": {"data": "scans/a.csv"} | arguments}
    assert message in ask("start", "POST", json=form).json()["message"]


def test_an_upload_replaces_nothing_and_stays_among_the_uploads(ask, outside, folder):
    def upload(name, content=b"", **place):
        return ask("upload", "PUT", {"name": name, **place}, content=content).json()

    assert [upload("a.csv.gz", each) for each in (b"1", b"2")] == [
        "uploads/a.csv.gz",
        "uploads/a-2.csv.gz",
    ]
    (folder / "uploads/b.csv").symlink_to(outside / "new.csv")
    assert upload("b.csv") == "uploads/b-2.csv"
    assert (folder / "uploads/a.csv.gz").read_bytes() == b"1"
    for name in ("../a.csv", "..", ".hidden", "a\r\nb", ""):
        assert "cannot be the name" in upload(name)["message"]
    assert "too long" in upload("a" * 300)["message"]
    assert "uploads go to" in upload("numpy.py", folder=".")["message"]
    assert "leads outside" in upload("a.csv", folder="door")["message"]
    assert len(os.listdir(folder / "uploads")) == 4
    assert os.listdir(outside) == ["secret.csv"]


@pytest.mark.parametrize("declared", [0, 11])
def test_an_upload_over_the_limit_leaves_nothing(declared, tmp_path, monkeypatch):
    async def parts():
        for _ in range(0 if declared else 11):
            yield b"x"

    monkeypatch.setattr(workspace, "MAX_UPLOAD", 10)
    with pytest.raises(TooLargeError, match="over the limit of 10 bytes"):
        asyncio.run(workspace.Workspace(tmp_path).upload("uploads", "a.csv", declared, parts()))
    assert not list(tmp_path.glob("uploads/*"))


def test_a_users_file_is_never_a_page_and_its_name_never_a_header(ask, folder):
    (folder / (name := 'a"\r\nSet-Cookie: b=é.html')).write_text("<script>alert(1)</script>")
    headers = ask("download", parameters={"path": name}).headers
    quoted = "a%22%0D%0ASet-Cookie%3A%20b%3D%C3%A9.html"
    assert headers["content-disposition"] == f"attachment; filename*=utf-8''{quoted}"
    assert (headers["content-type"], headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    policy = ask("shown", parameters={"path": name}).headers["content-security-policy"]
    assert policy.startswith("sandbox allow-same-origin; default-src 'none';")


def test_the_command_says_what_it_lacks(tmp_path, monkeypatch):
    assert "is not a folder" in april_bp("ui", tmp_path / "absent").error()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in april_bp("ui", "--port", taken.getsockname()[1]).error()
    monkeypatch.setattr(ui, "find_spec", lambda name: None)
    assert 'pip install "april_bp[ui]"' in april_bp("ui").error()
