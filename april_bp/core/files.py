"""Reads, replaces and locks files, so that every failure names the file and its cause."""

import csv
import glob
import io
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from april_bp.core.errors import AprilError, SettingError, StorageError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise SettingError(f"expected the path of a file, not {path!r}")
    return Path(os.path.expanduser(path))


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except AprilError:
        raise
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror or error}") from error


def csv_bytes(rows: Iterable[Iterable[object]], line_end: str = "\r\n") -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace `path` by `data`. After a crash or a power cut it holds the old bytes or the new."""
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path` if the block ends without an error."""
    given = as_path(path)
    try:
        if given.exists() and not (given.is_file() or given.is_dir()):
            with given.open("wb") as stream:  # a pipe or a device cannot be replaced
                yield stream
        else:
            with _temporary_for(Path(os.path.realpath(given))) as file:  # a link stays a link
                yield file
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {given}: {error.strerror or error}") from error


def remove_leftovers(path: Path) -> None:
    """Remove what processes that were killed while they wrote `path` left. Hold its lock."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{glob.escape(_temporary_stem(target))}.????????.tmp"):
        with suppress(OSError):
            leftover.unlink()


def _temporary_stem(target: Path) -> str:
    """Short enough for any file system, and another for each name."""
    name = target.name
    return f".{name}" if len(name) <= 40 else f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}"


@contextmanager
def _temporary_for(target: Path) -> Iterator[BinaryIO]:
    temporary = target.parent / f"{_temporary_stem(target)}.{os.urandom(4).hex()}.tmp"
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # a private file stays private
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    with suppress(OSError):  # some file systems cannot flush a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def locked(lock_file: Path, guarded: Path) -> Iterator[None]:
    """Make the lock file's folder if need be, and hold the lock. Messages name `guarded`.

    The system lifts a lock when its process dies.
    """
    from filelock import FileLock, Timeout

    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_file)
        lock.acquire(timeout=0)
    except Timeout:
        raise StorageError(
            f"another run is using {guarded}; wait for it to end, or choose another folder"
        ) from None
    except OSError as error:
        raise StorageError(f"cannot write {guarded}: {error.strerror or error}") from error
    try:
        yield
    finally:
        lock.release()
