"""What the two estimators share: scikit-learn's rules for starting, fitting and predicting."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from april_bp.backends import formulas
from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, DivergedError, SettingError
from april_bp.core.machine import require_memory
from april_bp.core.terminal import warn
from april_bp.nn.network import MLP
from april_bp.sklearn.lbfgs import minimize_loss
from april_bp.sklearn.parameters import ACTIVATION_NAMES, check_parameters, hidden_widths
from april_bp.sklearn.solver import Epochs, Rows, Solver, clip_losses, open_trainer
from april_bp.sklearn.stopping import StoppingRules
from april_bp.training.trainer import Trainer

AUTO_BATCH_SIZE = 200
INPUT_FORMS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}

Given: TypeAlias = tuple[Any, Any, Any]  # X, y and sample_weight, unchecked


class FitDivergedError(DivergedError, ValueError):
    """Also a ValueError, which is what code written for scikit-learn catches."""


class BaseMLP(StoppingRules, ABC):
    """`coefs_` and `intercepts_` are the truth: every call starts from what they hold."""

    coefs_: list[HostArray]
    intercepts_: list[HostArray]
    _trainer: Trainer | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on X and y. `X_val` and `y_val` turn early stopping on, and are what it watches."""
        is_absent = [part is None for part in (X_val, y_val, sample_weight_val)]
        if any(is_absent[:2]) and not all(is_absent):
            raise SettingError("a validation set needs both X_val and y_val")
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit_or_roll_back((X, y, sample_weight), validation, is_partial=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_learner" in state:  # as release 0.1.0 named it
            state["_trainer"] = state.pop("_learner")
            state.pop("_opened_for", None)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep each of the constructor's arguments, unchecked, under its own name."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @abstractmethod
    def _learn_targets(self, y: HostArray, is_first: bool, is_partial: bool, classes: Any) -> None:
        """Set `n_outputs_` and `out_activation_` in a first call; in a later one, check them."""

    @abstractmethod
    def _encoded(self, y: HostArray) -> HostArray:
        """Return the targets as a Dataset takes them."""

    @abstractmethod
    def _validation_score(self, outputs: HostArray, rows: Rows) -> float:
        """Return what `score` would for the output layer's values."""

    def _weighted(self, rows: Rows, is_partial: bool) -> Rows:
        return rows

    def _strata(self, rows: Rows) -> HostArray | None:
        return None

    def _reported_loss(self, loss: float) -> float:
        return loss

    def _fit_or_roll_back(
        self, train: Given, validation: Given | None, is_partial: bool, classes: Any = None
    ) -> Self:
        before = dict(vars(self))
        try:
            shortfall = self._fit(train, validation, is_partial, classes)
        except Exception as error:
            self.__dict__.clear()
            self.__dict__.update(before)
            if isinstance(error, DivergedError):
                raise FitDivergedError(str(error)) from None
            raise
        if shortfall and not is_partial:
            warn(shortfall, ConvergenceWarning)
        return self

    def _fit(self, train: Given, validation: Given | None, is_partial: bool, classes: Any) -> str:
        """Train, and return why that ended before it converged, if it did."""
        check_parameters(self)
        if self.solver == "lbfgs" and (validation or np.any(self.dropout)):
            raise SettingError("X_val and dropout need solver='adam' or 'sgd', not 'lbfgs'")
        if is_partial and self.early_stopping:
            raise SettingError("partial_fit does not support early_stopping=True")
        is_first = not (hasattr(self, "coefs_") and (self.warm_start or is_partial))
        x, y, weights = self._checked(*train, reset=is_first)
        self._learn_targets(y, is_first, is_partial, classes)
        rows, held_out = Rows(x, self._encoded(y), weights), None
        if validation is not None:
            x_val, y_val, weights_val = self._checked(*validation, reset=False)
            held_out = Rows(x_val, self._encoded(y_val), weights_val)

        # The draws come in scikit-learn's order, so a seed gives its weights and its batches.
        random = check_random_state(self.random_state)
        if is_first:
            self._start_afresh(random, x.dtype)
        if self.solver == "lbfgs":
            return self._fit_lbfgs(self._weighted(rows, is_partial))
        return self._fit_by_epochs(rows, held_out, random, is_partial)

    def _fit_lbfgs(self, rows: Rows) -> str:
        # A line search needs all the digits it can get, so "cpu" is the backend that has float64.
        backend = "numpy" if self.backend == "cpu" else self.backend
        trainer = self._new_trainer(MLP(self._topology()), Solver(self), rows, backend, len(rows))
        clip_losses(trainer, rows.x.dtype)
        limits = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        result = minimize_loss(trainer, rows, self.alpha, self._reported_loss, **limits)
        self._keep(trainer.net.get_weights(), rows.x.dtype)
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), float(result.fun)
        self._trainer = None
        news = f"after {self.n_iter_} iteration(s) (status={result.status}): {result.message}"
        self._say(f"lbfgs ended with loss = {self.loss_:.8f} {news}")
        advice = "Raise max_iter or max_fun, or scale the data."
        return "" if result.success else f"lbfgs failed to converge {news}. {advice}"

    def _fit_by_epochs(
        self, rows: Rows, held_out: Rows | None, random: np.random.RandomState, is_partial: bool
    ) -> str:
        dtype = rows.x.dtype
        if self.early_stopping and held_out is None:
            rows, held_out = self._split(rows, random)
        if not is_partial or self._trainer is None:
            self._trainer, self._rate_factor = None, 1.0
            self.loss_curve_ = list(self.loss_curve_)
        self._reset_watch(is_validated=held_out is not None)
        solver = Solver(self)
        self._trainer = trainer = self._prepared_trainer(solver, rows, random)
        clip_losses(trainer, dtype)
        epochs = Epochs(trainer, solver, self._weighted(rows, is_partial))
        order = np.arange(len(rows), dtype=np.int32)
        best = None
        self.n_iter_, self._has_converged = 0, False
        try:
            while self.n_iter_ < (1 if is_partial else self.max_iter) and not self._has_converged:
                if self.shuffle:
                    order = order[random.permutation(len(order))]
                solver.learning_rate = self.learning_rate_init * self._rate_factor
                loss, penalty = epochs.train(order)
                self._record(self._reported_loss(loss) + penalty, len(rows))
                if held_out is None:
                    self._watch_loss()
                else:
                    self._keep(pairs := trainer.net.get_weights(), dtype)
                    score = self._validation_score(self._outputs(held_out.x), held_out)
                    best = pairs if self._watch_validation(score) else best
                self._adapt_rate()
        except DivergedError as error:
            if best is None:
                raise
            self._record(math.nan, len(rows))
            self.validation_scores_.append(math.nan)
            return f"Stopped with the weights of the best validation score, because {error}"
        finally:  # Ctrl-C is passed on, so that a search stops, but what was learned is kept
            self._keep(best or trainer.net.get_weights(), dtype)
        if self._has_converged:
            return ""
        return (
            f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
            "optimization hasn't converged yet."
        )

    def _checked(
        self, X: Any, y: Any, sample_weight: Any, reset: bool
    ) -> tuple[Any, HostArray, HostArray | None]:
        x, y = validate_data(self, X, y, multi_output=True, reset=reset, **INPUT_FORMS)
        y = y.toarray() if hasattr(y, "toarray") else y
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if sample_weight is None:
            return x, y, None
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(y), sample_weight)
        weights = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
        if weights.shape != (len(y),):
            raise DataError(f"sample_weight must be shaped ({len(y)},), not {weights.shape}")
        if weights.min() < 0 or not weights.any():
            raise DataError("sample weights must not be negative, and must not all be zero")
        return x, y, weights

    def _widths(self) -> list[int]:
        return [self.n_features_in_, *hidden_widths(self.hidden_layer_sizes), self.n_outputs_]

    def _topology(self) -> str:
        inputs, *hidden, outputs = self._widths()
        layers = "".join(f"{width} {ACTIVATION_NAMES[self.activation]} " for width in hidden)
        return f"{inputs} inputs {layers}{outputs} {ACTIVATION_NAMES[self.out_activation_]}"

    def _start_afresh(self, random: np.random.RandomState, dtype: np.dtype[Any]) -> None:
        widths, pairs = self._widths(), []
        count = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        require_memory(8 * count, f"a net with {count:,} weights")
        for inputs, outputs in pairwise(widths):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (inputs + outputs))
            weights = random.uniform(-bound, bound, (inputs, outputs))
            pairs.append((weights, random.uniform(-bound, bound, outputs)))
        self._keep(pairs, dtype)
        self.n_layers_, self.t_, self.loss_curve_ = len(widths), 0, []
        self.best_loss_ = None
        self._trainer, self._epochs_without_gain = None, 0

    def _keep(self, pairs: list[tuple[HostArray, HostArray]], dtype: np.dtype[Any]) -> None:
        self.coefs_ = [weights.astype(dtype, copy=False) for weights, _ in pairs]
        self.intercepts_ = [bias.astype(dtype, copy=False) for _, bias in pairs]

    def _split(self, rows: Rows, random: np.random.RandomState) -> tuple[Rows, Rows]:
        held = math.ceil(self.validation_fraction * len(rows))
        if not 2 <= held < len(rows):
            raise DataError(
                f"The validation set is too {'small' if held < 2 else 'large'}: "
                f"validation_fraction={self.validation_fraction} holds out {held} of {len(rows)} "
                "rows (n_samples), but early stopping needs at least 2, and 1 to train on"
            )
        strata = self._strata(rows)
        if strata is not None:
            counts = np.unique(strata, return_counts=True)[1]
            is_possible = counts.min() >= 2 and len(counts) <= min(held, len(rows) - held)
            strata = strata if is_possible else None
        indices = np.arange(len(rows))
        kept, out = train_test_split(indices, test_size=held, stratify=strata, random_state=random)
        parts = rows.take(kept), rows.take(out)
        if any(part.weights is not None and not part.weights.any() for part in parts):
            raise DataError("the split for early stopping leaves a part whose weights are all zero")
        return parts

    def _prepared_trainer(self, solver: Solver, rows: Rows, random: Any) -> Trainer:
        """Return a trainer that holds `coefs_`, and the optimizer's state if that is to go on."""
        size = AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size
        if size > len(rows) and self.batch_size != "auto":
            message = "Got `batch_size` less than 1 or larger than sample size."
            warn(f"{message} It is going to be clipped", UserWarning)
        topology, previous = self._topology(), self._trainer
        is_same_net = previous is not None and previous.net.topology == topology
        net = previous.net if previous and is_same_net else MLP(topology)
        trainer = self._new_trainer(net, solver, rows, self.backend, min(size, len(rows)))
        new, old = trainer._state, previous and previous._state
        if previous and _work_of(previous) == _work_of(trainer):
            return previous
        new.seed = int(random.randint(2**31)) if any(new.plan.dropout) else 0
        new.cursor.epoch = len(self.loss_curve_)  # so that dropout never repeats
        if old and is_same_net and old.plan.rule == new.plan.rule:
            new.optimizer_state.write()[:] = old.optimizer_state.read()
            new.cursor.steps = old.cursor.steps
        return trainer

    def _new_trainer(
        self, net: MLP, solver: Solver, rows: Rows, backend: str, bunch_size: int
    ) -> Trainer:
        precision = rows.x.dtype.name if backend == "numpy" else "float32"
        options = {"bunch_size": bunch_size, "dropout": self.dropout, "precision": precision}
        trainer = open_trainer(net, solver, backend, **options)
        if [np.shape(weights) for weights in self.coefs_] != list(pairwise(self._widths())):
            raise SettingError(
                f"coefs_ does not fit hidden_layer_sizes={self.hidden_layer_sizes!r}; "
                "call fit with warm_start=False to start afresh"
            )
        net.set_weights(zip(self.coefs_, self.intercepts_, strict=True))
        return trainer

    def _predicted(self, X: Any) -> HostArray:
        check_is_fitted(self)
        return self._outputs(validate_data(self, X, reset=False, **INPUT_FORMS))

    def _outputs(self, x: Any) -> HostArray:
        """Return the output layer, by NumPy, so that float64 rows get float64 answers."""
        names = [self.activation] * (len(self.coefs_) - 1) + [self.out_activation_]
        for weights, bias, name in zip(self.coefs_, self.intercepts_, names, strict=True):
            x = formulas.activated(ACTIVATION_NAMES[name], x @ weights + bias)
        return np.asarray(x)


def _work_of(trainer: Trainer) -> object:
    state = trainer._state
    return replace(state.plan, loss=""), state.backend, state.options.precision
