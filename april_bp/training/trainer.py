"""Trainer: a net, an optimizer and a backend, and what users call to train with them."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property

from april_bp.backends import registry
from april_bp.backends.plan import Plan
from april_bp.core import checks
from april_bp.core.errors import SettingError, TrainingWarning
from april_bp.core.files import PathLike
from april_bp.core.interrupts import HeldSignals
from april_bp.core.terminal import warn
from april_bp.datasets.source import Source
from april_bp.nn.network import MLP
from april_bp.nn.objective import Objective
from april_bp.nn.topology import Topology
from april_bp.training.checkpoints import Checkpointing
from april_bp.training.class_weights import ClassWeight, checked_class_weight
from april_bp.training.display import Display
from april_bp.training.distortion import Distortion
from april_bp.training.fit import Callback, Fit, Goal
from april_bp.training.history import History
from april_bp.training.loop import Loop
from april_bp.training.metrics import Evaluation
from april_bp.training.optimizers import SGD, Optimizer
from april_bp.training.placement import Execution, checked_options
from april_bp.training.schedules import Schedule, as_schedule
from april_bp.training.state import TrainState


class Trainer:
    """Trains `net` in place by bunch-mode backprop, with `SGD()` unless given an optimizer.

    What is computed:

    - `loss`: "cross_entropy" (the default after softmax or logistic), "mse" (the default
      otherwise), "mae", "huber", "quantile", or "poisson" (the only one after exp).
    - `quantile`: the share of targets that should lie below the output. It chooses that loss.
    - `bunch_size`: the rows of one update; 1 is on-line mode.
    - `schedule`: one of `april_bp.schedules`, or its name.
    - `dropout`: one rate for all dense and recurrent hidden layers, or one for each.
    - `input_noise`: the standard deviation of Gaussian noise added to the inputs.
    - `distortion`: a `Distortion`, for rows that are images.
    - `label_smoothing`: the share of each target that is spread over all classes.
    - `class_weight`: "balanced", a mapping from class to weight, or a weight for each class.
    - `clip_norm`: a bunch's mean gradient is scaled down to this length, if it is longer.
    - `seed`: decides the row orders, dropout masks, noise and distortions, alike on every backend.

    Where it is computed:

    - `backend`: "auto", or one of `april_bp.backends.available()`.
    - `device`: a GPU's number, or "auto" for a free one. With `wait_for_gpu` the trainer waits
      when all are busy, and otherwise shares one.
    - `threads`: by default chosen from the work and the cores.
    - `precision`: "float32", "float64" (on numpy), or "tf32" or "bf16" (on cupy).
    - `fused`: False sends every product through the BLAS, and not through our own kernels.

    A pickled or deep-copied trainer has its own net, and learns exactly as the original would.
    """

    def __init__(
        self,
        net: MLP,
        optimizer: Optimizer | None = None,
        *,
        loss: str | None = None,
        quantile: float | None = None,
        bunch_size: int = 32,
        schedule: Schedule | str | None = None,
        dropout: float | Sequence[float] = 0.0,
        input_noise: float = 0.0,
        distortion: Distortion | None = None,
        label_smoothing: float = 0.0,
        class_weight: ClassWeight = None,
        clip_norm: float | None = None,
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
        optimizer = SGD() if optimizer is None else _checked_optimizer(optimizer)
        plan = checked_plan(
            net._topology,
            optimizer,
            loss=loss,
            quantile=quantile,
            bunch_size=bunch_size,
            dropout=dropout,
            input_noise=input_noise,
            label_smoothing=label_smoothing,
            clip_norm=clip_norm,
        )
        options = checked_options(
            precision=precision,
            threads=threads,
            fused=fused,
            device=device,
            wait_for_gpu=wait_for_gpu,
        )
        self._state = TrainState(
            net,
            plan,
            optimizer,
            as_schedule(schedule),
            checked_class_weight(class_weight, net._topology.outputs),
            checks.seed_number(seed),
            checks.choice("backend", backend, registry.NAMES),
            options,
            distortion=_checked_distortion(distortion, net._topology),
        )
        _ = self._loop  # so that a missing backend is reported now
        with self._state.weights():
            pass  # which gives the net this precision

    @cached_property
    def _loop(self) -> Loop:
        """A copy opens its backend on first use, so it loads on a machine that lacks that one."""
        return Loop(self._state)

    def __getstate__(self) -> dict[str, TrainState]:
        state = copy(self._state)
        state.is_interrupted = False
        if "_loop" in vars(self):
            state.earlier_placement = self._loop.placement
        return {"_state": state}

    @property
    def net(self) -> MLP:
        return self._state.net

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer. Assign one of the same kind to change its settings and keep its state."""
        return self._state.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        rule = self._state.plan.rule
        if _checked_optimizer(optimizer)._rule != rule:
            raise SettingError(
                f"this trainer updates by {rule}; make a new Trainer to update by {optimizer._rule}"
            )
        self._state.optimizer = optimizer

    @property
    def execution(self) -> Execution:
        """The backend, path, library and threads that are really used."""
        return self._loop.execution

    def train_epoch(self, data: Source, *, shuffle: bool = True) -> float:
        """Visit every row once, and return the mean training loss, taken before each update.

        Ctrl-C stops it between two bunches; the next call on the same data finishes that epoch.
        On a DivergedError the net gets back the weights that it had before the call.
        """
        state = self._state
        with HeldSignals() as signals:
            for _ in self._loop.epoch(data, checks.flag("shuffle", shuffle)):
                signals.deliver()
                state.raise_if_interrupted()
            loss = state.close_epoch()
            state.schedule._observe("train_loss", loss, state.schedule_state)
        state.raise_if_interrupted()
        return loss

    def evaluate(self, data: Source, *, roc_auc: bool = False) -> Evaluation:
        """Measure the net as it is, without dropout, noise, label smoothing or class weights."""
        return self._loop.evaluate(data, checks.flag("roc_auc", roc_auc))

    def fit(
        self,
        train: Source,
        *,
        validation: Source | None = None,
        epochs: int,
        patience: int | None = None,
        metric: str = "loss",
        time_budget: float | None = None,
        shuffle: bool = True,
        callbacks: Iterable[Callback] = (),
        progress: bool = False,
        checkpoint: PathLike | None = None,
        checkpoint_interval: float | None = None,
        final_checkpoint: bool = True,
        resume: bool = False,
    ) -> History:
        """Train for `epochs` more epochs, and leave the net with its best epoch's weights.

        - `validation` is measured after each epoch. Without it the last weights stay.
        - `metric` says which epoch is best: "loss", "error" or "roc_auc".
        - `patience` ends the run after that many epochs without a new best.
        - `time_budget` ends it after that many seconds of this call, in mid-epoch if need be.
        - `callbacks` get each epoch's record. One that returns True ends the run.
        - `progress` shows a bar on standard error, or plain lines where that is no terminal.
        - `checkpoint` is a file that is written every `checkpoint_interval` seconds (by default so
          as to cost about 1% of the time), on Ctrl-C or SIGTERM, and, if `final_checkpoint`, at
          the end.
        - `resume` goes on from that file, if it exists. `epochs` is then the run's total.
        """
        goal = Goal(epochs, patience, metric, time_budget, shuffle)
        display = Display(checks.flag("progress", progress))
        fit = Fit(self._loop, train, validation, goal, [display], callbacks)
        if checkpoint is not None:
            return fit.run(Checkpointing(checkpoint, checkpoint_interval, resume, final_checkpoint))
        if checks.flag("resume", resume) or checkpoint_interval is not None:
            raise SettingError("resume and checkpoint_interval need checkpoint=, the file's path")
        return fit.run()

    def interrupt(self) -> None:
        """Do to `fit` or `train_epoch` what Ctrl-C would, in whichever thread it runs or next will.

        It returns at once, and may be called from any thread.
        """
        self._state.is_interrupted = True


