"""scikit-learn's SGD and Adam as step coefficients, and an epoch as scikit-learn scores it."""

import math
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from april_bp.backends import registry
from april_bp.backends.memory import HostArray
from april_bp.backends.sharing import MAX_THREADS, sharing
from april_bp.datasets import Dataset, shards, sparse
from april_bp.datasets.source import Source
from april_bp.nn.network import MLP
from april_bp.training.optimizers import Optimizer
from april_bp.training.state import Cursor
from april_bp.training.trainer import Trainer


@dataclass(frozen=True)
class Rows:
    """Checked rows. `x` may be a CSR matrix, and `y` is as a Dataset takes it."""

    x: Any
    y: HostArray
    weights: HostArray | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: HostArray) -> "Rows":
        return Rows(
            self.x[rows], self.y[rows], None if self.weights is None else self.weights[rows]
        )

    def as_source(self) -> Source:
        weights = self.weights if self.weights is not None and self.weights.any() else None
        x, is_small = self.x, math.prod(self.x.shape) <= shards.SHARD_VALUES
        if not isinstance(x, np.ndarray) and is_small and not sparse.is_worth_keeping_sparse(x):
            x = x.toarray()
        return Dataset(x, self.y, weights)


class Solver(Optimizer):
    """The gradient of a batch is (sum of w * g + alpha * W) / (sum of w), as in scikit-learn."""

    def __init__(self, estimator: Any) -> None:
        self.learning_rate = float(estimator.learning_rate_init)
        self.alpha = float(estimator.alpha)
        self.is_adam = estimator.solver == "adam"
        self.is_nesterov = bool(estimator.nesterovs_momentum)
        self.momentum = float(estimator.beta_1 if self.is_adam else estimator.momentum)
        self.beta2, self.epsilon = float(estimator.beta_2), float(estimator.epsilon)
        # Of the rows about to be visited: 1 / (sum of w) for each batch, and the mean of w, by
        # which a Dataset divides the weights.
        self.batch_size, self.batch_shares, self.mean_weight = 1, np.ones(1), 1.0

    @property
    def _rule(self) -> str:
        return "adamw" if self.is_adam else "nesterov" if self.is_nesterov else "momentum"

    @property
    def _shrinkage(self) -> float:
        return 0.0

    def _fill(self, steps: HostArray, factors: HostArray | float, taken: int) -> None:
        first = int(steps["position"][0]) // self.batch_size
        shares = self.batch_shares[first : first + len(steps)]
        steps["gradient_scale"] = self.mean_weight * shares
        steps["l2"] = self.alpha * shares
        steps["momentum"] = self.momentum
        if not self.is_adam:
            steps["rate"] = self.learning_rate
            return
        # Both bias corrections go into the rate, so epsilon is added to the uncorrected root.
        counts = np.arange(taken + 1, taken + len(steps) + 1, dtype=np.float64)
        corrections = np.sqrt(1 - self.beta2**counts) / (1 - self.momentum**counts)
        steps["rate"] = self.learning_rate * corrections
        steps["square_share"] = 1 - self.beta2
        steps["correction"] = 1
        steps["epsilon"] = self.epsilon


def share_of_cores() -> AbstractContextManager[None]:
    """joblib tells each of its workers how many cores are its share in this variable."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return sharing(most_threads=(share.isdecimal() and int(share)) or MAX_THREADS)


def open_trainer(net: MLP, solver: Solver, backend: str, **options: Any) -> Trainer:
    name = registry.fastest_cpu_backend() if backend == "cpu" else backend
    with share_of_cores():
        return Trainer(net, solver, backend=name, **options)


def clip_losses(trainer: Trainer, dtype: np.dtype[Any]) -> None:
    """Report a cross-entropy as scikit-learn does for rows of this type."""
    state, loss = trainer._state, f"cross_entropy_{dtype.name}"
    if state.objective.gives_probabilities and state.plan.loss != loss:
        state.plan = replace(state.plan, loss=loss)
        trainer._loop.open(state.earlier_placement)  # which forgets a runner of the old plan


class Epochs:
    """Trains on some rows, an epoch at a time."""

    def __init__(self, trainer: Trainer, solver: Solver, rows: Rows) -> None:
        self._loop, self._solver, self._rows = trainer._loop, solver, rows
        self._state = state = trainer._state
        state.optimizer, solver.batch_size = solver, state.plan.bunch_size
        state.cursor = Cursor(state.cursor.epoch, state.cursor.steps)
        self._data = rows.as_source()
        self._examples = state.training_examples(self._data)
        solver.mean_weight = 1.0 if rows.weights is None else float(rows.weights.mean())
        self._starts = np.arange(0, len(rows), solver.batch_size)
        self._sizes = np.diff(self._starts, append=len(rows))
        self._weights_norm = self._squared_norm()

    def train(self, order: HostArray) -> tuple[float, float]:
        """Visit the rows in this order. Return their mean loss, and the mean of alpha's penalty."""
        weights, solver, state = self._rows.weights, self._solver, self._state
        if weights is None:
            shares, total_weight = 1 / self._sizes, float(len(order))
        else:
            totals = np.add.reduceat(weights[order], self._starts)
            shares, total_weight = 1 / np.where(totals > 0, totals, np.inf), totals.sum()
        solver.batch_shares = shares
        for _ in self._loop.visit(self._data, self._examples, order):
            pass
        loss = state.close_epoch() * solver.mean_weight * len(order) / total_weight
        # The weights are seen between epochs alone, so their norm is interpolated in between.
        before, self._weights_norm = self._weights_norm, self._squared_norm()
        norms = before + (self._weights_norm - before) / len(order) * self._starts
        return float(loss), 0.5 * solver.alpha * float((norms * shares) @ self._sizes) / len(order)

    def _squared_norm(self) -> float:
        with self._state.net._parameters.held() as block:
            weights = block.read()[: self._state.plan.net.weight_count]
            # Not by the BLAS, whose threads would go on spinning beside ours.
            return float(np.einsum("i,i", weights, weights))
