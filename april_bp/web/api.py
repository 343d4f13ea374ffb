"""What the page can ask. Paths are relative to the workspace, and travel as parameters."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from starlette.responses import Response, StreamingResponse

from april_bp import __version__, datasets
from april_bp.core import checks
from april_bp.core.errors import AprilError, SettingError
from april_bp.core.machine import format_bytes, usable_cores
from april_bp.runs.journal import cause_of
from april_bp.runs.status import Status
from april_bp.tasks import TASKS
from april_bp.training.history import HISTORY_COLUMNS
from april_bp.web import downloads, forms, launching, records, using
from april_bp.web.asked import Asked
from april_bp.web.helpers import Helpers
from april_bp.web.orders import FieldError
from april_bp.web.preview import preview
from april_bp.web.supervisor import Supervisor
from april_bp.web.workspace import MAX_UPLOAD, UPLOADS, Workspace

DETAILS = ("arguments", "origin", "settings", "notes", "warnings")  # which the list does without
STARTED = ("train", "sweep", "simulate")


class Api:
    def __init__(self, workspace: Workspace, is_closing: Callable[[], bool]) -> None:
        self.workspace, self.helpers = workspace, Helpers(workspace)
        self.supervisor, self._is_closing = Supervisor(workspace), is_closing
        self._previews: dict[str, asyncio.Task[dict[str, Any]]] = {}

    async def about(self, asked: Asked) -> object:
        return {
            "version": __version__,
            "folder": str(self.workspace.root),
            "cores": usable_cores(),
            "builtin": datasets.NAMES,
            "tasks": {key: task.names for key, task in TASKS.items()},
            "history_columns": HISTORY_COLUMNS,
            "upload_limit": {"bytes": MAX_UPLOAD, "text": format_bytes(MAX_UPLOAD)},
        }

    async def form(self, asked: Asked) -> object:
        return list(
            map(vars, forms.form(asked.text("command"), asked.text("task", "table")).values())
        )

    async def files(self, asked: Asked) -> object:
        return await asyncio.to_thread(self.workspace.listing, asked.text("path"))

    async def upload(self, asked: Asked) -> object:
        size, parts = int(asked.request.headers.get("content-length", 0)), asked.request.stream()
        return await self.workspace.upload(
            asked.text("folder", UPLOADS), asked.text("name"), size, parts
        )

    async def upload_folder(self, asked: Asked) -> object:
        return self.workspace.new_upload_folder(asked.text("name"))

    async def preview(self, asked: Asked) -> dict[str, Any]:
        command = checks.choice("command", asked.text("command"), STARTED)
        job = asyncio.create_task(self.helpers.call(preview, command, asked.arguments()))
        self._previews = {asked.form(): job}
        found = await job
        try:
            out = self.supervisor.folder_for(command, found["arguments"])
        except FieldError as error:
            out, found = "", found | {"problem": found["problem"] or problem(error)}
        shown = {"out": out} | found["arguments"]
        return found | {"out": out, "command_line": forms.command_line(command, shown)}

    async def start(self, asked: Asked) -> object:
        """A large file is not read once more for the form that was previewed last."""
        job = self._previews.pop(asked.form(), None)
        found = await job if job else None
        if not found or found["problem"]:
            found = await self.preview(asked)
        if found["problem"]:
            raise FieldError(found["problem"]["message"], found["problem"]["field"])
        return await self.supervisor.start(asked.text("command"), found)

    async def stop(self, asked: Asked) -> None:
        await self.supervisor.stop(self._run(asked))

    async def resume(self, asked: Asked) -> None:
        await self.supervisor.resume(self._run(asked))

    async def events(self, asked: Asked) -> Response:
        return StreamingResponse(self._changes(), media_type="text/event-stream")

    async def _changes(self) -> AsyncIterator[str]:
        """Send all runs, and then those that change. One that has gone is null."""
        told: Mapping[str, Status] | None = None
        async with aclosing(self.supervisor.follow()) as looks:
            async for runs in looks:
                if self._is_closing():
                    return
                before = told or {}
                changes = dict.fromkeys(before.keys() - runs.keys())
                changes |= {
                    name: _summary(runs[name])
                    for name in runs
                    if runs[name] is not before.get(name)
                }
                if changes or told is None:
                    event = "all" if told is None else "changed"
                    yield f"retry: 1000\nevent: {event}\ndata: {json.dumps(changes)}\n\n"
                told = runs

    async def run(self, asked: Asked) -> object:
        if not (status := records.status_of(self.workspace, name := self._run(asked))):
            raise SettingError(f"there is no run in {name}")
        arguments, line = {}, None
        with suppress(AprilError):
            arguments = launching.arguments_of(self.workspace, name, status)
            line = forms.command_line(status.command, arguments)
        files = [each for each in sorted(os.listdir(self.workspace.path(name))) if each[0] != "."]
        return vars(status) | {"arguments": arguments, "command_line": line, "files": files}

    async def epochs(self, asked: Asked) -> Response:
        place = self.workspace, self._run(asked), asked.number("first")
        return Response(await asyncio.to_thread(records.epochs, *place), media_type=downloads.BYTES)

    async def trials(self, asked: Asked) -> object:
        return await asyncio.to_thread(records.trials, self.workspace, self._run(asked))

    async def model(self, asked: Asked) -> object:
        return await self.helpers.call(using.describe, self._run(asked))

    async def example(self, asked: Asked) -> object:
        return await self.helpers.call(using.example, asked.text("data"), asked.number("number"))

    async def record(self, asked: Asked) -> object:
        record = asked.text("inputs", "") or asked.arguments()
        return await self.helpers.call(using.answer_record, self._run(asked), record)

    async def sentence(self, asked: Asked) -> object:
        return await self.helpers.call(using.answer_sentence, self._run(asked), asked.text("text"))

    async def answers(self, asked: Asked) -> object:
        return await self.helpers.call(using.answer_file, self._run(asked), asked.arguments())

    async def onnx(self, asked: Asked) -> Response:
        content = await self.helpers.call(using.export, self._run(asked))
        return Response(content, 200, downloads.attached(using.ONNX), downloads.BYTES)

    async def shown(self, asked: Asked) -> Response:
        return downloads.shown(self.workspace, asked.text("path"))

    async def download(self, asked: Asked) -> Response:
        return await asyncio.to_thread(downloads.download, self.workspace, asked.text("path"))

    def _run(self, asked: Asked) -> str:
        return self.workspace.name(self.workspace.path(asked.text("run")))


def problem(error: Exception) -> dict[str, str]:
    return {"message": cause_of(error), "field": getattr(error, "field", "")}


def _summary(status: Status) -> dict[str, Any]:
    return {name: value for name, value in vars(status).items() if name not in DETAILS}
