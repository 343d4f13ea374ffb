"""scikit-learn's SGD and Adam as step coefficients, and their epochs over dense or sparse rows."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from april_bp.backends import registry
from april_bp.backends.base import Options
from april_bp.backends.memory import HostArray
from april_bp.backends.plan import Examples, Plan
from april_bp.datasets import Dataset
from april_bp.learner import Cursor, Learner
from april_bp.network import MLP
from april_bp.optimizers import Optimizer
from april_bp.schedules import Constant

DENSE_VALUES = 1 << 26  # a larger sparse matrix is made dense a few batches at a time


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

    def as_dataset(self) -> Dataset:
        x = self.x if isinstance(self.x, np.ndarray) else self.x.toarray()
        has_weights = self.weights is not None and self.weights.any()
        return Dataset(x, self.y, self.weights if has_weights else None)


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


def open_learner(
    net: MLP, plan: Plan, solver: Solver, backend: str, precision: str, seed: int
) -> Learner:
    name = registry.fastest_cpu_backend() if backend == "cpu" else backend
    options = Options(precision=precision)
    # joblib tells each of its workers how many cores are its share in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    learner = Learner(net, plan, solver, Constant(), None, seed, name, options)
    if share.isdecimal() and 0 < int(share) < learner.engine.backend.threads:
        options = replace(options, threads=int(share))
        learner = Learner(net, plan, solver, Constant(), None, seed, name, options)
    return learner


class Epochs:
    """Trains a learner on some rows, an epoch at a time."""

    def __init__(self, learner: Learner, solver: Solver, rows: Rows) -> None:
        self._learner, self._solver, self._rows = learner, solver, rows
        learner.optimizer, solver.batch_size = solver, learner.plan.bunch_size
        learner.cursor = Cursor(learner.cursor.epoch, learner.cursor.steps)
        fits = isinstance(rows.x, np.ndarray) or len(rows) * rows.x.shape[1] <= DENSE_VALUES
        self._whole = learner.examples(rows.as_dataset()) if fits else None
        self._starts = np.arange(0, len(rows), solver.batch_size)
        self._sizes = np.diff(self._starts, append=len(rows))
        self._weights_norm = self._squared_norm()

    def train(self, order: HostArray) -> tuple[float, float]:
        """Visit the rows in this order. Return their mean loss, and the mean of alpha's penalty."""
        weights, solver, learner = self._rows.weights, self._solver, self._learner
        if weights is None:
            shares, total_weight = 1 / self._sizes, float(len(order))
        else:
            totals = np.add.reduceat(weights[order], self._starts)
            shares, total_weight = 1 / np.where(totals > 0, totals, np.inf), totals.sum()
        loss = 0.0
        for first_batch, rows, examples, part_order in self._parts(order):
            solver.batch_shares = shares[first_batch:]
            solver.mean_weight = 1.0 if rows.weights is None else float(rows.weights.mean())
            for _ in learner.visit(examples, part_order):
                pass
            loss += learner.close_epoch() * solver.mean_weight * len(rows) / total_weight
        # The weights are seen between epochs alone, so their norm is interpolated in between.
        before, self._weights_norm = self._weights_norm, self._squared_norm()
        norms = before + (self._weights_norm - before) / len(order) * self._starts
        return float(loss), 0.5 * solver.alpha * float((norms * shares) @ self._sizes) / len(order)

    def _parts(self, order: HostArray) -> Iterator[tuple[int, Rows, Examples, HostArray]]:
        """Yield each part's first batch, its rows in two forms, and the order to visit them in."""
        if self._whole is not None:
            yield 0, self._rows, self._whole, order
            return
        size = self._solver.batch_size
        batches = max(1, DENSE_VALUES // (size * self._rows.x.shape[1]))
        for first in range(0, len(self._starts), batches):
            rows = self._rows.take(order[first * size : (first + batches) * size])
            yield (
                first,
                rows,
                self._learner.examples(rows.as_dataset()),
                np.arange(len(rows), dtype=np.int32),
            )

    def _squared_norm(self) -> float:
        with self._learner.net._parameters.held() as block:
            weights = block.read()[: self._learner.plan.layers.weight_count]
            # Not by the BLAS, whose threads would go on spinning beside ours.
            return float(np.einsum("i,i", weights, weights))
