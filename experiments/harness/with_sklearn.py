"""The cases, done by scikit-learn on float32."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier

from . import with_april_bp
from .contestant import Prediction, Training
from .work import Array, Case, Series, arrays, flat_weights, new_net


def new_classifier(case: Case) -> MLPClassifier:
    """Return a classifier at the first weights, whose steps equal APRIL's."""
    ((learning_rate, momentum, weight_decay),) = case.rates
    # It steps by rate * (the sum of n gradients + alpha * W) / n.
    rate = learning_rate * math.sqrt(case.bunch_size)
    classifier = MLPClassifier(
        case.widths[1:-1],
        "tanh",
        solver="sgd",
        batch_size=case.bunch_size,
        learning_rate_init=rate,
        momentum=momentum,
        nesterovs_momentum=False,
        alpha=weight_decay * case.bunch_size / rate,
    )
    # Only fitting makes its arrays, so it takes one step, which is then undone.
    x, y = (array[: case.bunch_size] for array in arrays(case))
    classifier.partial_fit(x, y, classes=np.arange(case.widths[-1]))
    for array, first in zip(weights_of(classifier), flat_weights(new_net(case)), strict=True):
        array[...] = first
    for velocity in classifier._optimizer.velocities:
        velocity[...] = 0
    return classifier


def weights_of(classifier: MLPClassifier) -> list[Array]:
    pairs = zip(classifier.coefs_, classifier.intercepts_, strict=True)
    return [array for pair in pairs for array in pair]


class Train(Training):
    def __init__(self, case: Case, series: Series, steps: int) -> None:
        rows = min(steps, case.steps) * case.bunch_size
        self.share = rows / case.rows
        self._x, self._y = (array[:rows] for array in arrays(case))
        self._classifier = new_classifier(case)

    def epoch(self, shuffle: bool) -> None:
        self._classifier.shuffle = shuffle
        self._classifier.partial_fit(self._x, self._y)

    def weights(self) -> list[Array]:
        return weights_of(self._classifier)


class Predict(Prediction):
    def predictor(self, case: Case, series: Series) -> Callable[[Array], Array]:
        return new_classifier(case).predict_proba


class Fit(with_april_bp.Fit):
    @staticmethod
    def estimator_class() -> Any:
        return MLPClassifier


TASKS = {"train": Train, "predict": Predict, "fit": Fit}
