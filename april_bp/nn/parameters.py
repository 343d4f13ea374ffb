"""A net's flat parameter buffer, shared safely between one writer and any number of readers."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from april_bp.backends.base import Predictor
from april_bp.backends.memory import HostArray, MemoryBlock, Side


@dataclass
class Snapshot:
    """The parameters between two updates. It never changes, so reading it needs no lock."""

    block: MemoryBlock
    predictors: dict[object, tuple[Predictor, Side]] = field(default_factory=dict)
    was_read: bool = False


class Parameters:
    """The live block, which a trainer holds for a stretch at a time, and snapshots of it."""

    def __init__(self, block: MemoryBlock) -> None:
        self.block = block
        self._snapshot: Snapshot | None = None
        # Values that were assigned in float64, and the block's version then. They are kept until
        # the block changes, so that a float64 run starts from them and not from their rounding.
        self._unrounded: tuple[HostArray, int] | None = None
        self._make_locks()
        _ALL.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameters, (self.snapshot().block,)

    @contextmanager
    def held(self, dtype: np.dtype[Any] | None = None) -> Iterator[MemoryBlock]:
        """Give the caller the live block for itself, converted to `dtype` if there is one."""
        # Python's locks are unfair. Whoever waits does so holding the turnstile, which keeps a
        # trainer from taking the lock again at once after each stretch.
        with self._turnstile:
            self._lock.acquire()
        block, version = self.block, self.block.version
        try:
            yield block if dtype is None else self._convert(dtype)
        finally:
            try:
                if self.block is not block or block.version != version:
                    self._publish()
            finally:
                self._lock.release()

    def snapshot(self) -> Snapshot:
        """Return the parameters as the last finished stretch left them."""
        snapshot = self._snapshot
        if snapshot is None:
            with self.held():
                snapshot = self._snapshot = self._snapshot or self._copy()
        snapshot.was_read = True
        return snapshot

    def assign(self, values: HostArray) -> None:
        """Replace every parameter."""
        with self.held() as block:
            block.write()[:] = values
            rounded = values.dtype == np.float64 and block.dtype != np.float64
            self._unrounded = (values.copy(), block.version) if rounded else None

    def _convert(self, dtype: np.dtype[Any]) -> MemoryBlock:
        if self.block.dtype != dtype:
            values = self.block.read()
            if self._unrounded and self._unrounded[1] == self.block.version:
                values = self._unrounded[0]
            self.block, self._unrounded = MemoryBlock.of(values.astype(dtype)), None
        return self.block

    def _publish(self) -> None:
        # Readers that are active get the next snapshot ready-made; otherwise nothing is copied.
        previous = self._snapshot
        try:
            self._snapshot = self._copy() if previous and previous.was_read else None
        except BaseException:
            self._snapshot = None
            raise
        if self._unrounded and self._unrounded[1] != self.block.version:
            self._unrounded = None

    def _copy(self) -> Snapshot:
        return Snapshot(MemoryBlock.of(self.block.read().copy()))

    def _make_locks(self) -> None:
        self._turnstile = threading.Lock()
        self._lock = threading.Lock()


_ALL: weakref.WeakSet[Parameters] = weakref.WeakSet()


def _unlock_in_child() -> None:
    for parameters in _ALL:  # the threads that held them do not exist in a forked child
        parameters._make_locks()


os.register_at_fork(after_in_child=_unlock_in_child)
