"""Journal: the listener that keeps a folder's status and epochs current, for whoever watches."""

import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from april_bp.core.errors import AprilError
from april_bp.core.files import holding, is_held
from april_bp.core.machine import usable_cores
from april_bp.core.terminal import tell
from april_bp.runs.setting_kinds import as_text
from april_bp.runs.status import (
    EPOCHS,
    FAILED,
    FIGURE,
    FINISHED,
    JOURNAL,
    LOCK,
    OUTPUT,
    ROW_BYTES,
    RUNNING,
    STOP,
    STOPPED,
    Status,
    read_epochs,
    write_status,
)
from april_bp.training.events import Advanced, Event, Interrupted, Note, Started
from april_bp.training.history import EpochRecord, record_rows

WRITING_SECONDS = 1.0  # between two writes; an event in between is only noted
# A page that redraws takes its time from a run that has every core, so that one writes less often.
CROWDED_SECONDS = 6.0  # at most; at first it waits as long as it has run
MOST_ITEMS = 10_000  # of an argument; a longer list is data


class Journal:
    """A run outlives a journal that cannot be written."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._unwritten = folder, list[EpochRecord]()
        self._start: tuple[float, float] | None = None  # when, and how much was done by then
        self._advanced = self._next_look = self._next_write = 0.0

    @contextmanager
    def kept(self, status: Status, interrupt: Callable[[], object]) -> Iterator[None]:
        """Show life, and how the block ends. `interrupt` is called when a watcher asks for a stop.

        The folder must be claimed. An earlier status stays until `Started`: a run may be refused.
        """
        folder, self.status, self._interrupt = self._folder, status, interrupt
        with ExitStack() as stack:
            with suppress(OSError):
                (folder / JOURNAL).mkdir(exist_ok=True)
                stack.enter_context(holding(folder / LOCK))
                status.began, status.origin = time.time(), os.path.relpath(".", folder.resolve())
                for name in () if is_held(folder / OUTPUT) else (STOP, OUTPUT):  # an earlier run's
                    (folder / name).unlink(missing_ok=True)
            stack.callback(self._write)
            try:
                yield
            except Exception as error:
                status.state, status.cause = FAILED, cause_of(error)
                raise
            except BaseException:
                status.state = STOPPED
                raise
            if status.state == RUNNING:
                status.state = FINISHED

    def __call__(self, event: Event) -> None:
        # An epoch may take 50 microseconds, beside which `match` would be slow.
        if type(event) is EpochRecord:
            self._unwritten.append(event)
        elif type(event) is Advanced:
            self.status.done, self._advanced = event.epochs_done, time.monotonic()
            if self._advanced >= self._next_look:
                self._look()
        else:
            self._note(event)
            self._write()

    def _look(self) -> None:
        self._next_look = self._advanced + WRITING_SECONDS
        with suppress(OSError):
            (self._folder / STOP).unlink()  # which fails unless a watcher left it
            tell(f"Stopping, as asked through {self._folder / STOP}.")
            self._interrupt()
        if self._advanced >= self._next_write:
            self._write()

    def _note(self, event: Event) -> None:
        status = self.status
        match event:
            case Started(done, total):
                status.state, status.done, status.total = RUNNING, done, total
                self._start = time.monotonic(), done
                self._forget_epochs_after(done)
            case Interrupted():  # now, since the signal that follows may kill
                status.state = STOPPED
            case Note(text):
                status.notes.append(text)

    def _forget_epochs_after(self, epoch: int) -> None:
        """A killed run's journal may be ahead of its checkpoint."""
        with suppress(OSError):
            kept = int((read_epochs(self._folder)[:, 0] <= epoch).sum())
            os.truncate(self._folder / EPOCHS, kept * ROW_BYTES)

    def _write(self) -> None:
        if not self._start:
            return
        records, self._unwritten = self._unwritten, []
        if (seconds := self._advanced - self._start[0]) > 0:
            self.status.rate = (self.status.done - self._start[1]) / seconds
        with suppress(OSError):
            if records:
                self.status.measures = dict(vars(records[-1]))
                with (self._folder / EPOCHS).open("ab") as file:
                    file.write(record_rows(records).astype(FIGURE).tobytes())
            self.status.updated = time.time()
            write_status(self._folder, self.status)
        if self.status.cores >= usable_cores():
            self._next_write = self._advanced + min(seconds, CROWDED_SECONDS)


def spelled_arguments(settings: Mapping[str, Any], **others: Any) -> dict[str, Any]:
    """Write arguments as a command line would. Return none if one has no such form."""
    spelled: dict[str, Any] = {}
    for name, value in others.items():
        items = value if isinstance(value, list | tuple) else [value]
        if value is None or not items:
            continue
        kinds = str, os.PathLike, int, float
        if len(items) > MOST_ITEMS or not all(isinstance(item, kinds) for item in items):
            return {}
        texts = [as_text(item) for item in items]
        spelled[name] = texts if items is value else texts[0]
    return spelled | spelled_settings(settings)


def spelled_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: ",".join(f"{label}={weight}" for label, weight in value.items())
        if isinstance(value, Mapping)
        else as_text(value)
        for name, value in settings.items()
    }


def data_name(data: Any) -> str:
    return Path(data).name if isinstance(data, str | os.PathLike) else type(data).__name__


def cause_of(error: Exception) -> str:
    """Word an error for the terminal and the journal alike."""
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    is_expected = isinstance(error, AprilError | OSError)
    return str(error) if is_expected else "".join(traceback.format_exception(error))
