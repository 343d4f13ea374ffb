"""Shows a run's progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
from contextlib import suppress

from april_bp.history import EpochRecord

MOST_LINES = 100  # a longer run gets a line for every so many epochs


def tell(text: str) -> None:
    """Write a line to standard error, if that can be done.

    A run must outlive its log: the disk may be full, and Ctrl-C also ends the `tee` that reads it.
    """
    if sys.stderr is not None:
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def describe(record: EpochRecord) -> str:
    figures = [
        ("train loss", record.train_loss, ".4g"),
        ("validation loss", record.validation_loss, ".4g"),
        ("error", record.validation_error, ".2%"),
        ("ROC-AUC", record.validation_roc_auc, ".4f"),
    ]
    return ", ".join(f"{name} {value:{form}}" for name, value, form in figures if value is not None)


class Silence:
    """Shows nothing."""

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def move_to(self, epochs_done: float) -> None:
        pass

    def report(self, record: EpochRecord) -> None:
        pass


class Lines(Silence):
    def __init__(self, last_epoch: int) -> None:
        self._last_epoch = last_epoch
        self._every = -(-last_epoch // MOST_LINES)
        self._unprinted: EpochRecord | None = None

    def stop(self) -> None:
        self._flush()

    def report(self, record: EpochRecord) -> None:
        self._unprinted = record
        if record.epoch % self._every == 0:
            self._flush()

    def _flush(self) -> None:
        record, self._unprinted = self._unprinted, None
        if record:
            line = f"epoch {record.epoch}/{self._last_epoch}: {describe(record)}"
            tell(f"{line} ({record.seconds:.3g} s)")


class Bar(Silence):
    def __init__(self, epochs_done: int, last_epoch: int) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            "epoch",
            progress.MofNCompleteColumn(),
            progress.BarColumn(bar_width=None),
            "{task.description}",
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=console.Console(stderr=True),
            # Results that go to a file must stay there.
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", total=last_epoch, completed=epochs_done)

    def start(self) -> None:
        with suppress(OSError):  # the terminal may have been closed
            self._bar.start()

    def stop(self) -> None:
        with suppress(OSError):
            self._bar.stop()

    def move_to(self, epochs_done: float) -> None:
        self._bar.update(self._task, completed=epochs_done)

    def report(self, record: EpochRecord) -> None:
        self._bar.update(self._task, description=describe(record))


def open_display(epochs_done: int, last_epoch: int) -> Silence:
    return Bar(epochs_done, last_epoch) if is_terminal() else Lines(last_epoch)
