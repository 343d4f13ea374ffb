"""MLPRegressor."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import signature
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError
from april_bp.sklearn.base import BaseMLP
from april_bp.sklearn.parameters import takes_steps
from april_bp.sklearn.solver import Rows

OUTPUTS = {"squared_error": "identity", "poisson": "exp"}  # the activation for each loss

Constructor = TypeVar("Constructor", bound=Callable[..., None])


def _in_installed_order(constructor: Constructor) -> Constructor:
    """Before scikit-learn 1.7 there is no `loss`, and `hidden_layer_sizes` comes first."""
    if "loss" in signature(neural_network.MLPRegressor).parameters:
        return constructor

    @wraps(constructor)
    def construct(self: Any, *values: Any, **named: Any) -> None:
        if values and not isinstance(values[0], str):  # a text there can only be a loss
            values = (named.pop("loss", loss.default), *values)
        constructor(self, *values, **named)

    self, loss, *others = signature(constructor).parameters.values()
    reordered = [self, *others, loss.replace(kind=loss.KEYWORD_ONLY)]
    vars(construct)["__signature__"] = signature(constructor).replace(parameters=reordered)
    return cast(Constructor, construct)


class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """`sklearn.neural_network.MLPRegressor`, with its parameters, defaults and attributes.

    Two parameters are new:

    - `backend`: "cpu" for the fastest one on the CPU, or any of `Trainer`'s.
    - `dropout`: one rate for all hidden layers, or one for each.
    """

    @_in_installed_order
    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0001,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int | float = 10,
        max_fun: int = 15000,
        backend: str = "cpu",
        dropout: float | Sequence[float] = 0.0,
    ) -> None:
        self._store(locals())

    @available_if(takes_steps)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch."""
        return self._fit_or_roll_back((X, y, sample_weight), None, is_partial=True)

    def predict(self, X: Any) -> HostArray:
        """Return (rows,) values, or (rows, outputs) for several targets."""
        outputs = self._predicted(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _learn_targets(self, y: HostArray, is_first: bool, is_partial: bool, classes: Any) -> None:
        output = OUTPUTS[checks.choice("loss", self.loss, OUTPUTS)]
        if is_first:
            self.n_outputs_, self.out_activation_ = y.size // len(y), output
        elif output != self.out_activation_:
            raise SettingError(
                f"loss={self.loss!r} is not the one that coefs_ was trained on; "
                "call fit with warm_start=False to start afresh"
            )

    def _encoded(self, y: HostArray) -> HostArray:
        matrix: HostArray = check_array(y.reshape(len(y), -1), dtype=np.float64, input_name="y")
        if matrix.shape[1] != self.n_outputs_:
            raise DataError(f"y has {matrix.shape[1]} columns, not {self.n_outputs_} as before")
        return matrix

    def _validation_score(self, outputs: HostArray, rows: Rows) -> float:
        if len(rows) < 2:
            raise DataError("the validation set needs at least 2 rows to have an R2 score")
        if not np.isfinite(outputs).all():
            return -np.inf
        return float(r2_score(rows.y, outputs, sample_weight=rows.weights))

    def _reported_loss(self, loss: float) -> float:
        """scikit-learn reports the outputs' mean squared error, but descends on their sum."""
        return loss if self.out_activation_ == "exp" else loss / self.n_outputs_
