"""Guard: lets in only the browser that was given the printed address.

Any page that the user visits can send requests to a loopback port, also under a DNS name that was
rebound to it. And a browser sends a cookie to every port of its host, whichever page asks.
"""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from april_bp.core import page

HOSTS = ("127.0.0.1", "localhost")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
HOW_TO_ENTER = "Open the whole address that april-bp ui printed when it started, with its token."


class Guard:
    def __init__(self, app: ASGIApp, port: int) -> None:
        self.token = secrets.token_urlsafe(32)
        self._app, self._cookie, self._ticket = app, f"april_bp_{port}", ""
        self._hosts = {f"{host}:{port}".removesuffix(":80") for host in HOSTS}

    def new_ticket(self) -> str:
        """Return a token for one request. Other users can read a browser's command line."""
        self._ticket = secrets.token_urlsafe(32)
        return self._ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope)
        has_token = self._has_token(request)
        if refusal := self._refusal(request, has_token):
            text = page.document("april_bp cannot let you in", page.aside(refusal))
            return await HTMLResponse(text, 403, {"Cache-Control": "no-store"})(
                scope, receive, send
            )

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
                if has_token:
                    cookie = f"{self._cookie}={self.token}; Path=/; HttpOnly; SameSite=Strict"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        return await self._app(scope, receive, send_with_headers)

    def _has_token(self, request: Request) -> bool:
        given = request.query_params.get("token", "")
        if _is_equal(given, self._ticket):
            self._ticket = ""
            return True
        return _is_equal(given, self.token)

    def _refusal(self, request: Request, has_token: bool) -> str | None:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host not in self._hosts:
            return f"It answers only as {' or '.join(sorted(self._hosts))}."
        if origin not in (None, f"http://{host}"):
            return "The request came from another site."
        if has_token:
            return None
        if not _is_equal(request.cookies.get(self._cookie, ""), self.token):
            return HOW_TO_ENTER
        # An image or a link on another page sends the cookie, and no Origin.
        is_foreign = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if is_foreign or (origin is None and request.method not in ("GET", "HEAD")):
            return f"The request came from another site. {HOW_TO_ENTER}"
        return None


def _is_equal(given: str, secret: str) -> bool:
    return bool(secret) and secrets.compare_digest(given.encode(errors="replace"), secret.encode())
