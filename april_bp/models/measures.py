"""Measures: what the reports of all tasks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

from april_bp.core import page
from april_bp.core.terminal import printable


class Measures(ABC):
    """A frozen dataclass of JSON values. Its `notes` are on reading the data, and no measure."""

    notes: Sequence[str] = ()

    def as_dict(self) -> dict[str, Any]:
        return deepcopy({name: value for name, value in vars(self).items() if name != "notes"})

    @abstractmethod
    def __str__(self) -> str:
        """Return the text for a terminal."""

    @abstractmethod
    def _headline(self) -> dict[str, float]:
        """Return the one figure for a list of runs, or nothing where the share of errors is it."""

    def _html(self) -> str:
        """Return the markup for a run's page."""
        return page.preformatted(str(self))

    def _stored(self) -> dict[str, Any]:
        """Return what a model's file holds."""
        return self.as_dict()

    @classmethod
    def _restored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**stored)


def written(value: float | None, form: str) -> str:
    """A "g" form rounds as usual, but a price such as 107010 gets no exponent."""
    if value is None:
        return "-"
    return f"{float(format(value, form)):.12g}" if form.endswith("g") else format(value, form)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lay out a table: its first column to the left, the others to the right."""
    rows = [[printable(cell, keep="") for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )
