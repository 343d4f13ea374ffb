"""scikit-learn's rules for recording an epoch, lowering the rate and stopping."""

import math
from typing import Any

from sklearn.base import BaseEstimator

SMALLEST_ADAPTIVE_RATE = 1e-6


class StoppingRules(BaseEstimator):  # type: ignore[misc]
    """They keep their state on the estimator, where most of it is a fitted attribute."""

    best_loss_: float | None
    loss_curve_: list[float]
    _epochs_without_gain = 0

    def _reset_watch(self, is_validated: bool) -> None:
        """A training loss can be compared with the last call's; a validation score cannot."""
        if is_validated or self.best_loss_ is None:
            self._epochs_without_gain = 0
            self.best_loss_ = None if is_validated else math.inf
        self.validation_scores_: Any = [] if is_validated else None
        self.best_validation_score_: Any = -math.inf if is_validated else None

    def _record(self, loss: float, rows: int) -> None:
        self.n_iter_ += 1
        self.t_ += rows
        self.loss_ = loss
        self.loss_curve_.append(self.loss_)
        self._say(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}")

    def _watch_loss(self) -> None:
        best = math.inf if self.best_loss_ is None else self.best_loss_
        self._count_epoch(has_gained=self.loss_ <= best - self.tol)
        self.best_loss_ = min(best, self.loss_)

    def _watch_validation(self, score: float) -> bool:
        """Note the score, and tell whether it is the best so far."""
        best = self.best_validation_score_
        self.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        self._count_epoch(has_gained=score >= best + self.tol)
        self.best_validation_score_ = max(best, score)
        return bool(score > best)

    def _count_epoch(self, has_gained: bool) -> None:
        self._epochs_without_gain = 0 if has_gained else self._epochs_without_gain + 1

    def _adapt_rate(self) -> None:
        """Set the next epoch's rate, or end the training."""
        schedule = self.learning_rate if self.solver == "sgd" else "constant"
        if schedule == "invscaling":
            self._rate_factor = (self.t_ + 1.0) ** -self.power_t
        if self._epochs_without_gain <= self.n_iter_no_change:
            return
        watched = "Training loss" if self.validation_scores_ is None else "Validation score"
        news = (
            f"{watched} did not improve more than tol={self.tol:f} "
            f"for {self.n_iter_no_change} consecutive epochs."
        )
        rate = self.learning_rate_init * self._rate_factor
        if schedule == "adaptive" and rate > SMALLEST_ADAPTIVE_RATE:
            self._rate_factor /= 5
            self._epochs_without_gain = 0
            self._say(f"{news} Setting learning rate to {rate / 5:f}")
        else:
            self._has_converged = True
            self._say(f"{news} Stopping.")

    def _say(self, line: str) -> None:
        if self.verbose:
            print(line)