def checked_plan(
    topology: Topology,
    optimizer: Optimizer,
    *,
    loss: str | None,
    quantile: float | None,
    bunch_size: int,
    dropout: float | Sequence[float],
    input_noise: float,
    label_smoothing: float,
    clip_norm: float | None = None,
) -> Plan:
    if clip_norm is not None:
        clip_norm = checks.real_number("clip_norm", clip_norm, positive=True)
    objective = Objective.of(topology.output_activation, loss, quantile)
    plan = Plan(
        topology,
        loss=objective.loss,
        quantile=objective.quantile,
        rule=optimizer._rule,
        bunch_size=checks.whole_number("bunch_size", bunch_size, minimum=1),
        dropout=_checked_dropout(dropout, topology),
        input_noise=checks.real_number("input_noise", input_noise),
        label_smoothing=checks.real_number("label_smoothing", label_smoothing, below=1),
        clip_norm=clip_norm,
    )
    if plan.label_smoothing:
        objective.require_probabilities("label_smoothing")
    if topology.tied and (plan.loss != "cross_entropy" or plan.label_smoothing):
        raise SettingError("a tied output is trained by cross_entropy, without label_smoothing")
    if plan.input_noise and topology.id_count:
        raise SettingError("input_noise would turn the net's ids into other numbers")
    return plan


def _checked_optimizer(optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise SettingError(f"optimizer must be an SGD or an AdamW, not {optimizer!r}")
    return optimizer


def _checked_distortion(distortion: object, topology: Topology) -> Distortion | None:
    if not isinstance(distortion, Distortion | None):
        raise SettingError(f"distortion must be a Distortion, not {distortion!r}")
    if distortion and topology.id_count:
        raise SettingError("a distortion would turn the net's ids into other numbers")
    return distortion


def _checked_dropout(dropout: float | Sequence[float], topology: Topology) -> tuple[float, ...]:
    hidden = sum(layer.takes_dropout for layer in topology.layers[:-1])
    if not checks.is_list(dropout):
        rate = checks.real_number("dropout", dropout, below=1)
        if rate and not hidden and len(topology.layers) > 1:
            warn(
                f"dropout has no effect: {str(topology)!r} has no dense hidden layer",
                TrainingWarning,
            )
        return (rate,) * hidden
    if len(dropout) != hidden:
        raise SettingError(f"dropout lists {len(dropout)} rates for {hidden} hidden layers")
    return tuple(checks.real_number("dropout", rate, below=1) for rate in dropout)
