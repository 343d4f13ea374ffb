"""Trainer: a net, an optimizer and a backend, and how far their training has come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from april_bp import checks, randomness
from april_bp.backends import registry
from april_bp.backends.base import PRECISIONS, Options
from april_bp.backends.errors import DataError, DivergedError, SettingError
from april_bp.backends.formulas import LOSSES, RULES
from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.plan import Examples, Layers, Plan, Stretch, step_dtype
from april_bp.datasets import Dataset
from april_bp.engine import Engine, Execution
from april_bp.metrics import Evaluation, evaluate_logits
from april_bp.network import MLP
from april_bp.optimizers import SGD, Optimizer

MAX_THREADS = 1024


@dataclass
class Cursor:
    """Where training stands. With the seed it decides all row orders and noise to come."""

    epoch: int = 0  # finished epochs
    position: int = 0  # rows of the current epoch that are done
    steps: int = 0  # updates since the start
    loss_sum: float = 0.0  # of those rows


class Trainer:
    """Trains `net` in place by bunch-mode backprop."""

    def __init__(
        self,
        net: MLP,
        optimizer: Optimizer | None = None,
        *,
        loss: str | None = None,
        bunch_size: int = 32,
        dropout: float | Sequence[float] = 0.0,
        input_noise: float = 0.0,
        label_smoothing: float = 0.0,
        seed: int = 0,
        backend: str = "auto",
        device: int | str = "auto",
        wait_for_gpu: bool = False,
        threads: int | None = None,
        precision: str = "float32",
        fused: bool = True,
    ) -> None:
        if not isinstance(net, MLP):
            raise SettingError(f"net must be an MLP, not {net!r}")
        if not isinstance(optimizer, Optimizer | None):
            raise SettingError(f"optimizer must be an SGD or an AdamW, not {optimizer!r}")
        self.net = net
        self.optimizer = optimizer or SGD()
        self._seed = checks.seed_number(seed)
        layers = net._layers
        plan = Plan(
            layers,
            loss=_checked_loss(loss, layers),
            rule=self.optimizer._rule,
            bunch_size=checks.whole_number("bunch_size", bunch_size, minimum=1),
            dropout=_checked_dropout(dropout, layers),
            input_noise=checks.real_number("input_noise", input_noise),
            label_smoothing=checks.real_number("label_smoothing", label_smoothing, below=1),
        )
        options = Options(
            precision=checks.choice("precision", precision, PRECISIONS),
            threads=None
            if threads is None
            else checks.whole_number("threads", threads, 1, MAX_THREADS),
            fused=checks.flag("fused", fused),
            device=device if device == "auto" else checks.whole_number("device", device),
            wait_for_gpu=checks.flag("wait_for_gpu", wait_for_gpu),
        )
        self._engine = Engine(plan, checks.choice("backend", backend, registry.NAMES), options)
        self._state = MemoryBlock((RULES[plan.rule].slots, layers.parameter_count), options.dtype)
        self._cursor = Cursor()
        with net._parameters.held():
            net._parameters.convert(options.dtype)

    @property
    def execution(self) -> Execution:
        """The backend, path, library and threads that are really used."""
        return self._engine.execution

    def train_epoch(self, data: Dataset, *, shuffle: bool = True) -> float:
        """Visit every row once, and return the mean training loss, taken before each update."""
        for _ in self._stretches(data, shuffle):
            pass
        return self._close_epoch()

    def evaluate(self, data: Dataset) -> Evaluation:
        """Measure the net as it is, without dropout, noise or label smoothing."""
        examples, parameters = self._examples(data), self.net._parameters
        with parameters.held():
            logits = self._engine.logits(parameters.convert(self._state.dtype), examples.inputs)
        return evaluate_logits(
            self._engine.plan, logits, examples.targets.read(), data.sample_weight
        )

    def _examples(self, data: Dataset) -> Examples:
        if not isinstance(data, Dataset):
            raise DataError(f"expected a Dataset(x, y), not a {type(data).__name__}")
        return data._examples(self.net._layers, self._state.dtype)

    def _stretches(self, data: Dataset, shuffle: bool) -> Iterator[None]:
        """Train on the rest of the current epoch, and yield at a bunch boundary now and then."""
        examples, cursor, engine = self._examples(data), self._cursor, self._engine
        parameters, bunch_size = self.net._parameters, engine.plan.bunch_size
        if shuffle:
            order = randomness.row_order(self._seed, cursor.epoch, len(data))
        else:
            order = np.arange(len(data), dtype=np.int32)
        while cursor.position < len(order):
            rows = order[cursor.position : cursor.position + engine.stretch_steps * bunch_size]
            steps = self._step_records(len(rows))
            with parameters.held():
                block = parameters.convert(self._state.dtype)
                losses = engine.run(Stretch(block, self._state, examples, rows, steps))
                self._advance(losses, engine.all_finite(block))
            yield

    def _step_records(self, rows: int) -> HostArray:
        plan, cursor = self._engine.plan, self._cursor
        starts = np.arange(0, rows, plan.bunch_size)
        steps = np.zeros(len(starts), step_dtype(self._state.dtype))
        steps["position"] = cursor.position + starts
        steps["rows"] = np.minimum(plan.bunch_size, rows - starts)
        if plan.input_noise or any(plan.dropout):
            steps["noise_key"] = randomness.noise_key(self._seed, cursor.epoch)
        self.optimizer._fill(steps, 1.0, cursor.steps)
        return steps

    def _advance(self, losses: HostArray, weights_are_finite: bool) -> None:
        cursor, bunch_size = self._cursor, self._engine.plan.bunch_size
        # Summed bunch by bunch in order, so that the bits do not depend on the stretches.
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(losses.astype(np.float64), np.arange(0, len(losses), bunch_size))
            sums[0] += cursor.loss_sum
            totals = np.cumsum(sums)
        if not (weights_are_finite and np.isfinite(totals[-1])):
            finite = int(np.isfinite(totals).sum())
            what = "the loss" if finite < len(totals) else "a weight"
            bunch = cursor.position // bunch_size + min(finite + 1, len(totals))
            raise DivergedError(
                f"training diverged in epoch {cursor.epoch + 1}, by bunch {bunch}: {what} is no "
                "longer finite. Lower the learning rate, or scale the inputs and targets"
            )
        cursor.position += len(losses)
        cursor.steps += len(sums)
        cursor.loss_sum = float(totals[-1])

    def _close_epoch(self) -> float:
        done = self._cursor
        self._cursor = Cursor(epoch=done.epoch + 1, steps=done.steps)
        return done.loss_sum / done.position


def _checked_loss(loss: str | None, layers: Layers) -> str:
    output = layers.activations[-1]
    gives_probabilities = output in ("softmax", "logistic")
    if loss is None:
        return "cross_entropy" if gives_probabilities else "mse"
    if loss == "cross_entropy" and not gives_probabilities:
        raise SettingError(f"cross_entropy needs a softmax or logistic output, not {output}")
    return checks.choice("loss", loss, LOSSES)


def _checked_dropout(dropout: float | Sequence[float], layers: Layers) -> tuple[float, ...]:
    hidden = len(layers.activations) - 1
    if not isinstance(dropout, list | tuple | np.ndarray):
        return (checks.real_number("dropout", dropout, below=1),) * hidden
    if len(dropout) != hidden:
        raise SettingError(f"dropout lists {len(dropout)} rates for {hidden} hidden layers")
    return tuple(checks.real_number("dropout", rate, below=1) for rate in dropout)
