"""Opens a file's content, compressed or not."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from april_bp.core.errors import AprilError, FormatError, StorageError
from april_bp.core.files import reading

METHODS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
}
SUFFIXES = (".gz", ".bz2", ".xz")


def compression_of(path: Path) -> str | None:
    with reading(path) as file:
        if not file.seekable():
            raise StorageError(f"cannot read {path}: it is a pipe; save the data to a file first")
        start = file.read(10)
    return next((name for name, (magic, _) in METHODS.items() if re.match(magic, start)), None)


@contextmanager
def inflated(path: Path) -> Iterator[BinaryIO]:
    """Read a file's content, whatever its name says of its compression."""
    method = compression_of(path)
    with reading(path) as file:
        try:
            yield METHODS[method][1](file) if method else file
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if not method or isinstance(error, AprilError):
                raise
            raise FormatError(f"{path} is a cut or damaged {method} file: {error}") from error


def deflating(file: BinaryIO, suffix: str) -> AbstractContextManager[BinaryIO]:
    """Write to a file through the compression that its suffix names, if any."""
    method = dict(zip(SUFFIXES, METHODS.values(), strict=True)).get(suffix.lower())
    return method[1](file, "wb") if method else nullcontext(file)
