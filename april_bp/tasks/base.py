"""Task: one kind of job, from the user's data to answers in the user's terms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from april_bp.core.errors import DataWarning
from april_bp.core.terminal import warn
from april_bp.datasets import Splits
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.recipes import FIRST_RECIPE
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes
from april_bp.models.held_out import HeldOut
from april_bp.models.measures import Measures
from april_bp.models.model import Model, model_with
from april_bp.models.report import make_report
from april_bp.nn.bagging import merge
from april_bp.nn.network import MLP
from april_bp.training.history import History


@dataclass(frozen=True)
class Prepared:
    """Data that is ready to train on."""

    splits: Splits
    defaults: Mapping[str, Any] = field(default_factory=dict)  # the net and recipe that suit it
    preprocessing: Preprocessing | None = None
    notes: list[str] = field(default_factory=list)  # what was decided for the user
    warnings: list[str] = field(default_factory=list)  # of what would make the result mislead
    recipe_version: int = FIRST_RECIPE  # of the rules that it was prepared by
    members: Sequence[Splits] = ()  # of a bag: each net's own parts, in place of `splits`
    start: Sequence[MLP] = ()  # each net's first weights, where they are not drawn
    verdicts: Mapping[str, str] = field(default_factory=dict)  # what each column was taken for

    def announce(self, show: Callable[[str], object]) -> None:
        if self.notes:
            show("\n".join(self.notes))
        for text in self.warnings:
            warn(text, DataWarning)

    def check_out(self, folder: Path) -> None:
        """Refuse a run's or a sweep's folder whose files would get among the data."""

    def model(self, net: MLP) -> Model:
        """Wrap a net for this data. A task with answers and a report of its own overrides this."""
        return model_with(net, self.preprocessing)

    def finish(self, model: Model, nets: Sequence[MLP], history: History) -> HeldOut | None:
        """Give the model a bag's weights, its report and its history. Return the held-out rows."""
        if len(nets) > 1:
            merge(nets, model.net)
        held_out = self.held_out(model.net, nets)
        model._remember(self.review(model, held_out), history, nets)
        return held_out

    def held_out(self, net: MLP, members: Sequence[MLP]) -> HeldOut | None:
        """Return the rows on which to fit intervals and thresholds.

        They are the members' own test parts, if they have any, and else the validation part.
        """
        if self.is_cross_validated:
            pairs = zip(members, self.members, strict=True)
            return HeldOut([(member, part.test) for member, part in pairs if part.test])
        return HeldOut([(net, self.splits.validation)]) if self.splits.validation else None

    def review(self, model: Model, held_out: HeldOut | None) -> Measures | None:
        """Fit what rests on the trained net, such as intervals, and return the run's report."""
        if self.splits.test:
            return model.evaluate(self.splits.test)
        if held_out and self.is_cross_validated:
            return make_report(held_out, model._given.target if model._given else None, [])
        return None

    def pictures(self, model: Model) -> dict[str, bytes]:
        """Return PNG files for the run's folder, by name."""
        return {}

    def sections(self, model: Model, held_out: HeldOut | None) -> Iterable[str]:
        """Return markup, made with core/page.py, that follows the report on the run's page."""
        return ()

    @property
    def labels(self) -> Sequence[str]:
        """The user's own names of the classes, if there are any."""
        target = self.preprocessing and self.preprocessing.target
        return target.labels if isinstance(target, Classes) else ()

    @property
    def report_title(self) -> str:
        if self.splits.test or not self.is_cross_validated:
            return "On the test part"
        return "On every row, by the net that left it out"

    @property
    def is_cross_validated(self) -> bool:
        """Whether each member has a test part of its own."""
        return bool(self.members) and self.members[0].test not in (None, self.splits.test)


class Task(ABC):
    names: ClassVar[tuple[str, ...]]  # what `task=` may call it
    options: ClassVar[type[Any]]  # a dataclass, whose fields are its keywords and flags
    options_title: ClassVar[str]  # above those in --help, and in messages
    unused_options: ClassVar[tuple[str, ...]] = ()  # fields that it only inherits
    own_flags: ClassVar[tuple[str, ...]] = ()  # of `predict` and `evaluate`, beside the reading

    def keywords(self, *, training: bool) -> list[str]:
        """Name what it takes, of the flags that not every task does."""
        own = [each.name for each in fields(self.options) if each.name not in self.unused_options]
        reading = [name for name in own if name in ReadOptions.names()]
        return own if training else [*reading, *self.own_flags]

    def recognizes(self, data: Any) -> bool:
        """Whether such data is this task's even where no task is named."""
        return False

    @abstractmethod
    def prepare(
        self, data: Any, options: Any, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        """Read and split the data, by no later rules than `recipe_version`'s.

        `settings` are those that the user gave. A task that makes members obeys their `folds`.
        A sweep adds `is_swept`, since it needs validation rows to rank its trials.
        """

    @abstractmethod
    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        """Rebuild a model from what its file holds beside the net."""

    @abstractmethod
    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        """Do `april-bp predict`. Without an `output`, answer on standard output."""
