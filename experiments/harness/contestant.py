"""Contestant: one library, set up to do one case."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from .work import Array, Case, Series, arrays


class Contestant(ABC):
    """It is asked for a number of steps (bunches, or calls), and may choose another."""

    has_fixed_steps = False
    execution = ""  # what it really runs on
    share = 1.0  # of the case's work that one `run` does

    @abstractmethod
    def __init__(self, case: Case, series: Series, steps: int) -> None:
        """Put the data and the first weights where they are needed."""

    @abstractmethod
    def run(self) -> None:
        """Do the work that is timed. A GPU has finished when this returns."""

    @classmethod
    def answer(cls, case: Case, series: Series) -> tuple[Case, list[Array]] | None:
        """Return a case and its result, to compare with the reference. None: `run` checks."""
        return None


class Training(Contestant):
    @abstractmethod
    def epoch(self, shuffle: bool) -> None: ...

    @abstractmethod
    def weights(self) -> list[Array]:
        """Return W1, b1, W2, ... of each net in turn, with W shaped (inputs, outputs)."""

    def run(self) -> None:
        self.epoch(shuffle=True)

    @classmethod
    def answer(cls, case: Case, series: Series) -> tuple[Case, list[Array]]:
        contestant = cls(case, series, case.checked_steps)
        contestant.epoch(shuffle=False)
        return case, contestant.weights()


class Prediction(Contestant):
    """From a NumPy array of inputs to a NumPy array of class probabilities."""

    def __init__(self, case: Case, series: Series, steps: int) -> None:
        self.share = self._calls = steps
        self._x = arrays(case)[0][: case.bunch_size].copy()
        self._predict = self.predictor(case, series)

    @abstractmethod
    def predictor(self, case: Case, series: Series) -> Callable[[Array], Array]: ...

    def run(self) -> None:
        for _ in range(self._calls):
            self._predict(self._x)

    @classmethod
    def answer(cls, case: Case, series: Series) -> tuple[Case, list[Array]]:
        contestant = cls(case, series, 1)
        return case, [contestant._predict(contestant._x)]
