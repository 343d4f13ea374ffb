"""All that a trainer is, apart from its backend: what pickles and checkpoints hold."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from april_bp.backends.base import Options
from april_bp.backends.formulas import RULES
from april_bp.backends.memory import MemoryBlock
from april_bp.backends.plan import Examples, Plan
from april_bp.datasets.source import Source
from april_bp.nn.layers.dense import Dense
from april_bp.nn.network import MLP
from april_bp.nn.objective import Objective
from april_bp.training.class_weights import CheckedClassWeight, row_weights
from april_bp.training.distortion import Distortion
from april_bp.training.history import EpochRecord
from april_bp.training.optimizers import Optimizer, decay_inputs
from april_bp.training.placement import Placement
from april_bp.training.schedules import Schedule, ScheduleState

CHECKED_DATA = "checked"  # a cursor's `data_seen`, where a checkpoint has compared the data


@dataclass
class Cursor:
    """Where training stands. With the seed it decides all row orders and noise to come."""

    epoch: int = 0  # finished epochs
    steps: int = 0  # updates that the optimizer's state has seen
    position: int = 0  # rows of the current epoch that are done
    loss_sum: float = 0.0  # of those rows
    factor: float = 1.0  # the schedule's, at the last of those steps
    data_seen: str = ""  # tells which data, in which order, an unfinished epoch is visiting


@dataclass
class FitState:
    """What a call of `fit` has found so far."""

    records: list[EpochRecord] = field(default_factory=list)
    best_epoch: int | None = None
    best_score: float = 0.0  # less is better
    best_weights: MemoryBlock | None = None
    epoch_seconds: float = 0.0  # spent on the unfinished epoch


@dataclass(eq=False)
class TrainState:
    net: MLP
    plan: Plan
    optimizer: Optimizer
    schedule: Schedule
    class_weight: CheckedClassWeight
    seed: int
    backend: str  # this and the options are as the caller asked for them
    options: Options
    cursor: Cursor = field(default_factory=Cursor)
    schedule_state: ScheduleState = field(default_factory=ScheduleState)
    earlier_placement: Placement | None = None  # of the run that this one goes on with
    is_interrupted: bool = False
    distortion: Distortion | None = None

    def __post_init__(self) -> None:
        self.reset_optimizer()

    @property
    def objective(self) -> Objective:
        return Objective(self.plan.net.output_activation, self.plan.loss, self.plan.quantile)

    def reset_optimizer(self) -> None:
        slots, count = RULES[self.plan.rule].slots, self.plan.net.parameter_count
        self.optimizer_state = MemoryBlock((slots, count), self.options.dtype)

    def new_weights_block(self) -> MemoryBlock:
        return MemoryBlock(self.optimizer_state.shape[1:], self.options.dtype)

    def weights(self) -> AbstractContextManager[MemoryBlock]:
        """Give the caller the net's live parameters for itself, in this run's precision."""
        return self.net._parameters.held(self.options.dtype)

    def training_examples(self, data: Source) -> Examples[MemoryBlock]:
        """Return the data's blocks with any class weights, or say why it does not fit the net."""
        examples, class_weight = self.net._examples(data, self.options.dtype), self.class_weight
        if self.distortion:
            self.distortion._check_suits(examples.inputs)
        if class_weight is None:
            return examples
        recipe = class_weight, examples, self.objective, self.options.dtype
        weights = data._cached(recipe, lambda: row_weights(*recipe))
        return examples._replace(weights=weights)

    def close_epoch(self) -> float:
        """Move on to the next epoch, and return this one's mean loss."""
        done, self.cursor = self.cursor, Cursor(self.cursor.epoch + 1, self.cursor.steps)
        if decay := self.optimizer.input_decay:
            steps, topology = -(-done.position // self.plan.bunch_size), self.net._topology
            first = next(at for at, layer in enumerate(topology.layers) if isinstance(layer, Dense))
            with self.weights() as block:
                weights = topology.split(block.modify())[first][0]
                decay_inputs(weights, steps * done.factor * self.optimizer.learning_rate * decay)
        return done.loss_sum / done.position

    def raise_if_interrupted(self) -> None:
        if self.is_interrupted:
            self.is_interrupted = False
            raise KeyboardInterrupt
