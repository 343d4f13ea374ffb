"""Holds Ctrl-C and SIGTERM back until a safe moment, and tidies up before a signal kills."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, Self

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# `timeout` and other launchers pass on a signal that the whole process group gets as well.
ECHO_SECONDS = 0.1
KILLING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)  # by default they raise no exception

_unfinished: set[Path] = set()
os.register_at_fork(after_in_child=_unfinished.clear)


@contextmanager
def removed_unless_finished(path: Path) -> Iterator[None]:
    """Remove the file after an exception, and before a signal that kills the main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [n for n in KILLING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        _unfinished.add(path)
        for number in unhandled:
            signal.signal(number, _tidy_up_and_die)
        yield
    except BaseException:
        with suppress(OSError):
            path.unlink()
        raise
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
        _unfinished.discard(path)


def _tidy_up_and_die(number: int, frame: FrameType | None = None) -> None:
    for path in list(_unfinished):
        with suppress(OSError):
            path.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


class HeldSignals:
    """A context in which a signal is only noted, and reaches its own handler at `deliver()`.

    A second signal is not held back, unless it is an echo of the first. Python gives signals to the
    main thread alone, so in any other this does nothing.
    """

    def __init__(self) -> None:
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}
        self._process = os.getpid()
        self._noted_at = 0.0

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                # None stands for a handler set outside Python, which could not be put back.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self.deliver()

    def interrupt(self) -> None:
        """Do what Ctrl-C would, also in a thread or a process that does not get it."""
        self.pending = self.pending or signal.SIGINT

    def deliver(self) -> None:
        """Pass any signal on. By default SIGINT raises KeyboardInterrupt, and SIGTERM kills."""
        number, self.pending = self.pending, None
        if number is None:
            return
        if number not in self._handlers:  # it came from `interrupt`
            raise KeyboardInterrupt
        handler = self._handlers[number]
        current = signal.signal(number, _tidy_up_and_die if handler == signal.SIG_DFL else handler)
        try:
            signal.raise_signal(number)
        finally:
            signal.signal(number, current)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.pending is None:
            self._noted_at = time.monotonic()
        is_second = self.pending is not None and time.monotonic() - self._noted_at >= ECHO_SECONDS
        self.pending = number
        # A child that was forked meanwhile inherits this handler, but trains nothing.
        if is_second or os.getpid() != self._process:
            self.deliver()
