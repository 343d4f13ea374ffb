"""What a run tells its listeners as it goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from april_bp.training.history import EpochRecord


@dataclass(frozen=True)
class Started:
    """Training begins, or goes on after `Stopped`."""

    epochs_done: int
    last_epoch: int


@dataclass(frozen=True)
class Advanced:
    epochs_done: float


@dataclass(frozen=True)
class Stopped:
    """Training has ended, or waits for a signal's handler."""


@dataclass(frozen=True)
class Note:
    """Something that the user should read, such as what was decided for them."""

    text: str


Event: TypeAlias = Started | Advanced | EpochRecord | Stopped | Note
Listener: TypeAlias = Callable[[Event], None]
