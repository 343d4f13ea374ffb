"""Asked: the parameters of a request, each checked as it is taken."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from starlette.requests import Request

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.core.machine import format_bytes
from april_bp.web import forms

MAX_BODY = 1 << 22  # bytes, of a form


class Asked:
    """A request's parameters: those of its address, and its body's if that is JSON."""

    def __init__(self, request: Request, body: Mapping[str, Any]) -> None:
        self.request, self._values = request, {**request.query_params, **body}

    def text(self, name: str, default: str | None = None) -> str:
        if not isinstance(value := self._values.get(name, default), str):
            raise SettingError(f"the request lacks the text {name}")
        return value

    def number(self, name: str) -> int:
        text = self.text(name, "0")
        return checks.whole_number(name, int(text) if text.isdecimal() and len(text) < 15 else text)

    def arguments(self) -> forms.Arguments:
        return forms.filled(self._values.get("arguments"))

    def form(self) -> str:
        return json.dumps([self.text("command"), self.arguments()])


async def json_body(request: Request) -> Mapping[str, Any]:
    content = b""
    async for part in request.stream():
        if len(content := content + part) > MAX_BODY:
            raise SettingError(f"the form is over the limit of {format_bytes(MAX_BODY)}")
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(content), dict):
            return body
    raise SettingError("the request must hold a JSON object")
