"""april_bp trains multilayer perceptrons fast, on a CPU or a GPU."""

from april_bp import backends, datasets, schedules
from april_bp.advice import TrainingWarning
from april_bp.backends.errors import AprilError, DivergedError
from april_bp.datasets import Dataset
from april_bp.history import History
from april_bp.model import Model, load
from april_bp.network import MLP
from april_bp.optimizers import SGD, AdamW
from april_bp.trainer import Trainer

__version__ = "0.1.0"

__all__ = [
    "MLP",
    "SGD",
    "AdamW",
    "AprilError",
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
]
