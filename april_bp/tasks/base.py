"""Task: one kind of job, from the user's data to answers in the user's terms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from april_bp.core.errors import DataWarning
from april_bp.core.terminal import warn
from april_bp.datasets import Splits
from april_bp.datasets.recipes import FIRST_RECIPE
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.model import Model, model_with
from april_bp.nn.network import MLP


@dataclass(frozen=True)
class Prepared:
    """Data that is ready to train on."""

    splits: Splits
    defaults: Mapping[str, Any] = field(default_factory=dict)  # the net and recipe that suit it
    preprocessing: Preprocessing | None = None
    notes: list[str] = field(default_factory=list)  # what was decided for the user
    warnings: list[str] = field(default_factory=list)  # of what would make the result mislead
    recipe_version: int = FIRST_RECIPE  # of the rules that it was prepared by

    def announce(self, show: Callable[[str], object]) -> None:
        if self.notes:
            show("\n".join(self.notes))
        for text in self.warnings:
            warn(text, DataWarning)

    def model(self, net: MLP) -> Model:
        """Wrap a net for this data. A task with answers and a report of its own overrides this."""
        return model_with(net, self.preprocessing)


class Task(ABC):
    names: ClassVar[tuple[str, ...]]  # what `task=` may call it
    options: ClassVar[type[Any]]  # a dataclass, whose fields are its keywords and flags
    options_title: ClassVar[str]  # above those in --help

    @abstractmethod
    def prepare(
        self, data: Any, options: Any, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        """Read and split the data, by no later rules than `recipe_version`'s.

        `settings` are those that the user gave.
        """

    @abstractmethod
    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        """Rebuild a model from what its file holds beside the net."""

    @abstractmethod
    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        """Do `april-bp predict`. Without an `output`, answer on standard output."""
