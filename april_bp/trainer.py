"""Trainer: a net, an optimizer and a backend, and what users call to train with them."""

from collections.abc import Iterable, Sequence

from april_bp import checks
from april_bp.backends import registry
from april_bp.backends.errors import SettingError
from april_bp.class_weights import ClassWeight, checked_class_weight
from april_bp.datasets import Dataset
from april_bp.datasets.files import PathLike
from april_bp.engine import Execution
from april_bp.fitting import Callback, Fit, Goal
from april_bp.history import History
from april_bp.interrupts import HeldSignals
from april_bp.learner import Learner
from april_bp.metrics import Evaluation
from april_bp.network import MLP
from april_bp.optimizers import SGD, Optimizer
from april_bp.planning import checked_options, checked_plan
from april_bp.schedules import Schedule, as_schedule


class Trainer:
    """Trains `net` in place by bunch-mode backprop, with `SGD()` unless given an optimizer.

    What is computed:

    - `loss`: "cross_entropy" (the default after softmax or logistic), "mse" (the default
      otherwise), "mae" or "huber".
    - `bunch_size`: the rows of one update; 1 is on-line mode.
    - `schedule`: one of `april_bp.schedules`, or its name.
    - `dropout`: one rate for all hidden layers, or one for each.
    - `input_noise`: the standard deviation of Gaussian noise added to the inputs.
    - `label_smoothing`: the share of each target that is spread over all classes.
    - `class_weight`: "balanced", a mapping from class to weight, or a weight for each class.
    - `seed`: decides the row orders, dropout masks and noise, alike on every backend.

    Where it is computed:

    - `backend`: "auto", or one of `april_bp.backends.available()`.
    - `device`: a GPU's number, or "auto" for a free one. With `wait_for_gpu` the trainer waits
      when all are busy, and otherwise shares one.
    - `threads`: by default chosen from the work and the cores.
    - `precision`: "float32", "float64" (on numpy) or "tf32" (on cupy).
    - `fused`: False sends every product through the BLAS, and not through our own kernels.

    A pickled or deep-copied trainer has its own net, and learns exactly as the original would.
    """

    def __init__(
        self,
        net: MLP,
        optimizer: Optimizer | None = None,
        *,
        loss: str | None = None,
        bunch_size: int = 32,
        schedule: Schedule | str | None = None,
        dropout: float | Sequence[float] = 0.0,
        input_noise: float = 0.0,
        label_smoothing: float = 0.0,
        class_weight: ClassWeight = None,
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
            net._layers,
            optimizer,
            loss=loss,
            bunch_size=bunch_size,
            dropout=dropout,
            input_noise=input_noise,
            label_smoothing=label_smoothing,
        )
        options = checked_options(
            precision=precision,
            threads=threads,
            fused=fused,
            device=device,
            wait_for_gpu=wait_for_gpu,
        )
        self._learner = Learner(
            net,
            plan,
            optimizer,
            as_schedule(schedule),
            checked_class_weight(class_weight, plan.layers),
            checks.seed_number(seed),
            checks.choice("backend", backend, registry.NAMES),
            options,
        )

    @property
    def net(self) -> MLP:
        return self._learner.net

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer. Assign one of the same kind to change its settings and keep its state."""
        return self._learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        rule = self._learner.plan.rule
        if _checked_optimizer(optimizer)._rule != rule:
            raise SettingError(
                f"this trainer updates by {rule}; make a new Trainer to update by {optimizer._rule}"
            )
        self._learner.optimizer = optimizer

    @property
    def execution(self) -> Execution:
        """The backend, path, library and threads that are really used."""
        return self._learner.engine.execution

    def train_epoch(self, data: Dataset, *, shuffle: bool = True) -> float:
        """Visit every row once, and return the mean training loss, taken before each update.

        Ctrl-C stops it between two bunches; the next call on the same data finishes that epoch.
        On a DivergedError the net gets back the weights that it had before the call.
        """
        learner = self._learner
        with HeldSignals() as signals:
            for _ in learner.stretches(data, checks.flag("shuffle", shuffle)):
                signals.deliver()
                learner.raise_if_interrupted()
            loss = learner.close_epoch()
            learner.observe("train_loss", loss)
        learner.raise_if_interrupted()
        return loss

    def evaluate(self, data: Dataset, *, roc_auc: bool = False) -> Evaluation:
        """Measure the net as it is, without dropout, noise, label smoothing or class weights."""
        return self._learner.evaluate(data, checks.flag("roc_auc", roc_auc))

    def fit(
        self,
        train: Dataset,
        *,
        validation: Dataset | None = None,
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
        run = Fit(self._learner, train, validation, goal, callbacks, progress)
        if checkpoint is not None:
            return run.run_durably(checkpoint, checkpoint_interval, final_checkpoint, resume)
        if checks.flag("resume", resume) or checkpoint_interval is not None:
            raise SettingError("resume and checkpoint_interval need checkpoint=, the file's path")
        return run.run()

    def interrupt(self) -> None:
        """Do to `fit` or `train_epoch` what Ctrl-C would, in whichever thread it runs or next will.

        It returns at once, and may be called from any thread.
        """
        self._learner.is_interrupted = True


def _checked_optimizer(optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise SettingError(f"optimizer must be an SGD or an AdamW, not {optimizer!r}")
    return optimizer
