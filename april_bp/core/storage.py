"""The file of a model, checkpoint or trial: safetensors with a kind, version and checksum."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from april_bp.core.errors import FormatError
from april_bp.core.files import PathLike, as_path, reading, write_atomically
from april_bp.core.machine import require_memory

# All metadata goes under one key, because safetensors writes several in an order that varies.
METADATA_KEY = "april_bp"
# A file gets the lowest version that can hold it. 1: dense nets. 2: other layers, and exp.
NEWEST_VERSION = 2
# The metadata's text ends in this key, with the checksum of all that stands before it.
SEAL = ', "metadata_crc32": '
# Files of release 0.1.0 have just these keys, so a damaged seal cannot pass for a missing one.
UNSEALED_KEYS = {"kind", "version", "crc32", "settings"}


def save_tensors(
    path: PathLike,
    kind: str,
    version: int,
    tensors: Mapping[str, NDArray[Any]],
    settings: Mapping[str, Any],
) -> None:
    """Write arrays and JSON settings as a safetensors file that names its kind and version."""
    from safetensors.numpy import save

    arrays = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    header = {"kind": kind, "version": version, "crc32": _checksum(arrays), "settings": settings}
    text = json.dumps(header | {"shapes_crc32": _shapes_checksum(arrays)})
    write_atomically(path, save(arrays, {METADATA_KEY: _sealed(text.removesuffix("}"))}))


def load_tensors(
    path: PathLike, kind: str, newest_version: int
) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Return what `save_tensors` was given, or say why the file is not a whole one of this kind."""
    from safetensors import SafetensorError, safe_open

    source = as_path(path)
    with reading(source) as file:
        require_memory(os.fstat(file.fileno()).st_size, str(source))
        is_safetensors = file.read(9)[8:] == b"{"  # a JSON header follows its 8-byte length
    if not is_safetensors:
        raise FormatError(
            f"{source} is not an april_bp {kind}: it is damaged, or not a safetensors file"
        )
    try:
        with safe_open(source, framework="numpy") as opened:
            header = _checked_header(source, opened.metadata(), kind, newest_version)
            names = opened.keys()
            tensors = {name: opened.get_tensor(name) for name in names}
    except FormatError:
        raise
    except (SafetensorError, OSError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"{source} is cut short or damaged: {error}") from error
    shapes = _shapes_checksum(tensors)
    if header.get("crc32") != _checksum(tensors) or header.get("shapes_crc32", shapes) != shapes:
        raise FormatError(f"{source} is damaged: its arrays do not match their checksum")
    return tensors, header["settings"]


@contextmanager
def naming_damage(path: PathLike) -> Iterator[None]:
    """Blame the file for whatever goes wrong while its contents are taken in."""
    try:
        yield
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"{path} is damaged: {cause}") from error


def _checked_header(
    source: Path, metadata: Mapping[str, str] | None, kind: str, newest_version: int
) -> dict[str, Any]:
    if not metadata or METADATA_KEY not in metadata:
        raise FormatError(
            f"{source} is not an april_bp {kind}: it is damaged, or another program wrote it"
        )
    text = metadata[METADATA_KEY]
    try:
        header: dict[str, Any] = json.loads(text)
        found, version, settings = header["kind"], header["version"], header["settings"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise FormatError(f"{source} is damaged: its metadata cannot be read") from error
    if header.keys() != UNSEALED_KEYS and text != _sealed(text.rpartition(SEAL)[0]):
        raise FormatError(f"{source} is damaged: its metadata does not match its checksum")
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


def _sealed(unclosed_json: str) -> str:
    return f"{unclosed_json}{SEAL}{zlib.crc32(unclosed_json.encode())}}}"


def _shapes_checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    described = [(name, arrays[name].dtype.name, arrays[name].shape) for name in sorted(arrays)]
    return zlib.crc32(json.dumps(described).encode())


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
