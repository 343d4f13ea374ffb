"""Estimators that take raw frames: `april_bp.train` behind scikit-learn's interface."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.datasets.readers.missing import numeric_marks
from april_bp.datasets.readers.table import name_key, numbered
from april_bp.runs.run import train
from april_bp.sklearn.solver import share_of_cores
from april_bp.tasks.table.options import texts_of

CLASS_DIGITS = 6  # with leading zeros, a class's number is text that no mark spells


class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    """A parameter that is None leaves the choice to the recipe."""

    options: Mapping[str, Any] | None
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _train(self, X: Any, targets: HostArray, sample_weight: Any, **own: Any) -> None:
        """`targets` is (rows, targets)."""
        table = self._table(X, reset=True)
        check_consistent_length(X, targets)
        names = [_unused(f"target {at + 1}", table) for at in range(targets.shape[1])]
        table |= dict(zip(names, targets.T, strict=True))
        if sample_weight is not None:
            own["weight"] = _unused("weight", table)
            table[own["weight"]] = check_array(
                sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            )
        given = self.get_params(deep=False) | own
        more, seed = given.pop("options") or {}, given.pop("random_state")
        given = {name: value for name, value in given.items() if value is not None}
        if twice := more.keys() & {*given, "target", "seed"}:
            raise SettingError(f"options names {min(twice)}, which the estimator sets itself")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        with share_of_cores():
            self.model_ = train(table, names, seed=seed, **given, **{"quiet": True, **more})

    def _records(self, X: Any) -> dict[str, Any]:
        check_is_fitted(self, "model_")
        return self._table(X, reset=False)

    def _table(self, X: Any, reset: bool) -> dict[str, Any]:
        """Return the columns, as they are, under training's names."""
        is_frame = hasattr(X, "columns")
        if not is_frame:
            rows = np.array(X, object) if isinstance(X, list | tuple) else X  # of mixed types
            X = check_array(rows, dtype=None, ensure_all_finite=False)
        validate_data(self, X, reset=reset, skip_check_array=True)
        columns = [X[name] for name in getattr(X, "column_names", X.columns)] if is_frame else X.T
        columns = [each.to_arrow() if hasattr(each, "to_arrow") else each for each in columns]
        names = getattr(self, "feature_names_in_", map(numbered, range(len(columns))))
        return dict(zip(names, columns, strict=True))


class TableClassifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """Classifies the rows of a frame, which may hold text, dates and gaps.

    The parameters are `april_bp.train`'s, and `options` is a dict of any other of those.
    The fitted `model_` is the `april_bp.Model`, which numbers the classes as `classes_` does.
    """

    def __init__(
        self,
        *,
        folds: int | None = None,
        hidden: Any = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        class_weight: Any = None,
        threshold: str | float | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.folds, self.hidden, self.epochs = folds, hidden, epochs
        self.learning_rate, self.options, self.random_state = learning_rate, options, random_state
        self.class_weight, self.threshold = class_weight, threshold

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = column_or_1d(_checked_targets(y, dtype=None), warn=True)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise SettingError("y holds one class, so there is nothing to learn")
        weights = self.class_weight
        if isinstance(weights, Mapping):
            weights = compute_class_weight(dict(weights), classes=classes, y=y).tolist()
        marks = numeric_marks(texts_of("missing", (self.options or {}).get("missing")))
        if set(marks) & set(range(len(classes))):  # which are for X, and must not hide a class
            numbers = np.char.zfill(numbers.astype(str), CLASS_DIGITS)
        self._train(X, numbers[:, None], sample_weight, task="classification", class_weight=weights)
        if (count := len(cast(HostArray, self.model_.classes))) != len(classes):
            del self.model_
            raise SettingError(
                f"y holds {len(classes)} classes, but start_from's model has {count}"
            )
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> HostArray:
        records = self._records(X)
        return np.asarray(self.classes_[self.model_.predict(records).astype(np.intp)])

    def predict_proba(self, X: Any) -> HostArray:
        records = self._records(X)
        shares = self.model_.predict_proba(records).astype(np.float64)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts one or several values for the rows of a frame, which may hold text, dates and gaps.

    The parameters are `april_bp.train`'s, and `options` is a dict of any other of those.
    The fitted `model_` is the `april_bp.Model`.
    """

    def __init__(
        self,
        *,
        folds: int | None = None,
        hidden: Any = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        loss: str | None = None,
        quantile: float | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.folds, self.hidden, self.epochs = folds, hidden, epochs
        self.learning_rate, self.options, self.random_state = learning_rate, options, random_state
        self.loss, self.quantile = loss, quantile

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = _checked_targets(y, dtype=np.float64)
        self._train(X, y.reshape(len(y), -1), sample_weight, task="regression")
        return self

    def predict(self, X: Any) -> HostArray:
        records = self._records(X)
        return self.model_.predict(records)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[HostArray, HostArray]:
        """Return the lower and upper ends, between which this share of new rows' values lies."""
        records = self._records(X)
        return self.model_.predict_interval(records, coverage)


def _checked_targets(y: Any, dtype: Any) -> HostArray:
    if y is None:
        raise SettingError("fit requires y to be passed, but the target y is None")
    return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"))


def _unused(name: str, table: Mapping[str, Any]) -> str:
    return _unused(f"{name}'", table) if name_key(name) in map(name_key, table) else name
