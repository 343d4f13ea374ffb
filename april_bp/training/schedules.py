"""Learning-rate schedules. Each gives a factor on a step's learning rate and weight decay.

Time is counted in epochs and moves with every step. A schedule holds settings alone, so one can
serve many trainers; what changes during a run is in the trainer's `ScheduleState`.
"""

import math
from dataclasses import dataclass

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import SettingError


@dataclass
class ScheduleState:
    """What a run remembers for its schedule."""

    first_fit_epochs: int | None = None  # where the first `fit` was to end
    reduction: float = 1.0  # the product of a plateau schedule's cuts
    watched: str = ""  # the name of the score below
    best_score: float = 0.0
    epochs_waited: int = 0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The base of the schedules. Over the first `warmup` epochs the factor rises from 0."""

    warmup: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(warmup=checks.real_number("warmup", self.warmup))

    def _factors(
        self, starts: HostArray, ends: HostArray, state: ScheduleState
    ) -> HostArray | float:
        """Return the factors of steps that start and end at these times."""
        factors = self._curve(starts, state)
        return factors * np.minimum(ends / self.warmup, 1) if self.warmup else factors

    def _curve(self, times: HostArray, state: ScheduleState) -> HostArray | float:
        return 1.0

    def _observe(self, name: str, score: float, state: ScheduleState) -> None:
        """Take note of a finished epoch's score, of which less is better."""


@dataclass(frozen=True, kw_only=True)
class Constant(Schedule):
    """The optimizer's own rate, after any warm-up."""


@dataclass(frozen=True, kw_only=True)
class _Timed(Schedule):
    """A curve over `epochs` epochs (by default the first `fit`'s) that then keeps its value."""

    epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs is not None:
            vars(self).update(
                epochs=checks.whole_number("the schedule's epochs", self.epochs, minimum=1)
            )

    def _length(self, state: ScheduleState) -> int:
        length = self.epochs or state.first_fit_epochs
        if length is None:
            name = type(self).__name__
            raise SettingError(
                f"train_epoch cannot know how long the schedule is; pass {name}(epochs=...), "
                "or train with fit"
            )
        return length


@dataclass(frozen=True, kw_only=True)
class Step(_Timed):
    """Multiplies the rate by `factor` after each `every` epochs: by default, a third of the run."""

    every: int | None = None
    factor: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(factor=checks.real_number("factor", self.factor, positive=True, below=1))
        if self.every is not None:
            vars(self).update(every=checks.whole_number("every", self.every, minimum=1))

    def _curve(self, times: HostArray, state: ScheduleState) -> HostArray | float:
        length = self._length(state)
        cuts = np.minimum(times, length - 1) // (self.every or math.ceil(length / 3))
        return np.asarray(self.factor**cuts)


@dataclass(frozen=True, kw_only=True)
class InverseScaling(_Timed):
    """Divides the rate by (1 + t) ** power, after t epochs."""

    power: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(power=checks.real_number("power", self.power))

    def _curve(self, times: HostArray, state: ScheduleState) -> HostArray | float:
        return np.asarray((1 + np.minimum(times, self._length(state))) ** -self.power)


@dataclass(frozen=True, kw_only=True)
class Cosine(_Timed):
    """Half a cosine wave, from 1 at the end of the warm-up down to `floor`."""

    floor: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(floor=checks.real_number("floor", self.floor, below=1))

    def _curve(self, times: HostArray, state: ScheduleState) -> HostArray | float:
        span = self._length(state) - self.warmup
        if span <= 0:
            return 1.0
        angles = math.pi * np.clip((times - self.warmup) / span, 0, 1)
        return np.asarray(self.floor + (1 - self.floor) * (1 + np.cos(angles)) / 2)


@dataclass(frozen=True, kw_only=True)
class Plateau(Schedule):
    """Multiplies the rate by `factor` whenever `patience` epochs in a row bring no improvement.

    It watches `fit`'s metric, or the training loss where there is no validation data.
    """

    patience: int = 3
    factor: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            patience=checks.whole_number("the schedule's patience", self.patience, minimum=1),
            factor=checks.real_number("factor", self.factor, positive=True, below=1),
        )

    def _curve(self, times: HostArray, state: ScheduleState) -> HostArray | float:
        return state.reduction

    def _observe(self, name: str, score: float, state: ScheduleState) -> None:
        if name != state.watched or score < state.best_score:
            state.watched, state.best_score, state.epochs_waited = name, score, 0
            return
        state.epochs_waited += 1
        if state.epochs_waited >= self.patience:
            state.reduction *= self.factor
            state.epochs_waited = 0


SCHEDULES: dict[str, type[Schedule]] = {
    "constant": Constant,
    "step": Step,
    "inverse_scaling": InverseScaling,
    "cosine": Cosine,
    "plateau": Plateau,
}


def as_schedule(schedule: Schedule | str | None) -> Schedule:
    if isinstance(schedule, Schedule):
        return schedule
    name = "constant" if schedule is None else checks.choice("schedule", schedule, SCHEDULES)
    return SCHEDULES[name]()
