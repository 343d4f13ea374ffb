"""solver="lbfgs": SciPy's L-BFGS-B, on the loss and gradient of all rows at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.core.errors import DivergedError
from april_bp.datasets.shards import inputs_for
from april_bp.nn.backprop import Backprop
from april_bp.sklearn.solver import Rows
from april_bp.training.trainer import Trainer

PIECE_VALUES = 1 << 22  # a pass takes as many rows at a time as have this many units


def minimize_loss(
    trainer: Trainer, rows: Rows, alpha: float, reported: Callable[[float], float], **options: Any
) -> Any:
    """Move the trainer's net to a minimum, and return SciPy's result.

    The function is reported(sum of w * loss / sum of w) + alpha * |W|^2 / (2 * sum of w).
    """
    state, backend, data = trainer._state, trainer._loop.backend, rows.as_source()
    topology, examples = state.net._topology, state.training_examples(data)
    data = inputs_for(data, backend.side)
    access = data._inputs(backend.dtype).access
    units = topology.inputs * (not access.is_sparse) + sum(
        layer.outputs for layer in topology.layers
    )
    at_once = max(1, min(len(rows), PIECE_VALUES // units))
    backprop = Backprop(backend, topology, replace(state.plan, bunch_size=at_once, access=access))
    pieces = np.split(np.arange(len(rows), dtype=np.int32), range(at_once, len(rows), at_once))
    l2 = alpha / (len(rows) if rows.weights is None else rows.weights.sum())

    def loss_and_gradient(values: HostArray) -> tuple[float, HostArray]:
        parameters = MemoryBlock.of(values.astype(backend.dtype))
        loss, gradient = 0.0, np.zeros(len(values))
        for piece in pieces:  # the examples' weights have mean 1
            inputs = data._inputs(backend.dtype, piece)
            losses, part = backprop.gradient(parameters, examples._replace(inputs=inputs), piece)
            loss += losses.sum(dtype=np.float64) / len(rows)
            gradient += part
        weights = values[: topology.weight_count]
        gradient /= len(rows)
        gradient[: len(weights)] += l2 * weights
        return reported(loss) + 0.5 * l2 * np.einsum("i,i", weights, weights), gradient

    with state.weights() as block:
        start = block.read().astype(np.float64)
    # SciPy's BLAS threads would spin beside the backend's, which sets its own count for each pass.
    # The line search may try a step that overflows.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        result = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    if not (np.isfinite(result.fun) and np.isfinite(result.x).all()):
        raise DivergedError("lbfgs diverged: the loss is no longer finite. Scale X and y")
    state.net._parameters.assign(result.x)
    return result
