"""Watcher: finds the runs in the workspace, and keeps their statuses current."""

import os
import time
from collections.abc import Iterator

from april_bp.core.errors import AprilError
from april_bp.runs.status import JOURNAL, QUEUED, RUNNING, STARTING, STATUS, Status
from april_bp.web.records import OLDER_FOLDERS, status_of
from april_bp.web.workspace import Workspace

ACTIVE = (QUEUED, STARTING, RUNNING)
MARKS = {JOURNAL, *(names[0] for names in OLDER_FOLDERS)}
DEPTH = 4  # of the folders that are searched
SKIPPED = {"__pycache__", "node_modules", "site-packages"}
SEARCH_SECONDS = 1.0  # at least, between two searches
WAIT_FOR_EACH_SECOND_SPENT = 400  # on a search, which so takes 0.25% of a core


def is_searched(folder: str) -> bool:
    parts = [] if folder == "." else folder.split("/")
    return len(parts) <= DEPTH and not any(part[0] == "." or part in SKIPPED for part in parts)


class Watcher:
    def __init__(self, workspace: Workspace) -> None:
        self.runs: dict[str, Status] = {}  # by folder; replaced whole, and never changed
        self._workspace, self._due = workspace, 0.0
        self._stamps: dict[str, object] = {}

    def look(self, must_search: bool) -> None:
        """Read the active runs, and when it is time, search for others."""
        names, started = list(self.runs), time.thread_time()
        if searches := must_search or time.monotonic() >= self._due:
            is_first, names = not self._due, list(self._search(".", DEPTH))
        runs = {name: self._current(name, searches) for name in names}
        self.runs = {name: status for name, status in runs.items() if status}
        if searches:
            spent = 0 if is_first else time.thread_time() - started  # the first reads every file
            self._due = time.monotonic() + max(SEARCH_SECONDS, WAIT_FOR_EACH_SECOND_SPENT * spent)

    def reread(self, name: str) -> Status | None:
        if status := status_of(self._workspace, name):
            self.runs = self.runs | {name: status}
        return status

    def _current(self, name: str, is_thorough: bool) -> Status | None:
        known = self.runs.get(name)
        is_settled = known is not None and known.state not in ACTIVE
        if is_settled and not is_thorough:
            return known
        try:
            found = os.lstat(f"{self._workspace.root}/{name}/{STATUS}")
            stamp = found.st_ino, found.st_mtime_ns
        except OSError:
            stamp = None
        if is_settled and stamp and stamp == self._stamps.get(name):
            return known
        self._stamps[name] = stamp
        try:
            status = status_of(self._workspace, name)
        except (AprilError, OSError):  # it has gone, or become a link
            return None
        return known if status == known else status

    def _search(self, name: str, depth: int) -> Iterator[str]:
        """Links are not followed."""
        try:
            with os.scandir(f"{self._workspace.root}/{name}") as found:
                entries = list(found)
        except OSError:
            return
        if any(entry.name in MARKS for entry in entries):
            yield name
        for entry in entries if depth else ():
            if entry.is_dir(follow_symlinks=False) and is_searched(entry.name):
                yield from self._search(f"{name}/{entry.name}".removeprefix("./"), depth - 1)
