"""MLPClassifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError
from april_bp.nn.objective import decide
from april_bp.sklearn.base import BaseMLP
from april_bp.sklearn.parameters import takes_steps
from april_bp.sklearn.solver import Rows


class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """`sklearn.neural_network.MLPClassifier`, with its parameters, defaults and attributes.

    Three parameters are new:

    - `backend`: "cpu" for the fastest one on the CPU, or any of `Trainer`'s.
    - `dropout`: one rate for all hidden layers, or one for each.
    - `class_weight`: "balanced", or a mapping from label to weight. It multiplies `sample_weight`.
    """

    classes_: HostArray

    def __init__(
        self,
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
        class_weight: str | Mapping[Any, float] | None = None,
    ) -> None:
        self._store(locals())

    @available_if(takes_steps)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch. The first call must list all `classes`; y may lack some of them."""
        return self._fit_or_roll_back((X, y, sample_weight), None, is_partial=True, classes=classes)

    def predict(self, X: Any) -> HostArray:
        """Return (rows,) labels, or (rows, labels) zeros and ones for multi-label targets."""
        answers = self._answers(self._predicted(X))
        return answers if self._is_multi_label else self.classes_[answers]

    def predict_proba(self, X: Any) -> HostArray:
        """Return the (rows, classes) probabilities, in the order of `classes_`."""
        outputs = self._predicted(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Any) -> HostArray:
        """Return the logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multi_label(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _answers(self, outputs: HostArray) -> HostArray:
        """Turn the output layer into what `_encoded` makes of targets."""
        answers = decide(outputs, exclusive=not self._is_multi_label)
        return answers if self._is_multi_label else np.minimum(answers, len(self.classes_) - 1)

    def _learn_targets(self, y: HostArray, is_first: bool, is_partial: bool, classes: Any) -> None:
        if y.ndim == 2 and type_of_target(y) != "multilabel-indicator":
            raise DataError("Unknown label type: a 2-D y must hold zeros and ones (multi-label)")
        found = unique_labels(y)
        listed = None if classes is None else unique_labels(classes)
        if is_first or not hasattr(self, "classes_"):  # `coefs_` may have been set by hand
            if is_partial and listed is None:
                raise SettingError("classes must be passed on the first call to partial_fit.")
            self.classes_ = found if listed is None else listed
            is_softmax = y.ndim == 1 and len(self.classes_) > 2
            self.out_activation_ = "softmax" if is_softmax else "logistic"
            self.n_outputs_ = len(self.classes_) if is_softmax else y[0].size if y.ndim == 2 else 1
        elif listed is not None and not np.array_equal(listed, self.classes_):
            raise SettingError(
                f"classes={listed} is not the same as on the first call, which was {self.classes_}"
            )
        elif not is_partial and not np.array_equal(found, self.classes_):
            raise DataError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {found}"
            )

    def _encoded(self, y: HostArray) -> HostArray:
        if y.shape[1:] != ((self.n_outputs_,) if self._is_multi_label else ()):
            wanted = f"{self.n_outputs_} columns" if self._is_multi_label else "one label a row"
            raise DataError(f"y is shaped {y.shape}, but this classifier takes {wanted}")
        if self._is_multi_label:
            return np.asarray(y > 0)
        found, places = np.unique(y, return_inverse=True)
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in found.tolist() if label not in numbers]:
            raise DataError(f"y has classes not in classes_ ({self.classes_}): {unknown}")
        return np.asarray(np.array([numbers[label] for label in found.tolist()])[places])

    def _validation_score(self, outputs: HostArray, rows: Rows) -> float:
        is_right = (self._answers(outputs) == rows.y).reshape(len(rows), -1).all(axis=1)
        return float(np.average(is_right, weights=rows.weights))

    def _strata(self, rows: Rows) -> HostArray | None:
        return None if self._is_multi_label else rows.y

    def _weighted(self, rows: Rows, is_partial: bool) -> Rows:
        if self.class_weight is None:
            return rows
        if self._is_multi_label:
            raise SettingError("class_weight needs one class a row; pass sample_weight instead")
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        if isinstance(self.class_weight, Mapping):
            by_class = self._listed_class_weights()
        else:
            checks.choice("class_weight", self.class_weight, ["balanced"])
            if is_partial:
                raise SettingError(
                    "partial_fit sees too few rows for class_weight='balanced'; pass a mapping"
                )
            totals = np.bincount(rows.y, weights)
            by_class = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
        weights = weights * by_class[rows.y]
        if not (weights.any() or is_partial):
            raise DataError("class_weight gives every row the weight zero")
        return replace(rows, weights=weights)

    def _listed_class_weights(self) -> HostArray:
        given, labels = self.class_weight, self.classes_.tolist()
        # A fold may lack a class, so a spare name is a mistake only where a class goes without.
        spare = [label for label in given if label not in labels]
        if spare and any(label not in given for label in labels):
            raise SettingError(f"class_weight names {spare}, but the classes are {labels}")
        return np.array([checks.real_number("class_weight", given.get(c, 1)) for c in labels])
