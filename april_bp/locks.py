"""Keeps two runs away from the same files. The system lifts a lock when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from april_bp.backends.errors import StorageError


@contextmanager
def locked(lock_file: Path, guarded: Path) -> Iterator[None]:
    """Make the lock file's folder if need be, and hold the lock. Messages name `guarded`."""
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
