"""Learner: all that changes while a net trains, and the loop over the stretches of one epoch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from april_bp import advice, randomness
from april_bp.backends.base import Options
from april_bp.backends.errors import DataError, DivergedError
from april_bp.backends.formulas import RULES
from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.plan import Examples, Plan, Stretch
from april_bp.class_weights import CheckedClassWeight, row_weights
from april_bp.datasets import Dataset
from april_bp.engine import Engine
from april_bp.fingerprints import glance
from april_bp.metrics import Evaluation, evaluate_logits
from april_bp.network import MLP
from april_bp.optimizers import Optimizer
from april_bp.planning import Placement, placed_as_before
from april_bp.schedules import Pace, Schedule
from april_bp.step_records import StepRecords

DIVERGENCE_ADVICE = "Lower the learning rate, or scale the inputs and targets"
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


class Learner:
    """What Trainer, `fit`, checkpoints and the estimators share. Its arguments are checked."""

    _foreseen: tuple[StepRecords, tuple[HostArray, float]] | None = None

    def __init__(
        self,
        net: MLP,
        plan: Plan,
        optimizer: Optimizer,
        schedule: Schedule,
        class_weight: CheckedClassWeight,
        seed: int,
        backend: str,
        options: Options,
    ) -> None:
        self.net, self.plan, self.optimizer, self.schedule = net, plan, optimizer, schedule
        self.class_weight, self.seed = class_weight, seed
        self.backend, self.options = backend, options  # as the caller asked for them
        self.state = MemoryBlock(
            (RULES[plan.rule].slots, plan.layers.parameter_count), options.dtype
        )
        self.cursor, self.pace = Cursor(), Pace()
        self.is_interrupted = False
        self._orders: dict[tuple[int, int, int], HostArray] = {}
        self._earlier_placement: Placement | None = None
        self._decay_checked_for: tuple[Optimizer, int] | None = None
        self._fallback = self.new_weights_block()
        _ = self.engine  # so that a missing backend is reported now
        with net._parameters.held():
            net._parameters.convert(options.dtype)

    def __getstate__(self) -> dict[str, Any]:
        # A copy opens its backend on first use, so it loads on a machine that lacks that backend.
        state = {name: value for name, value in vars(self).items() if name != "engine"}
        if "engine" in vars(self):
            state["_earlier_placement"] = self.placement
        return state | {
            "_fallback": None,
            "_orders": {},
            "_foreseen": None,
            "is_interrupted": False,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._fallback = self.new_weights_block()

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.plan, *self._wanted(self._earlier_placement))

    @property
    def placement(self) -> Placement:
        execution, options = self.engine.execution, self.engine.backend.options
        return Placement(execution.backend, execution.path, options.fused, execution.threads)

    def move_to(self, placement: Placement) -> None:
        """Run where an earlier run did, as far as the caller's choices and the machine allow."""
        if placement != self.placement:
            self.engine = Engine(self.plan, *self._wanted(placement))

    def new_weights_block(self) -> MemoryBlock:
        return MemoryBlock((self.plan.layers.parameter_count,), self.options.dtype)

    def copy_weights_to(self, target: MemoryBlock) -> None:
        with self.net._parameters.held():
            self._copy(self._weights(), target)

    def take_weights_from(self, source: MemoryBlock) -> None:
        with self.net._parameters.held():
            self._copy(source, self._weights())

    def examples(self, data: Dataset) -> Examples:
        """Return the data's blocks, or say why it does not fit the net."""
        if not isinstance(data, Dataset):
            raise DataError(f"expected a Dataset(x, y), not a {type(data).__name__}")
        return data._examples(self.plan.layers, self.options.dtype)

    def training_examples(self, data: Dataset) -> Examples:
        """The same, with any class weights."""
        examples = self.examples(data)
        if self.class_weight is None:
            return examples
        # Kept with the data's own blocks, so that refresh() drops it and a GPU gets it once.
        outputs, activation = self.plan.layers.widths[-1], self.plan.layers.activations[-1]
        key = ("class weights", self.class_weight, outputs, activation, self.options.dtype)
        if key not in data._blocks:
            data._blocks[key] = row_weights(self.class_weight, examples, activation)
        return replace(examples, weights=data._blocks[key])

    def evaluate(self, data: Dataset, with_roc_auc: bool = False) -> Evaluation:
        examples = self.examples(data)
        with self.net._parameters.held():
            logits = self.engine.logits(self._weights(), examples.inputs)
        targets = examples.targets.read()
        return evaluate_logits(self.plan, logits, targets, data.sample_weight, with_roc_auc)

    def stretches(self, data: Dataset, shuffle: bool) -> Iterator[None]:
        """Train on the rest of the epoch.

        Between two stretches it yields, and the caller may stop there. After the last, the caller
        closes the epoch.
        """
        examples = self.training_examples(data)
        if shuffle:
            order = self._row_order(self.cursor.epoch, len(data))
        else:
            order = np.arange(len(data), dtype=np.int32)
        self._check_decay(len(order))
        if self.cursor.position:  # an unfinished epoch goes on with its own data alone
            seen = glance(data, order)
            if self.cursor.data_seen not in (seen, CHECKED_DATA):
                self.cursor = Cursor(self.cursor.epoch, self.cursor.steps)
            self.cursor.data_seen = seen
        for _ in self.visit(examples, order, partial(self._look_ahead, len(data), shuffle)):
            self.cursor.data_seen = self.cursor.data_seen or glance(data, order)
            yield

    def visit(
        self,
        examples: Examples,
        order: HostArray,
        meanwhile: Callable[[], object] = Stretch.meanwhile,
    ) -> Iterator[None]:
        """The same for checked examples, in a (rows,) int32 order of the caller's."""
        self.engine.prepare(len(order))
        cursor, start = self.cursor, replace(self.cursor)
        while cursor.position < len(order):
            records = self._step_records(cursor, len(order))
            rows, foreseen = order[cursor.position : records.positions.stop], self._foreseen
            steps, factor = foreseen[1] if foreseen and foreseen[0] == records else records.write()
            with self.net._parameters.held(), self.engine.queueing():
                if cursor.position == start.position:
                    self._copy(self._weights(), self._fallback)
                stretch = Stretch(self._weights(), self.state, examples, rows, steps, meanwhile)
                self._run(stretch, start)
            cursor.factor = factor
            if cursor.position < len(order):
                yield

    def close_epoch(self) -> float:
        """Move on to the next epoch, and return this one's mean loss."""
        done = self.cursor
        self.cursor = Cursor(done.epoch + 1, done.steps)
        return done.loss_sum / done.position

    def observe(self, name: str, score: float) -> None:
        """Tell the schedule how the epoch went; less is better."""
        self.schedule._observe(name, score, self.pace)

    def raise_if_interrupted(self) -> None:
        if self.is_interrupted:
            self.is_interrupted = False
            raise KeyboardInterrupt

    def _wanted(self, earlier: Placement | None) -> tuple[str, Options]:
        if earlier is None:
            return self.backend, self.options
        return placed_as_before(self.backend, self.options, earlier)

    def _weights(self) -> MemoryBlock:
        """Return the live parameters. Call this while they are held."""
        return self.net._parameters.convert(self.options.dtype)

    def _copy(self, source: MemoryBlock, target: MemoryBlock) -> None:
        backend = self.engine.backend
        values = source.read(backend.side)
        if backend.side is None:
            target.write()[:] = values
        else:
            with backend.active():
                target.write(backend.side)[:] = values

    def _row_order(self, epoch: int, rows: int) -> HostArray:
        """The last one is kept, so that an epoch's order can be drawn during the one before."""
        if (key := (self.seed, epoch, rows)) not in self._orders:
            self._orders = {key: randomness.row_order(*key)}
        return self._orders[key]

    def _check_decay(self, rows: int) -> None:
        case = self.optimizer, -(-rows // self.plan.bunch_size)
        if case != self._decay_checked_for:
            advice.check_decay(*case)
            self._decay_checked_for = case

    def _step_records(self, cursor: Cursor, epoch_rows: int) -> StepRecords:
        """Describe the stretch that starts at `cursor`."""
        end = min(cursor.position + self.engine.stretch_steps * self.plan.bunch_size, epoch_rows)
        settings = self.plan, self.optimizer, self.schedule, replace(self.pace), self.seed
        place = cursor.epoch, cursor.steps, range(cursor.position, end), epoch_rows
        return StepRecords(*settings, self.options.dtype, *place)

    def _look_ahead(self, rows: int, shuffle: bool) -> None:
        """Prepare the next epoch's start, while a GPU is busy with this one."""
        cursor = self.cursor
        steps_left = -(-(rows - cursor.position) // self.plan.bunch_size)
        if steps_left <= self.engine.stretch_steps:
            records = self._step_records(Cursor(cursor.epoch + 1, cursor.steps + steps_left), rows)
            self._foreseen = records, records.write()
        if shuffle:
            self._row_order(cursor.epoch + 1, rows)

    def _run(self, stretch: Stretch, start: Cursor) -> None:
        version = stretch.parameters.version
        try:
            self._advance(*self.engine.run(stretch))
        except BaseException:
            # The weights are not finite, or half updated: go back to where `stretches` began. The
            # optimizer starts afresh, as a copy of its state would cost time in every epoch.
            if stretch.parameters.version != version:
                self.state = MemoryBlock(self.state.shape, self.state.dtype)
                self.cursor = replace(start, steps=0)
                self._copy(self._fallback, stretch.parameters)
            raise

    def _advance(self, losses: HostArray, weights_are_finite: bool) -> None:
        cursor, bunch_size = self.cursor, self.plan.bunch_size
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
                f"longer finite. {DIVERGENCE_ADVICE}"
            )
        cursor.position += len(losses)
        cursor.steps += len(sums)
        cursor.loss_sum = float(totals[-1])
