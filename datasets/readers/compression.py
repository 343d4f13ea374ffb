"""Opens a file's content, compressed or not."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from april_bp.core.errors import FormatError, StorageError
from april_bp.core.files import reading

GZIP_MAGIC = b"\x1f\x8b"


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
