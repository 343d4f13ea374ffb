"""Recorder: gathers the results of one run, a stretch at a time."""

from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.spiking.job import WORD, Stretch
from april_bp.core.errors import TooLargeError
from april_bp.core.machine import format_bytes, memory_limit, require_memory
from april_bp.spiking.activity import Activity
from april_bp.spiking.rasters import from_raster

MOST_STEPS = 2**20  # of a stretch, so that a GPU's barriers can count them in 31 bits
RASTER_BYTES = 2**19  # of a stretch: Ctrl-C waits for its bits to be listed, and all may be set
TRACE_BYTES = 2**23
BYTES_PER_SPIKE = 32  # 12, twice while the pieces are joined, and room for the rest of the program
# A recording is judged by its rate once it fills this share of memory. Before, it may be a burst.
TELLING_SHARE = 1 / 128


class Piece(NamedTuple):
    """What was recorded in one stretch."""

    start: int
    spikes: tuple[HostArray, HostArray] | None  # times and neurons
    potentials: HostArray | None


class Recorder:
    def __init__(
        self, neurons: int, start: int, steps: int, record: bool, watched: HostArray | None
    ) -> None:
        self.start, self.steps, self.taken = start, steps, 0
        self._neurons, self._words, self._watched = neurons, -(-neurons // WORD), watched
        self._counts = MemoryBlock((self._words * WORD,), np.int64)
        self._pieces = [(np.empty(0, np.int64), np.empty(0, np.int32))] if record else None
        self._spikes = 0
        self._column = self._potentials = None
        if watched is not None:
            purpose = f"recording {len(watched):,} potentials for {steps:,} steps"
            require_memory(8 * steps * len(watched), purpose)
            self._potentials = np.empty((steps, len(watched)))
            column = np.full(self._words * WORD, -1, np.int32)
            column[watched] = np.arange(len(watched))
            self._column = MemoryBlock.of(column)

    def next_stretch(self, has_given: bool) -> Stretch:
        self._require_room()
        steps = min(self.steps - self.taken, MOST_STEPS)
        if has_given or self._pieces:
            steps = min(steps, max(1, RASTER_BYTES // (4 * self._words)))
        columns = 0 if self._watched is None else len(self._watched)
        if columns:
            steps = min(steps, max(1, TRACE_BYTES // (8 * columns)))
        return Stretch(
            self.start + self.taken,
            steps,
            self._counts,
            raster=MemoryBlock((steps, self._words), np.uint32) if self._pieces else None,
            column=self._column if columns else None,
            trace=MemoryBlock((steps, columns), np.float64) if columns else None,
        )

    def take_in(self, stretch: Stretch, taken: int) -> Piece:
        spikes = potentials = None
        if stretch.raster and self._pieces:
            rows, neurons = from_raster(stretch.raster.read()[:taken])
            self._pieces.append(spikes := (rows + stretch.start, neurons))
            self._spikes += len(rows)
        if stretch.trace and self._potentials is not None:
            potentials = self._potentials[self.taken : self.taken + taken]
            potentials[:] = stretch.trace.read()[:taken]
        self.taken += taken
        return Piece(stretch.start, spikes, potentials)

    @property
    def counts(self) -> HostArray:
        return np.array(self._counts.read()[: self._neurons])

    def activity(self) -> Activity:
        times = neurons = None
        if self._pieces:
            times, neurons = map(np.concatenate, zip(*self._pieces, strict=True))
        return Activity(self.start, self.taken, self.counts, times, neurons, self._potentials)

    def _require_room(self) -> None:
        held, limit = BYTES_PER_SPIKE * self._spikes, memory_limit()
        if held > TELLING_SHARE * limit and (needed := held * self.steps // self.taken) > limit:
            raise TooLargeError(
                f"stopped at step {self.start + self.taken:,}: at this rate, recording the spikes "
                f"of {self.steps:,} steps needs {format_bytes(needed)} of memory, but this machine "
                f"has {format_bytes(limit)}. Take fewer steps, or do not record (--no-record)"
            )
