"""april_bp trains multilayer perceptrons fast, on a CPU or a GPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from april_bp import backends, datasets, moved, schedules
from april_bp.core.errors import AprilError, DataWarning, DivergedError, TrainingWarning
from april_bp.datasets import Dataset
from april_bp.datasets.windows import Windows
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks import load
from april_bp.training.distortion import Distortion
from april_bp.training.history import History
from april_bp.training.optimizers import SGD, AdamW
from april_bp.training.trainer import Trainer

if TYPE_CHECKING:
    from april_bp import spiking
    from april_bp.runs.run import train
    from april_bp.sweeps import sweep

moved.install()

__version__ = "0.2.0"

__all__ = [
    "MLP",
    "SGD",
    "AdamW",
    "AprilError",
    "DataWarning",
    "Dataset",
    "Distortion",
    "DivergedError",
    "History",
    "Model",
    "Trainer",
    "TrainingWarning",
    "Windows",
    "backends",
    "datasets",
    "load",
    "schedules",
    "spiking",
    "sweep",
    "train",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    # Loaded on first use, with all that it takes to complete settings and to run processes.
    if home := {"train": "runs.run", "sweep": "sweeps"}.get(name):
        return getattr(import_module(f"april_bp.{home}"), name)
    if name == "spiking":
        return import_module("april_bp.spiking")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
