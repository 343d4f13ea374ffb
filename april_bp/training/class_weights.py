"""Class weights. They become row weights, which is all that the kernels know."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.plan import Examples
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError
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
