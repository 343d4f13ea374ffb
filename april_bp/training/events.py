"""What a run tells its listeners as it goes."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from april_bp.training.history import EpochRecord


class Started(NamedTuple):
    """Training begins, or goes on after `Stopped`."""

    epochs_done: int
    last_epoch: int


class Advanced(NamedTuple):
    epochs_done: float


class Stopped(NamedTuple):
    """Training has ended, or waits for a signal's handler."""


class Note(NamedTuple):
    """Something that the user should read, such as what was decided for them."""

    text: str


class Interrupted(Note):
    """The run is saved, and the signal that stopped it is about to be passed on."""


Event: TypeAlias = Started | Advanced | EpochRecord | Stopped | Note
Listener: TypeAlias = Callable[[Event], None]
