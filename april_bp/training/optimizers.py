"""SGD and AdamW: their settings, turned into the coefficients of each step."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks

# scale(n) = n ** exponent multiplies the sum of a bunch's n gradients.
BUNCH_SCALES = {"sqrt": -0.5, "mean": -1.0, "sum": 0.0}
STRONG_INPUT = 0.1  # the root mean square of an input's weights at which its decay is halved


class Optimizer(ABC):
    """Settings alone. The state belongs to the trainer, so one optimizer can serve many."""

    learning_rate: float
    input_decay = 0.0

    @property
    @abstractmethod
    def _rule(self) -> str:
        """The name of the update in formulas.RULES."""

    @property
    @abstractmethod
    def _shrinkage(self) -> float:
        """The share of a weight that weight decay takes away in a step."""

    @abstractmethod
    def _fill(self, steps: HostArray, factors: HostArray | float, taken: int) -> None:
        """Write the coefficients of `steps`, which follow `taken` earlier ones.

        `factors` is the schedule's factor for each of them.
        """


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent with momentum and APRIL's weight decay.

    With `g` the sum of a bunch's `n` gradients and `s` the schedule's factor:

        d = s * (learning_rate * (scale(n) * g + l2 * W) + weight_decay * W)
        v <- momentum * v - d
        W <- W + v                      (nesterov: W <- W + momentum * v - d)

    `bunch_scale` picks scale(n): "sqrt" is 1/sqrt(n), "mean" is 1/n and "sum" is 1.
    `weight_decay` is a shrinkage for each step, so values near 1e-6 are usual. Biases have neither
    `l2` nor decay.
    """

    learning_rate: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0
    bunch_scale: str = "sqrt"
    _: KW_ONLY
    l2: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        vars(self).update(
            learning_rate=checks.real_number("learning_rate", self.learning_rate),
            momentum=checks.real_number("momentum", self.momentum, below=1),
            weight_decay=checks.real_number("weight_decay", self.weight_decay, below=1),
            bunch_scale=checks.choice("bunch_scale", self.bunch_scale, BUNCH_SCALES),
            l2=checks.real_number("l2", self.l2),
            nesterov=checks.flag("nesterov", self.nesterov),
        )

    @property
    def _rule(self) -> str:
        return "nesterov" if self.nesterov else "momentum"

    @property
    def _shrinkage(self) -> float:
        return self.weight_decay / (1 - self.momentum)  # momentum repeats every push

    def _fill(self, steps: HostArray, factors: HostArray | float, taken: int) -> None:
        steps["gradient_scale"] = steps["rows"] ** BUNCH_SCALES[self.bunch_scale]
        steps["l2"] = self.l2
        steps["rate"] = factors * self.learning_rate
        steps["decay"] = factors * self.weight_decay
        steps["momentum"] = self.momentum


@dataclass(frozen=True)
class AdamW(Optimizer):
    """Adam with decoupled weight decay, on the mean gradient of a bunch.

    Each setting has PyTorch's meaning and default: a step shrinks the weights by
    `learning_rate * weight_decay`. With `l2` and `weight_decay=0` it is plain Adam. Biases have
    neither `l2` nor decay.

    `input_decay` is our own. After each epoch it shrinks the weights of each of the first dense
    layer's inputs together, and the weakest most, so that useless inputs drop out.
    """

    learning_rate: float = 0.001
    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    l2: float = 0.0
    input_decay: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(
            learning_rate=checks.real_number("learning_rate", self.learning_rate),
            beta1=checks.real_number("beta1", self.beta1, below=1),
            beta2=checks.real_number("beta2", self.beta2, below=1),
            epsilon=checks.real_number("epsilon", self.epsilon, positive=True),
            weight_decay=checks.real_number("weight_decay", self.weight_decay),
            l2=checks.real_number("l2", self.l2),
            input_decay=checks.real_number("input_decay", self.input_decay),
        )

    @property
    def _rule(self) -> str:
        return "adamw"

    @property
    def _shrinkage(self) -> float:
        return self.learning_rate * self.weight_decay

    def _fill(self, steps: HostArray, factors: HostArray | float, taken: int) -> None:
        counts = np.arange(taken + 1, taken + len(steps) + 1, dtype=np.float64)
        steps["gradient_scale"] = 1 / steps["rows"]
        steps["l2"] = self.l2
        steps["rate"] = factors * self.learning_rate / (1 - self.beta1**counts)
        steps["decay"] = factors * self.learning_rate * self.weight_decay
        steps["momentum"] = self.beta1
        steps["square_share"] = 1 - self.beta2  # rounded after the subtraction, not before
        steps["correction"] = 1 / np.sqrt(1 - self.beta2**counts)
        steps["epsilon"] = self.epsilon


def decay_inputs(weights: HostArray, amount: float) -> None:
    """Take a group lasso's step on the rows of (inputs, units) weights, sparing the strong ones."""
    sizes = np.sqrt(np.square(weights).mean(axis=1, keepdims=True))
    cuts = amount / (1 + np.square(sizes / STRONG_INPUT))
    weights *= np.maximum(sizes - cuts, 0) / np.maximum(sizes, np.finfo(sizes.dtype).tiny)


OPTIMIZERS: dict[str, type[SGD] | type[AdamW]] = {"sgd": SGD, "adamw": AdamW}
