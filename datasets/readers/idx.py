"""IDX, the format of MNIST: a type, the dimensions, and then big-endian values."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import FormatError
from april_bp.core.machine import require_memory

from .compression import compression_of, inflated

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_DIMENSIONS = 32
READ_AT_ONCE = 1 << 20  # bytes


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in TYPES


def read_idx(path: Path) -> HostArray:
    """Return the array in an IDX file, compressed or not, in this machine's byte order."""
    with inflated(path) as file:
        dtype, shape = _read_header(file, path)
        size = math.prod(shape) * dtype.itemsize
        promise = f"its header promises {' x '.join(map(str, shape))} values"
        if size > path.stat().st_size and not compression_of(path):
            raise FormatError(f"{path} is cut short: {promise}")
        require_memory(size, str(path))
        content = np.empty(size, np.uint8)
        for start in range(0, size, READ_AT_ONCE):
            part = content[start : start + READ_AT_ONCE]
            found = file.read(len(part))
            if len(found) < len(part):
                raise FormatError(f"{path} is cut short: {promise}")
            part[:] = np.frombuffer(found, np.uint8)
        if file.read(1):
            raise FormatError(f"{path} is damaged: {promise}, but more bytes follow them")
    return content.view(dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def pixel_fractions(images: HostArray) -> HostArray:
    """Map (rows, ...) bytes to (rows, pixels) float32 values from 0 to 1."""
    require_memory(4 * images.size, f"a set of {len(images):,} images")
    return np.asarray(np.divide(images.reshape(len(images), -1), 255, dtype=np.float32))


def _read_header(file: BinaryIO, path: Path) -> tuple[np.dtype[np.generic], list[int]]:
    magic = file.read(4)
    if not is_idx(magic) or not 1 <= magic[3] <= MAX_DIMENSIONS:
        raise FormatError(f"{path} is not an IDX file: it starts with the bytes {magic.hex(' ')!r}")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise FormatError(f"{path} is cut short inside its header")
    shape = [int(size) for size in np.frombuffer(sizes, ">u4")]
    if 0 in shape:
        raise FormatError(f"{path} is empty: one of its dimensions is 0")
    return np.dtype(TYPES[magic[2]]), shape
