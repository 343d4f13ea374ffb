"""Checks of the estimators' parameters, which scikit-learn's rules put off until `fit`."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from april_bp.backends import registry
from april_bp.core import checks
from april_bp.core.errors import SettingError

# scikit-learn's name of each activation, and ours.
ACTIVATION_NAMES = {
    "identity": "linear",
    "logistic": "logistic",
    "tanh": "tanh",
    "relu": "relu",
    "softmax": "softmax",
    "exp": "exp",
}


def hidden_widths(sizes: object) -> list[int]:
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    return [checks.whole_number("hidden_layer_sizes", size, minimum=1) for size in listed]


def takes_steps(estimator: Any) -> bool:
    """Tell `available_if` whether there is a `partial_fit`."""
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'")
    return True


def check_parameters(estimator: Any) -> None:
    """Check all that the two estimators share, but for what the trainer's plan checks."""
    hidden_widths(estimator.hidden_layer_sizes)
    for name, choices in {
        "activation": ("identity", "logistic", "tanh", "relu"),
        "solver": ("adam", "sgd", "lbfgs"),
        "learning_rate": ("constant", "invscaling", "adaptive"),
        "backend": ("cpu", *registry.NAMES),
    }.items():
        checks.choice(name, getattr(estimator, name), choices)
    for name in ("alpha", "power_t", "tol"):
        checks.real_number(name, getattr(estimator, name))
    for name in ("learning_rate_init", "epsilon"):
        checks.real_number(name, getattr(estimator, name), positive=True)
    for name in ("beta_1", "beta_2", "validation_fraction"):
        checks.real_number(name, getattr(estimator, name), below=1)
    if checks.real_number("momentum", estimator.momentum) > 1:
        raise SettingError(f"momentum must be at most 1, not {estimator.momentum}")
    for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
        checks.flag(name, getattr(estimator, name))
    counts = {"max_iter": None, "max_fun": None, "batch_size": "auto", "n_iter_no_change": math.inf}
    for name, special in counts.items():
        value = getattr(estimator, name)
        if special is None or not isinstance(value, str | numbers.Real) or value != special:
            checks.whole_number(name, value, minimum=1, maximum=2**63 - 1)
