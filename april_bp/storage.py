"""Files that are whole or absent: atomic writes, and versioned safetensors containers."""

import glob
import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from april_bp.backends.errors import FormatError, StorageError
from april_bp.backends.machine import require_memory
from april_bp.backends.memory import HostArray
from april_bp.datasets.files import PathLike, as_path, reading

# All metadata goes under one key, because safetensors writes several in an order that varies.
METADATA_KEY = "april_bp"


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


def save_tensors(
    path: PathLike,
    kind: str,
    version: int,
    tensors: Mapping[str, HostArray],
    settings: Mapping[str, Any],
) -> None:
    """Write arrays and JSON settings as a safetensors file that names its kind and version."""
    from safetensors.numpy import save

    arrays = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    header = {"kind": kind, "version": version, "crc32": _checksum(arrays), "settings": settings}
    write_atomically(path, save(arrays, {METADATA_KEY: json.dumps(header)}))


def load_tensors(
    path: PathLike, kind: str, newest_version: int
) -> tuple[dict[str, HostArray], dict[str, Any]]:
    """Return what `save_tensors` was given, or say why the file is not a whole one of this kind."""
    from safetensors import SafetensorError, safe_open

    source = as_path(path)
    with reading(source) as file:
        require_memory(os.fstat(file.fileno()).st_size, str(source))
        is_safetensors = file.read(9)[8:] == b"{"  # a JSON header follows its 8-byte length
    if not is_safetensors:
        raise FormatError(f"{source} is not an april_bp {kind}: it is not a safetensors file")
    try:
        with safe_open(source, framework="numpy") as opened:
            header = _checked_header(source, opened.metadata(), kind, newest_version)
            names = opened.keys()
            tensors = {name: opened.get_tensor(name) for name in names}
    except FormatError:
        raise
    except (SafetensorError, OSError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"{source} is cut short or damaged: {error}") from error
    if header.get("crc32") != _checksum(tensors):
        raise FormatError(f"{source} is damaged: its arrays do not match their checksum")
    return tensors, header["settings"]


def _checked_header(
    source: Path, metadata: Mapping[str, str] | None, kind: str, newest_version: int
) -> dict[str, Any]:
    if not metadata or METADATA_KEY not in metadata:
        raise FormatError(f"{source} is not an april_bp {kind}: another program wrote it")
    try:
        header: dict[str, Any] = json.loads(metadata[METADATA_KEY])
        found, version, settings = header["kind"], header["version"], header["settings"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise FormatError(f"{source} is damaged: its metadata cannot be read") from error
    if found != kind:
        raise FormatError(f"{source} is an april_bp {found}, not a {kind}")
    if type(version) is not int or version < 1 or not isinstance(settings, dict):
        raise FormatError(f"{source} is damaged: its metadata cannot be read")
    if version > newest_version:
        raise FormatError(
            f"{source} has {kind} format {version}, but this april_bp reads formats up to "
            f"{newest_version}; upgrade april_bp"
        )
    return header


def _checksum(arrays: Mapping[str, HostArray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
