"""april_bp trains multilayer perceptrons fast, on a CPU or a GPU."""

from typing import TYPE_CHECKING

from april_bp import backends, datasets, schedules
from april_bp.advice import TrainingWarning
from april_bp.backends.errors import AprilError, DivergedError
from april_bp.datasets import Dataset
from april_bp.history import History
from april_bp.model import DataWarning, Model, load
from april_bp.network import MLP
from april_bp.optimizers import SGD, AdamW
from april_bp.trainer import Trainer
from april_bp.training import train

if TYPE_CHECKING:
    from april_bp.sweeps import sweep

__version__ = "0.1.0"

__all__ = [
    "MLP",
    "SGD",
    "AdamW",
    "AprilError",
    "DataWarning",
    "Dataset",
    "DivergedError",
    "History",
    "Model",
    "Trainer",
    "TrainingWarning",
    "backends",
    "datasets",
    "load",
    "schedules",
    "sweep",
    "train",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    if name == "sweep":  # loaded on first use, with all that it takes to run processes
        from april_bp.sweeps import sweep

        return sweep
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
