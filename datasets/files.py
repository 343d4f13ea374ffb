"""Opens users' files, gzipped or not, so that every failure names the file and its cause."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

from april_bp.backends.errors import AprilError, FormatError, SettingError, StorageError

PathLike: TypeAlias = str | os.PathLike[str]

GZIP_MAGIC = b"\x1f\x8b"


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


@contextmanager
def inflated(path: Path) -> Iterator[BinaryIO]:
    """Read a file's content, through gzip if it is compressed, whatever its name."""
    with reading(path) as file:
        if not file.seekable():
            raise StorageError(f"cannot read {path}: it is a pipe; save the data to a file first")
        is_gzip = file.read(2) == GZIP_MAGIC
        file.seek(0)
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FormatError(f"{path} is a cut or damaged gzip file: {error}") from error
