"""Checksums that tell whether two runs were given the same data."""

import weakref
import zlib
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.datasets import Dataset
from april_bp.datasets.arrays import sample_rows

# By the block of a data set's inputs, which its refresh() replaces.
_KNOWN: weakref.WeakKeyDictionary[MemoryBlock, dict[str, Any]] = weakref.WeakKeyDictionary()


def fingerprint(data: Dataset) -> dict[str, Any]:
    """Describe every value of the data, as training in float32 sees it, in a few numbers."""
    inputs = data._inputs(np.dtype(np.float32))
    if inputs not in _KNOWN:
        weights = data.sample_weight
        _KNOWN[inputs] = {
            "rows": len(data),
            "inputs": _checksum(inputs.read()),
            "targets": _checksum(data.y),
            "sample weights": None if weights is None else _checksum(weights),
        }
    return dict(_KNOWN[inputs])


def glance(data: Dataset, order: HostArray) -> str:
    """Describe a sample of the data and of its order, which takes next to no time."""
    samples = (*data._samples, sample_rows(order))
    return "-".join([str(len(data)), *(f"{_checksum(sample):08x}" for sample in samples)])


def _checksum(values: HostArray) -> int:
    return zlib.crc32(np.ascontiguousarray(values, "<f4").data)
