"""Workspace: the folder that is served. Every path from a browser is checked here."""

import os
from collections.abc import AsyncIterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from april_bp.core.errors import SettingError, StorageError, TooLargeError
from april_bp.core.files import as_path
from april_bp.core.machine import format_bytes
from april_bp.core.terminal import printable
from april_bp.datasets.readers.matrices import labels_beside

UPLOADS = "uploads"
MAX_UPLOAD = 2 * 10**9  # bytes, of a file
MOST_LISTED = 2000


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.root = Path(os.path.realpath(as_path(folder)))
        if not self.root.is_dir():
            raise StorageError(f"{folder} is not a folder")

    def path(self, name: str | Path) -> Path:
        """Return the real place of a name, unless that is outside."""
        if str(given := as_path(name)).startswith("~"):  # which a command could take for a home
            raise SettingError(f"a path cannot begin with ~ here; rename {name}")
        real = Path(os.path.realpath(self.root / given))
        if not real.is_relative_to(self.root):
            raise SettingError(f"{name} leads outside {self.root}, the folder of april-bp ui")
        return real

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def check_reach(self, name: str) -> None:
        """Check a path and all that a command may open through it."""
        path = self.path(name)
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise SettingError(f"{name} is a pipe or a device, and no file")
        if beside := labels_beside(self.root / as_path(name)):
            self.path(self._shown(beside))
        folders, seen = [path], {path}
        while folders:
            targets = {self.path(self._shown(link)) for link in _links_below(folders.pop())}
            folders += targets - seen
            seen |= targets

    def listing(self, name: str) -> dict[str, Any]:
        """List a folder, its folders first. What is hidden or leads outside is left out."""
        entries = []
        with os.scandir(folder := self.path(name)) as found:
            for entry in found:
                is_inside = Path(os.path.realpath(entry)).is_relative_to(self.root)
                if is_inside and entry.name[0] != "." and (entry.is_dir() or entry.is_file()):
                    size = None if entry.is_dir() else format_bytes(entry.stat().st_size)
                    entries.append((size is not None, entry.name.casefold(), entry.name, size))
        listed = [{"name": each, "size": size} for *_, each, size in sorted(entries)[:MOST_LISTED]]
        return {"path": self.name(folder), "entries": listed, "more": len(entries) - len(listed)}

    def unused(self, folder: str, name: str) -> str:
        """Return `folder/name`, with a number in it if that is taken."""
        stem, dot, suffixes = name.partition(".")
        names = (f"{stem}{f'-{n}' * (n > 1)}{dot}{suffixes}" for n in count(1))
        parent = self.path(folder)
        return self.name(
            next(parent / each for each in names if not os.path.lexists(parent / each))
        )

    def new_upload_folder(self, name: str) -> str:
        path = self.root / self.unused(UPLOADS, _plain(name))
        path.mkdir(parents=True)
        return self.name(path)

    async def upload(self, folder: str, name: str, size: int, parts: AsyncIterable[bytes]) -> str:
        """Store a file whole or not at all, and never in the place of another."""
        name, parent = _plain(name), self.path(folder)
        if not parent.is_relative_to(self.path(UPLOADS)):
            raise SettingError(f"uploads go to {UPLOADS}/, not to {folder}")
        _check_size(name, size)
        parent.mkdir(parents=True, exist_ok=True)
        temporary = parent / f".upload.{os.urandom(4).hex()}.tmp"
        try:
            with temporary.open("xb") as file:
                async for part in parts:
                    _check_size(name, file.tell() + len(part))
                    file.write(part)
            stored = self.unused(folder, name)
            (self.root / stored).touch(exist_ok=False)  # no other program takes the name now
            temporary.replace(self.root / stored)
        finally:
            temporary.unlink(missing_ok=True)
        return stored

    def _shown(self, path: Path) -> Path:
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path


def _links_below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *files)))


def _plain(name: str) -> str:
    if not name or name[0] == "." or "/" in name or printable(name, keep="") != name:
        raise SettingError(f"{name!r} cannot be the name of an upload; rename the file")
    return name


def _check_size(name: str, size: int) -> None:
    if size > MAX_UPLOAD:
        raise TooLargeError(
            f"{name} is over the limit of {format_bytes(MAX_UPLOAD)} for an upload; copy it into "
            "the folder, and choose it there"
        )
