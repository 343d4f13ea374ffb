"""The cases, done by april_bp."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import april_bp as ab
from april_bp.backends.sharing import sharing

from .contestant import Contestant, Prediction, Training
from .work import Array, Case, Series, arrays, flat_weights, made_up_series, new_net, new_trainer

DIGITS_ERROR = 0.04  # at most


class Train(Training):
    def __init__(self, case: Case, series: Series, steps: int) -> None:
        x, y = arrays(case)
        rows = case.rows if steps > case.steps else steps * case.bunch_size
        self.share, self._epochs = case.epochs * rows / case.rows, case.epochs
        if case.as_windows:
            self._data = ab.Windows(made_up_series(case), y[:rows], case.widths[0] // case.channels)
        else:
            self._data = ab.Dataset(x[:rows], y[:rows])
        if series.instruction_set:
            os.environ["APRIL_BP_SIMD"] = series.instruction_set  # this process is the series' own
        names = ("backend", "fused", "precision", "threads")
        options = {name: getattr(series, name) for name in names}
        with sharing(gpu=len(case.rates) > 1):  # as a sweep makes them
            self._trainers = [new_trainer(case, rates, **options) for rates in case.rates]
        self._pool = ThreadPoolExecutor(len(self._trainers))

    def epoch(self, shuffle: bool) -> None:
        self._train(1, shuffle)

    def run(self) -> None:
        self._train(self._epochs, shuffle=True)

    def _train(self, epochs: int, shuffle: bool) -> None:
        def train(trainer: ab.Trainer) -> None:
            for _ in range(epochs):
                trainer.train_epoch(self._data, shuffle=shuffle)

        list((self._pool.map if len(self._trainers) > 1 else map)(train, self._trainers))
        self.execution = str(self._trainers[0].execution)

    def weights(self) -> list[Array]:
        return [array for trainer in self._trainers for array in flat_weights(trainer.net)]


class Predict(Prediction):
    def predictor(self, case: Case, series: Series) -> Callable[[Array], Array]:
        self.execution = series.backend
        return partial(new_net(case).forward, backend=series.backend)


class Fit(Contestant):
    """An estimator with its default settings, on scikit-learn's digits."""

    has_fixed_steps = True

    def __init__(self, case: Case, series: Series, steps: int) -> None:
        from sklearn.datasets import load_digits

        self._x, self._y = load_digits(return_X_y=True)
        self._estimator = self.estimator_class()(random_state=0)

    @staticmethod
    def estimator_class() -> Any:
        from april_bp.sklearn import MLPClassifier

        return MLPClassifier

    def run(self) -> None:
        self._estimator.fit(self._x, self._y)
        if not self.execution:  # the warm-up
            self.execution = f"{self._estimator.n_iter_} epochs"
            if not (score := self._estimator.score(self._x, self._y)) >= 1 - DIGITS_ERROR:
                raise ArithmeticError(f"the fitted estimator gets only {score:.1%} right")


class Command(Contestant):
    """`april-bp train digits`, from the start of Python to the answer."""

    has_fixed_steps = True

    def __init__(self, case: Case, series: Series, steps: int) -> None:
        self._command = [sys.executable, "-m", "april_bp", "train", "digits", "--json"]

    def run(self) -> None:
        result = json.loads(subprocess.run(self._command, capture_output=True, check=True).stdout)
        self.execution = f"{result['backend']}, {result['epochs']} epochs"
        if not result["test_error"] <= DIGITS_ERROR:
            raise ArithmeticError(f"the test error is {result['test_error']:.1%}")


TASKS = {"train": Train, "predict": Predict, "fit": Fit, "command": Command}
