"""Class weights. They become row weights, which is all that the kernels know."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.plan import Examples
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError, TrainingWarning
from april_bp.core.terminal import warn
from april_bp.datasets.readers.table import listing
from april_bp.datasets.tables.features import match_levels
from april_bp.nn.objective import Objective

ClassWeight: TypeAlias = str | Mapping[int, float] | Sequence[float] | None
CheckedClassWeight: TypeAlias = str | tuple[float, ...] | None


def checked_class_weight(given: ClassWeight, outputs: int) -> CheckedClassWeight:
    """Return None, "balanced", or one weight for each class."""
    classes = max(2, outputs)
    if given is None:
        return None
    if isinstance(given, str):
        return checks.choice("class_weight", given, ["balanced"])
    if isinstance(given, Mapping):
        for label in given:
            checks.whole_number("a class in class_weight", label, maximum=classes - 1)
        given = [given.get(label, 1.0) for label in range(classes)]
    if not checks.is_list(given) or len(given) != classes:
        raise SettingError(
            f"class_weight must be 'balanced', a mapping from class to weight, or {classes} "
            f"weights, not {given!r}"
        )
    return tuple(checks.real_number("a weight in class_weight", weight) for weight in given)


def by_number(given: Mapping[Any, float], labels: Sequence[str]) -> dict[int, float]:
    """Turn weights by label into weights by the classes' numbers.

    Keys that are all such numbers stay what they are, as in release 0.1.0.
    """
    places = match_levels(labels, list(map(str, given))).tolist()
    if all(isinstance(key, int) and (not labels or 0 <= key < len(labels)) for key in given):
        for key, place in zip(given, places, strict=True):
            if place not in (-1, key):
                warn(
                    f"class_weight takes {key} for a place among the classes, which is the label "
                    f"{labels[key]}; to mean labels, write the keys as text: '{key}'",
                    TrainingWarning,
                )
                break
        return dict(given)
    if not labels:
        raise SettingError("class_weight names labels, but this data has no target with labels")
    for key, place in zip(given, places, strict=True):
        if place < 0:
            raise SettingError(f"class_weight names {key!r}, but the labels are {listing(labels)}")
    return dict(zip(places, given.values(), strict=True))


def row_weights(
    class_weight: str | tuple[float, ...],
    examples: Examples[MemoryBlock],
    objective: Objective,
    dtype: DTypeLike,
) -> MemoryBlock:
    """Return the (rows,) products of class weight and sample weight, scaled to mean 1."""
    classes = objective.true_classes(examples.targets.read())
    if classes is None or classes.size != len(classes):
        raise DataError("class_weight needs targets that give each row exactly one class")
    labels = classes.reshape(-1).astype(np.intp)
    weights: HostArray = np.ones(len(labels))
    if examples.weights is not None:
        weights *= examples.weights.read()
    if class_weight == "balanced":
        totals = np.bincount(labels, weights)
        weights /= np.where(totals > 0, totals, 1)[labels]
    else:
        weights *= (np.array(class_weight) / (max(map(float, class_weight)) or 1))[labels]
    if not weights.any():
        raise DataError("class_weight gives every row the weight zero: there is nothing to learn")
    return MemoryBlock.of((weights / weights.mean()).astype(dtype))
