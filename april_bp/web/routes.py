"""Gives each method of the Api its address, and serves the page."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from april_bp.core.errors import AprilError
from april_bp.web.api import Api, problem
from april_bp.web.asked import Asked, json_body
from april_bp.web.workspace import Workspace

STATIC = Path(__file__).with_name("static")


def application(workspace: Workspace, is_closing: Callable[[], bool]) -> Starlette:
    api = Api(workspace, is_closing)
    handlers = {
        "GET": [
            *(api.about, api.form, api.files, api.events, api.run, api.epochs, api.trials),
            *(api.model, api.example, api.onnx, api.shown, api.download),
        ],
        "POST": [
            *(api.preview, api.start, api.stop, api.resume, api.upload_folder),
            *(api.record, api.sentence, api.answers),
        ],
        "PUT": [api.upload],
    }

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        supervising = asyncio.create_task(api.supervisor.supervise())
        yield
        supervising.cancel()
        api.helpers.close()

    routes = [_route(each, method) for method in handlers for each in handlers[method]]
    page = Mount("/", StaticFiles(directory=STATIC, html=True))
    return Starlette(routes=[*routes, page], lifespan=lifespan)


def _route(handler: Callable[[Asked], Awaitable[object]], method: str) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            result = await handler(
                Asked(request, await json_body(request) if method == "POST" else {})
            )
        except (AprilError, OSError, MemoryError) as error:
            return _json(problem(error), 400)
        except ClientDisconnect:
            return Response(status_code=400)
        return result if isinstance(result, Response) else _json(result)

    return Route(f"/api/{handler.__name__}", endpoint, methods=[method])


def _json(value: object, status: int = 200) -> Response:
    """It is ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(value, allow_nan=False), status, media_type="application/json")
