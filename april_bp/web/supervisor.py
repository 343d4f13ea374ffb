"""Supervisor: starts, stops and follows runs. All that it knows, it can read again from folders."""

import asyncio
import os
import re
import subprocess
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from april_bp.core.errors import AprilError, SettingError, StorageError
from april_bp.core.files import is_held
from april_bp.runs import status as journal
from april_bp.runs.journal import data_name
from april_bp.runs.status import FAILED, FINISHED, QUEUED, STARTING, STOPPED, Status
from april_bp.web import launching
from april_bp.web.orders import blaming
from april_bp.web.watcher import ACTIVE, Watcher, is_searched
from april_bp.web.workspace import Workspace

RUNS = "runs"  # holds those that the user gave no folder
LOOKING_SECONDS = 0.5


class Supervisor:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._watcher = workspace, Watcher(workspace)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._turn, self._looked = asyncio.Lock(), asyncio.Condition()
        self._followers = 0

    async def supervise(self) -> None:
        """Without a page that follows, or a run that waits, it reads nothing."""
        await self._look()
        while True:
            await asyncio.sleep(LOOKING_SECONDS)
            self._bury()
            if self._followers or any(run.state == QUEUED for run in self._watcher.runs.values()):
                await self._look()

    async def follow(self) -> AsyncGenerator[Mapping[str, Status], None]:
        """Yield all runs, now and after each look."""
        self._followers += 1
        try:
            await self._look(must_search=True)
            while True:
                yield self._watcher.runs
                async with self._looked:
                    await self._looked.wait()
        finally:
            self._followers -= 1

    def folder_for(self, command: str, arguments: Mapping[str, Any]) -> str:
        """Return the folder that a form names, which must be empty, or else a new one."""
        if name := arguments.get("out"):
            with blaming("out"):
                folder = self._workspace.path(name)
                if folder.exists() and (not folder.is_dir() or os.listdir(folder)):
                    raise StorageError(f"{name} is not empty; choose another folder")
                if not is_searched(self._workspace.name(folder)):
                    raise SettingError(
                        f"{name} is hidden or too deep, so its run would not be listed"
                    )
                return self._workspace.name(folder)
        words = re.findall(r"\w+", data_name(arguments.get("data") or "network").partition(".")[0])
        stem = "-".join(words) or "run"
        return self._workspace.unused(RUNS, stem + "-sweep" * (command == "sweep"))

    async def start(self, command: str, checked: Mapping[str, Any]) -> str:
        """Queue what a preview found good, and return its folder."""
        arguments = dict(checked["arguments"])
        async with self._turn:
            name = self.folder_for(command, arguments)
            arguments.pop("out", None)
            status = Status(
                command,
                arguments=arguments,
                origin=os.path.relpath(self._workspace.root, self._workspace.path(name)),
                data=data_name(arguments.get("data") or arguments["synapses"]),
                task="" if command == "simulate" else checked["task"],
                **{key: checked[key] for key in ("settings", "cores", "on_gpu")},
            )
            with blaming("out"):
                launching.enqueue(self._workspace, name, status)
            self._watcher.reread(name)
        await self._look()
        return name

    async def resume(self, name: str) -> None:
        async with self._turn:
            status = self._status(name)
            if status.state in (*ACTIVE, FINISHED) or status.command == "simulate":
                raise SettingError(f"{name} is {status.state}, and cannot be resumed")
            await self._words(name, status)
            launching.enqueue(self._workspace, name, status)
            self._watcher.reread(name)
        await self._look()

    async def stop(self, name: str) -> None:
        async with self._turn:
            status, folder = self._status(name), self._workspace.path(name)
            self._workspace.check_reach(f"{name}/{journal.JOURNAL}")
            if status.state == QUEUED:
                journal.write_status(folder, replace(status, state=STOPPED))
            elif status.state in ACTIVE:
                (folder / journal.STOP).touch()
                if status.state == STARTING and name in self._children:
                    self._children[name].terminate()  # it reads its data, and no journal yet
        await self._look()

    def _status(self, name: str) -> Status:
        if not (status := self._watcher.reread(name)):
            raise SettingError(f"there is no run in {name}")
        return status

    async def _look(self, must_search: bool = False) -> None:
        async with self._turn:
            self._bury()
            await asyncio.to_thread(self._watcher.look, must_search)
            for name in list(launching.next_in_queue(self._watcher.runs)):
                with suppress(AprilError, OSError):  # its folder has gone, or cannot be written
                    await self._launch(name, self._watcher.runs[name])
        async with self._looked:
            self._looked.notify_all()

    async def _launch(self, name: str, status: Status) -> None:
        self._workspace.check_reach(f"{name}/{journal.JOURNAL}")
        try:
            words = await self._words(name, status)
            is_taken = is_held(self._workspace.path(name) / journal.OUTPUT)  # by another server
            if self._status(name) == status and not is_taken:
                self._children[name] = launching.launch(self._workspace, name, status, words)
        except (AprilError, OSError) as error:
            failed = replace(status, state=FAILED, cause=str(error))
            journal.write_status(self._workspace.path(name), failed)
        self._watcher.reread(name)

    async def _words(self, name: str, status: Status) -> list[str]:
        arguments = launching.arguments_of(self._workspace, name, status)
        return await asyncio.to_thread(
            launching.checked_words, self._workspace, status.command, arguments
        )

    def _bury(self) -> None:
        for name, child in list(self._children.items()):
            if (exit_status := child.poll()) is not None:
                del self._children[name]
                with suppress(AprilError, OSError):
                    launching.note_death(self._workspace, name, exit_status)
                    self._watcher.reread(name)
