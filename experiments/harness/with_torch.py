"""The cases, done by PyTorch: bare tensors, the fused optimizer, and CUDA graphs if asked for."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .contestant import Prediction, Training
from .work import Array, Case, Series, arrays, flat_weights, new_net

GRAPH_STEPS = 64  # at most

torch.set_float32_matmul_precision("highest")


def first_parameters(case: Case, device: str) -> list[Tensor]:
    arrays = turned(case, flat_weights(new_net(case)))
    parameters = [torch.tensor(array.copy(), device=device) for array in arrays]
    if case.sequence:  # the module lays its weights out as cuDNN wants them
        layer = getattr(torch.nn, case.activation.upper())(*case.widths[:2], device=device)
        own = [layer.weight_ih_l0, layer.bias_ih_l0, layer.weight_hh_l0, layer.bias_hh_l0]
        parameters[:4] = (e.detach().copy_(v) for e, v in zip(own, parameters, strict=False))
    return parameters


def turned(case: Case, arrays: list[Array]) -> list[Array]:
    """PyTorch's own dense layers keep W shaped (outputs, inputs)."""
    tables = bool(case.embedding)
    return arrays[:tables] + [array.T for array in arrays[tables:]]


def last_state(case: Case, parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    """Call what `nn.GRU` or `nn.LSTM` calls: cuDNN on a GPU, and oneDNN for an LSTM on a CPU."""
    zeros, weights = x.new_zeros(1, len(x), case.widths[1]), [parameters[i] for i in (0, 2, 1, 3)]
    start = zeros if case.activation == "gru" else (zeros, zeros)
    # With biases, one layer, no dropout, in training, one direction, and rows first.
    return getattr(torch, case.activation)(x, start, weights, True, 1, 0.0, True, False, True)[1][0]


def logits(case: Case, parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    if case.embedding:
        table, *parameters = parameters
        x = functional.embedding(x, table).flatten(1)
    if case.sequence:
        x, parameters = last_state(case, parameters, x), parameters[4:]
    for index in range(0, len(parameters) - 2, 2):
        z = functional.linear(x, parameters[index], parameters[index + 1])
        x = getattr(torch, case.activation)(z)
    return functional.linear(x, parameters[-2], parameters[-1])


@lru_cache(maxsize=1)
def tensors(case: Case, device: str) -> tuple[Tensor, Tensor]:
    x, y = arrays(case)
    x = x.astype(np.int64) if case.embedding else x
    return torch.from_numpy(x).to(device), torch.tensor(y, dtype=torch.int64, device=device)


def new_optimizer(case: Case, parameters: list[Tensor], capturable: bool) -> torch.optim.Optimizer:
    weights, biases = ([each for each in parameters if each.ndim == ndim] for ndim in (2, 1))
    groups = [{"params": weights}, {"params": biases, "weight_decay": 0}]
    if adamw := case.adamw:
        settings = (
            adamw.learning_rate,
            (adamw.beta1, adamw.beta2),
            adamw.epsilon,
            adamw.weight_decay,
        )
        return torch.optim.AdamW(groups, *settings, fused=True, capturable=capturable)
    ((learning_rate, momentum, decay),) = case.rates
    # It steps by rate * (the mean gradient + weight_decay * W).
    rate = learning_rate * math.sqrt(case.bunch_size)
    return torch.optim.SGD(groups, rate, momentum, weight_decay=decay / rate, fused=True)


class Train(Training):
    def __init__(self, case: Case, series: Series, steps: int) -> None:
        self._device = "cuda" if series.on_gpu else "cpu"
        if case.sequence:
            torch.set_flush_denormal(True)  # gradients that fade over the steps would be slow
            torch.backends.cudnn.allow_tf32 = series.precision == "tf32"
        is_half = series.precision == "float16"
        self._cast = (
            partial(torch.autocast, "cuda", cache_enabled=False) if is_half else nullcontext
        )
        self._x, self._y = tensors(case, self._device)
        self._parameters = [each.requires_grad_() for each in first_parameters(case, self._device)]
        self._case, self._optimizer = case, new_optimizer(case, self._parameters, series.graphs)
        steps = min(steps, case.steps)
        self._graph = None
        if series.graphs:
            replays = math.ceil(steps / GRAPH_STEPS)
            self._shape: tuple[int, ...] = (replays, steps // replays, case.bunch_size)
            self._capture(case)
        else:
            self._shape = (steps, case.bunch_size)
        self.share = math.prod(self._shape) / case.rows

    def _step(self, rows: Tensor) -> None:
        self._optimizer.zero_grad(set_to_none=True)
        with self._cast():
            outputs = logits(self._case, self._parameters, self._x.index_select(0, rows))
            loss = functional.cross_entropy(outputs, self._y.index_select(0, rows))
        loss.backward()
        self._optimizer.step()

    def _capture(self, case: Case) -> None:
        self._graph_rows = torch.zeros(self._shape[1:], dtype=torch.int64, device="cuda")
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # these make the velocities and cuBLAS's workspace
                self._step(self._graph_rows[0])
        torch.cuda.synchronize()
        self._optimizer.zero_grad(set_to_none=True)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            for rows in self._graph_rows:
                self._step(rows)
        self._undo_steps(case)

    def _undo_steps(self, case: Case) -> None:
        firsts = first_parameters(case, self._device)
        with torch.no_grad():
            for parameter, first in zip(self._parameters, firsts, strict=True):
                parameter.copy_(first)
                for state in self._optimizer.state[parameter].values():
                    state.zero_()

    def epoch(self, shuffle: bool) -> None:
        make_order = torch.randperm if shuffle else torch.arange
        order = make_order(math.prod(self._shape), device=self._device)
        for rows in order.view(self._shape):
            if self._graph is None:
                self._step(rows)
            else:
                self._graph_rows.copy_(rows)
                self._graph.replay()
        if self._device == "cuda":
            torch.cuda.synchronize()

    def weights(self) -> list[Array]:
        return turned(self._case, [each.detach().cpu().numpy() for each in self._parameters])


class Predict(Prediction):
    def predictor(self, case: Case, series: Series) -> Callable[[Array], Array]:
        parameters = first_parameters(case, "cpu")  # they need no gradient, so none is recorded
        return lambda x: logits(case, parameters, torch.from_numpy(x)).softmax(dim=1).numpy()


TASKS = {"train": Train, "predict": Predict}
