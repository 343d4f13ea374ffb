"""Warnings about runs that work, but hardly as their user meant."""

from april_bp.core.errors import TrainingWarning
from april_bp.core.terminal import warn
from april_bp.training.optimizers import Optimizer

ON_DIVERGENCE = "Lower the learning rate, or scale the inputs and targets"
WIPED_OUT = 0.05  # the share of a weight that is left after an epoch


def check_decay(optimizer: Optimizer, steps: int) -> None:
    """Warn if weight decay alone would wipe the weights out within an epoch of `steps` steps."""
    left = max(0.0, 1 - optimizer._shrinkage) ** steps
    if left < WIPED_OUT:
        warn(
            f"weight_decay shrinks the weights at every step, and leaves {left:.2%} of them after "
            f"one epoch of {steps:,} steps. Lower it (for SGD, values near 1e-6 are usual), or use "
            "l2 for the penalty that scikit-learn and PyTorch's SGD apply",
            TrainingWarning,
        )


def check_error(error: float, majority_error: float, part: str) -> None:
    """Warn if a classifier does no better than the commonest answer would."""
    if majority_error > 0 and error >= majority_error * (1 - 1e-9):
        warn(
            f"the net is no better than always answering the majority class: its {part} error is "
            f"{error:.2%}, against {majority_error:.2%}. Scale the inputs, try another learning "
            "rate, or train for longer",
            TrainingWarning,
        )
