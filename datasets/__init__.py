"""Data sets."""

from .dataset import Dataset, Splits

__all__ = ["Dataset", "Splits"]
