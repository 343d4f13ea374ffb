"""Spikes as the simulators take and give them: a row of bits for each step."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.backends.spiking.job import WORD


def to_raster(rows: HostArray, neurons: HostArray, shape: tuple[int, int]) -> HostArray:
    raster = np.zeros(shape, np.uint32)
    np.bitwise_or.at(raster, (rows, neurons // WORD), np.uint32(1) << np.uint32(neurons % WORD))
    return raster


def from_raster(raster: HostArray) -> tuple[HostArray, HostArray]:
    """Return each spike's row and neuron, in that order."""
    words = np.flatnonzero(raster != 0)
    flags = np.unpackbits(raster.reshape(-1)[words].view(np.uint8), bitorder="little")
    bits = np.flatnonzero(flags.view(bool))
    rows, neurons = np.divmod(words[bits // WORD] * WORD + bits % WORD, raster.shape[1] * WORD)
    return rows, neurons.astype(np.int32)
