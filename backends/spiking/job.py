"""What a simulator works on. job.h holds the same for the kernels."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..memory import Array, MemoryBlock, Side

ROUND = 2  # steps between two barriers
WORD = 32  # neurons in a word of a raster; neuron i is bit i % 32 of word i // 32
FLOOR = 1e-200  # a potential below it becomes 0
STRETCH_SECONDS = 0.1  # about how long a simulator keeps Python waiting
SYNAPSE = np.dtype([("target", np.int32), ("delay", np.int32), ("weight", np.int32)])


@dataclass
class Circuit:
    """A network and its state. Neurons that never fire pad it to whole words.

    Arrays are (neurons,) and float64 unless they say otherwise. Weights are whole numbers of their
    target's quantum, so their sums are exact in any order.
    """

    first: MemoryBlock  # (neurons + 1,) int32: where each neuron's outgoing synapses start
    synapses: MemoryBlock  # SYNAPSE records, by source and then by target
    threshold: MemoryBlock
    gain: MemoryBlock  # for each quantum
    value: MemoryBlock
    period: MemoryBlock  # int32; 0 for a neuron that is not driven
    retention: MemoryBlock | None  # 1 - leak
    refractory: MemoryBlock | None  # int32
    wakes: MemoryBlock | None  # int64: the first step after the refractory period
    potential: MemoryBlock
    ring: MemoryBlock  # (slots, neurons) int32: row t % slots sums what arrives at step t


@dataclass
class Stretch:
    """Steps to take in one call, with their input and the places for their results."""

    start: int
    steps: int
    counts: MemoryBlock  # (neurons,) int64, to add to
    given: MemoryBlock | None = None  # (steps, words) uint32: the neurons that must fire
    raster: MemoryBlock | None = None  # (steps, words) uint32: gets those that fired
    column: MemoryBlock | None = None  # (neurons,) int32: the column in `trace`, or -1
    trace: MemoryBlock | None = None  # (steps, columns): gets the potentials after each step


class Simulator(Protocol):
    def run(self, circuit: Circuit, stretch: Stretch) -> int:
        """Take the steps, or the first of them if they take long, and return how many."""


def ring_slots(longest_delay: int) -> int:
    """A round still reads the row before its first step while it writes past its last."""
    return 1 + ROUND + longest_delay


_READ, _MODIFY = MemoryBlock.read, MemoryBlock.modify
_ARRAYS = {  # in the order of job.h
    **dict.fromkeys(("first", "synapses", "threshold", "gain", "value", "period"), _READ),
    **dict.fromkeys(("retention", "refractory"), _READ),
    **dict.fromkeys(("wakes", "potential", "ring", "counts"), _MODIFY),
    "given": _READ,
    "raster": _MODIFY,
    "column": _READ,
    "trace": _MODIFY,
}


class Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ARRAYS),
        ("start", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("steps", "neurons", "slots", "columns")),
        ("seconds", ctypes.c_double),
    )


def pack(circuit: Circuit, stretch: Stretch, side: Side, address: Callable[[Array], int]) -> bytes:
    """Bring the arrays to `side`, and return the kernels' argument."""
    blocks = vars(circuit) | vars(stretch)
    pointers = [blocks[name] and address(use(blocks[name], side)) for name, use in _ARRAYS.items()]
    slots, neurons = circuit.ring.shape
    columns = stretch.trace.shape[1] if stretch.trace else 0
    sizes = stretch.start, stretch.steps, neurons, slots, columns
    return bytes(Job(*pointers, *sizes, STRETCH_SECONDS))
