"""A recurrent layer's two scans on a GPU. cuBLAS does the products over all steps around them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..base import Backend
from ..memory import Array
from ..recurrence import GATES, SAVED, Cells, Scan
from .sources import hardware_source, joined
from .tiling import THREADS, pieces

MOST_RESIDENT_UNITS = 128  # 256 threads, of 255 registers each
MOST_HELD = 192  # weights in a thread's registers


class Program(NamedTuple):
    source: str
    threads: int
    shared_bytes: int = 0


class Launcher(Protocol):
    def __call__(self, name: str, blocks: int, /, *arguments: Array | int) -> None: ...


def _program(cells: Cells, file: str, threads: int, shared_floats: int = 0, **more: int) -> Program:
    constants = {
        "kCell": list(GATES).index(cells.kind),
        "kUnits": cells.units,
        "kIsInner": cells.is_inner,
        "kThreads": threads,
        **more,
    }
    source = (
        hardware_source()
        + joined("cuda/primitives.cuh", "cuda/recurrent_gates.cuh", "cells.h")
        + "".join(f"constexpr int {name} = {value:d};\n" for name, value in constants.items())
        + joined("cuda/recurrent.cuh", f"cuda/{file}")
    )
    return Program(source, threads, 4 * shared_floats)


def stepwise_program(cells: Cells) -> Program:
    return _program(cells, "recurrent_stepwise.cu", THREADS)


def resident_program(cells: Cells) -> Program:
    """The sizes are those that recurrent_resident.cu lays out."""
    threads, vector = 32 * pieces(cells.units, 16), 32 * pieces(cells.gates * cells.units, 32)
    chunk = 16 if cells.units <= 64 else 4
    rounds = vector // 32  # of 16 weights on the way back, which has no fewer than the way forward
    spills = 16 * rounds > MOST_HELD
    spilled = spills * (rounds // 4) * 16 * threads
    shared = 2 * vector + 2 * chunk * (SAVED + 1) * cells.units + spilled
    sizes = {"kVector": vector, "kChunk": chunk, "kSpills": spills}
    return _program(cells, "recurrent_resident.cu", threads, shared, **sizes)


def make_scan(
    backend: Backend,
    cells: Cells,
    lengths: Array,
    shared_bytes: int,
    load: Callable[[Program], Launcher],
) -> Scan:
    """Take the resident kernel where a block, with so much shared memory, can hold Wh."""
    if backend.options.fused and cells.units <= MOST_RESIDENT_UNITS:
        program = resident_program(cells)
        if program.shared_bytes <= shared_bytes:
            return ResidentScan(backend, cells, lengths, load(program))
    return StepwiseScan(backend, cells, lengths, load(stepwise_program(cells)))


class ResidentScan(Scan):
    """A launch for each scan."""

    def __init__(self, backend: Backend, cells: Cells, lengths: Array, launch: Launcher) -> None:
        super().__init__(backend, cells, lengths)
        self._launch = launch
        self._by_biases = [self.buffer(len(lengths), self.sums.shape[2]) for _ in range(2)]

    def scan(self, weights: Sequence[Array], y: Array) -> None:
        results = self.states, self.saved, y
        self._launch(
            "scan", len(y), self.sums, *weights[1:], self.lengths, *results, self.cells.steps
        )

    def scan_back(self, weights: Sequence[Array], dy: Array) -> None:
        given = self.saved, dy, weights[2], self.lengths
        results = self.sums, self.state_deltas, *self._by_biases
        self._launch("scan_back", len(dy), *given, *results, self.cells.steps)

    def bias_terms(self, rows: int) -> list[Array]:
        return [buffer[:rows] for buffer in self._by_biases]


class StepwiseScan(Scan):
    """A product and a launch for each step, for layers of any width."""

    def __init__(self, backend: Backend, cells: Cells, lengths: Array, launch: Launcher) -> None:
        super().__init__(backend, cells, lengths)
        self._launch = launch
        widths = cells.gates * cells.units, cells.units, cells.units
        self._current = [self.buffer(len(lengths), width) for width in widths]

    def scan(self, weights: Sequence[Array], y: Array) -> None:
        product, state, memory = (buffer[: len(y)] for buffer in self._current)
        given = self.sums, product, weights[1], weights[3], self.lengths
        arguments = *given, self.states, self.saved, state, memory, y, len(y), self.cells.steps
        for step in range(self.cells.steps):
            if step:
                self.backend.gemm(state, weights[2], product)
            self._launch("take_step", pieces(state.size, THREADS), *arguments, step)

    def scan_back(self, weights: Sequence[Array], dy: Array) -> None:
        deltas, pull, carry = (buffer[: len(dy)] for buffer in self._current)
        given = self.saved, dy, pull, self.lengths
        arguments = *given, self.sums, self.state_deltas, carry, deltas, len(dy), self.cells.steps
        for step in reversed(range(self.cells.steps)):
            self._launch("take_step_back", pieces(pull.size, THREADS), *arguments, step)
            if step:
                self.backend.gemm(deltas, weights[2], pull, transpose="b")
