"""Data sets: arrays that are ready for training, the built-in sets, and users' own files."""

from .builtin import NAMES, load
from .dataset import Dataset
from .source import Splits

__all__ = ["NAMES", "Dataset", "Splits", "load"]
