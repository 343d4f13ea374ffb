"""Shows a run's events on standard error: a bar on a terminal, and plain lines elsewhere."""

from april_bp.core.terminal import Bar, is_terminal, tell
from april_bp.training.events import Advanced, Event, Note, Started, Stopped
from april_bp.training.history import EpochRecord

MOST_LINES = 100  # a longer run gets a line for every so many epochs


class Display:
    """A listener. Without `shows_progress` it prints the notes alone."""

    def __init__(self, shows_progress: bool) -> None:
        self._shows_progress = shows_progress
        self._bar: Bar | None = None
        self._last_epoch, self._unprinted = 0, ""

    def __call__(self, event: Event) -> None:
        match event:
            case Note(text):
                tell(text)
            case Started(epochs_done, last_epoch) if self._shows_progress:
                self._last_epoch = last_epoch
                self._bar = Bar(last_epoch, epochs_done, "epoch") if is_terminal() else None
            case Advanced(epochs_done) if self._bar:
                self._bar.update(epochs_done)
            case EpochRecord() if self._bar:
                self._bar.update(text=_figures(event))
            case EpochRecord(epoch, seconds=seconds) if self._shows_progress:
                place = f"epoch {epoch}/{self._last_epoch}"
                self._unprinted = f"{place}: {_figures(event)} ({seconds:.3g} s)"
                if epoch % -(-self._last_epoch // MOST_LINES) == 0:
                    self._flush()
            case Stopped():
                self._flush()
                if self._bar:
                    self._bar.stop()

    def _flush(self) -> None:
        if self._unprinted:
            tell(self._unprinted)
        self._unprinted = ""


def _figures(record: EpochRecord) -> str:
    figures = [
        ("train loss", record.train_loss, ".4g"),
        ("validation loss", record.validation_loss, ".4g"),
        ("error", record.validation_error, ".2%"),
        ("ROC-AUC", record.validation_roc_auc, ".4f"),
    ]
    return ", ".join(f"{name} {value:{form}}" for name, value, form in figures if value is not None)
