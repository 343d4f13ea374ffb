"""The fields of a report on values. Each is a list over the targets, in their units."""

from typing import Any

import numpy as np

from april_bp.backends import formulas
from april_bp.backends.memory import HostArray
from april_bp.datasets.tables.targets import Values
from april_bp.nn.objective import Objective


def value_measures(
    target: Values,
    objective: Objective,
    logits: HostArray,
    wanted: HostArray,
    weights: HostArray | None,
) -> dict[str, Any]:
    """`logits` and `wanted` are (rows, targets), on the net's scale."""

    def mean(values: HostArray) -> HostArray:
        return np.asarray(np.average(values, axis=0, weights=weights))

    def mean_loss(answers: HostArray) -> HostArray:
        answers = np.broadcast_to(answers, wanted.shape)
        losses = objective.row_losses(answers.reshape(-1, 1), wanted.reshape(-1, 1))
        return np.asarray(mean(losses.reshape(wanted.shape)) * scales)

    outputs = objective.outputs(logits)
    wanted = formulas.target_matrix(wanted, outputs)
    scales, errors, center = np.array(target.scales), outputs - wanted, mean(wanted.astype(float))
    squared, variance = mean(errors**2), mean((wanted - center) ** 2)
    varies = np.ptp(wanted, axis=0) > 0
    measures = {
        "targets": list(target.columns) or [f"output {at + 1}" for at in range(len(scales))],
        "rmse": (np.sqrt(squared) * scales).tolist(),
        "mae": (mean(np.abs(errors)) * scales).tolist(),
        "r2": [
            float(1 - squared[at] / variance[at]) if varies[at] and variance[at] else None
            for at in range(len(scales))
        ],
        "baseline_rmse": (np.sqrt(variance) * scales).tolist(),
    }
    if objective.loss == "poisson":  # which is half the deviance
        measures["deviance"] = (2 * mean_loss(logits)).tolist()
        measures["baseline_deviance"] = (2 * mean_loss(np.log(center + 1e-300))).tolist()
    elif objective.loss == "quantile":
        best = np.quantile(wanted, objective.quantile, 0, method="inverted_cdf", weights=weights)
        measures |= {
            "quantile": objective.quantile,
            "below": mean(errors >= 0).tolist(),
            "quantile_loss": mean_loss(logits).tolist(),
            "baseline_quantile_loss": mean_loss(best).tolist(),
        }
    return measures
