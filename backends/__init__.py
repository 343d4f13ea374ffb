"""The memory block, the linear-algebra wrapper and its backends. Only `available` is public."""

from .registry import available

__all__ = ["available"]
