"""Reads, replaces and locks files, so that every failure names the file and its cause."""

import csv
import errno
import fcntl
import io
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from april_bp.core.errors import AprilError, SettingError, StorageError, TrainingWarning
from april_bp.core.interrupts import removed_unless_finished
from april_bp.core.terminal import warn

PathLike: TypeAlias = str | os.PathLike[str]

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as Lustre and NFS may answer flock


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
    """Remove what processes that were killed while they wrote `path` left."""
    target = Path(os.path.realpath(path))
    pattern = re.compile(rf"{re.escape(_temporary_stem(target))}\.[0-9a-f]{{8}}\.tmp")
    with suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(target.parent)):
            leftover = target.parent / name
            with suppress(OSError), _descriptor(leftover, os.O_RDONLY | os.O_NONBLOCK) as opened:
                _lock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)  # fails while its writer lives
                leftover.unlink()


def _temporary_stem(target: Path) -> str:
    """Short enough for any file system, and another for each name."""
    name = target.name
    return f".{name}" if len(name) <= 40 else f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}"


@contextmanager
def _temporary_for(target: Path) -> Iterator[BinaryIO]:
    remove_leftovers(target)
    while True:
        temporary = target.parent / f"{_temporary_stem(target)}.{os.urandom(4).hex()}.tmp"
        with removed_unless_finished(temporary), temporary.open("xb") as file:
            _lock(file.fileno(), fcntl.LOCK_EX)
            if not temporary.exists():  # another writer took it for a leftover, before the lock
                continue
            with suppress(OSError):  # a private file stays private
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(temporary, target)
            break
    # Some file systems cannot flush a folder.
    with suppress(OSError), _descriptor(target.parent, os.O_RDONLY) as folder:
        os.fsync(folder)


@contextmanager
def locked(lock_file: Path, guarded: Path) -> Iterator[None]:
    """Make the lock file's folder if need be, and hold the lock. Messages name `guarded`.

    The system lifts a lock when its process dies. Where it has no locks, a warning says so.
    """
    with ExitStack() as stack:
        try:
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
            opened = stack.enter_context(_descriptor(lock_file, flags))
            is_locked = _lock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(
                f"another run is using {guarded}; wait for it to end, or choose another folder"
            ) from None
        except OSError as error:
            raise StorageError(f"cannot write {guarded}: {error.strerror or error}") from error
        if is_locked:
            stack.callback(_lock, opened, fcntl.LOCK_UN)  # a child forked meanwhile has a copy
        else:
            message = f"the file system of {guarded} has no locks, so keep other runs out of it"
            warn(message, TrainingWarning)
        yield


@contextmanager
def holding(path: Path) -> Iterator[int]:
    """Hold a file's lock as a sign of life, which `is_held` sees. It waits for one who looks."""
    with _descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW) as opened:
        _lock(opened, fcntl.LOCK_EX)
        yield opened


def is_held(path: Path) -> bool:
    """Where the file system has no locks, a file that exists counts as held."""
    try:
        with _descriptor(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as opened:
            return not _lock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)


def _lock(descriptor: int, operation: int) -> bool:
    """Call flock, and tell whether the file system has it."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        return False
    return True


@contextmanager
def _descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def refuse_to_replace(output: Path, *inputs: Path) -> None:
    if os.path.isfile(output) and any(path.exists() and output.samefile(path) for path in inputs):
        raise SettingError(f"writing {output} would replace an input; choose another name")
