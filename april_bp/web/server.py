"""Listens on loopback, and says where."""

import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import uvicorn

from april_bp.core.errors import StorageError
from april_bp.core.terminal import tell
from april_bp.web.guard import Guard
from april_bp.web.routes import application
from april_bp.web.workspace import Workspace

LOOPBACK, USUAL_PORT = "127.0.0.1", 8642


def serve(folder: Path, port: int | None, opens_browser: bool) -> None:
    workspace = Workspace(folder)
    with _listening(port) as listener:
        port = listener.getsockname()[1]
        guard = Guard(application(workspace, lambda: server.should_exit), port)
        config = uvicorn.Config(
            guard,
            ws="none",
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        server: uvicorn.Server = uvicorn.Server(config)
        address = f"http://{LOOPBACK}:{port}/?token="
        print(address + guard.token, flush=True)
        tell(f"Serving {workspace.root}. Ctrl-C ends this, and leaves the runs going.")
        if opens_browser:  # which may not return before the browser closes
            opened = [address + guard.new_ticket()]
            threading.Thread(target=webbrowser.open, args=opened, daemon=True).start()
        server.run([listener])


def _listening(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, USUAL_PORT))
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise StorageError(
            f"cannot listen on port {port}: {cause}; choose another --port"
        ) from None
