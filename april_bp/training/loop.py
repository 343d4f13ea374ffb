"""Loop: cuts an epoch into stretches of steps, and hands each to a backend's runner."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from april_bp.backends import registry
from april_bp.backends.base import Options, Runner
from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.plan import Examples, Net, Stretch, step_dtype, step_work
from april_bp.backends.rows import Access, Rows
from april_bp.core import randomness
from april_bp.core.errors import DivergedError
from april_bp.core.machine import require_memory
from april_bp.datasets.shards import inputs_for
from april_bp.datasets.source import Source
from april_bp.nn.backprop import Backprop, make_predictor
from april_bp.nn.class_scores import KeptPass, class_scores
from april_bp.nn.objective import Objective
from april_bp.nn.pieces import Pieces
from april_bp.nn.topology import Topology
from april_bp.nn.word_scores import WordScorer
from april_bp.training import advice
from april_bp.training.distortion import DistortingRunner
from april_bp.training.metrics import Evaluation, evaluate_labels, evaluate_logits, evaluate_words
from april_bp.training.placement import Execution, Placement, is_left_open, placed_as_before
from april_bp.training.state import CHECKED_DATA, Cursor, TrainState
from april_bp.training.streaming import StreamingRunner, piece_rows

# Between two stretches Python handles signals, progress and checkpoints. Their length changes no
# result, so it follows the clock.
STRETCH_SECONDS = 0.3
STRETCH_ROWS = 1 << 18  # at most, which bounds the memory of the step records
FIRST_STRETCH_WORK = 2 * 10**8  # multiply-adds: little enough for the slowest backend
FIRST_STRETCH_STEPS = 256
SOFTMAX = Objective("softmax", "cross_entropy")


class Loop:
    """Advances a state on one backend."""

    def __init__(self, state: TrainState) -> None:
        self.state = state
        self.open(state.earlier_placement)
        self._fallback = state.new_weights_block()
        self._up_to_logits = state.net._topology.up_to_logits()
        # These keep their last result, so that a GPU's next epoch can be prepared during this one.
        self._row_order = lru_cache(1)(
            randomness.shared_row_order if state.options.shares_gpu else randomness.row_order
        )
        self._written = lru_cache(1)(_write_steps)
        self._check_decay = lru_cache(1)(advice.check_decay)

    def open(self, earlier: Placement | None) -> None:
        """Open the backend: that of an earlier run, as far as the caller and the machine allow."""
        self._open(*placed_as_before(self.state.backend, self.state.options, earlier))

    def _open(self, name: str, options: Options) -> None:
        plan = self.state.plan
        self.backend = registry.open_backend(name, plan.net, plan.bunch_size, options)
        self._runner: Runner | None = None
        self._prepared_for: object = None
        self._start_cautiously(plan.net)
        self._require_memory(self.state.net._topology, rows=1)

    def _start_cautiously(self, net: Net) -> None:
        work = step_work(net, self.state.plan.bunch_size)
        self._stretch_steps = min(FIRST_STRETCH_WORK // work, FIRST_STRETCH_STEPS)

    def prepare(self, inputs: Rows[Any]) -> Runner:
        """Get ready for such rows. A larger bunch shrinks to fit them."""
        state = self.state
        if inputs.is_sparse and self.backend.side and is_left_open(state.backend, state.options):
            self._open(registry.fastest_cpu_backend(), state.options)  # a GPU needs them dense
        plan, given = state.plan, state.distortion
        distortion = given if given and given._moves else None
        side = self.backend.side
        streams = bool(inputs.base) and not inputs.is_sparse and not inputs.base.fits(side)
        wanted = (
            min(inputs.length, plan.bunch_size),
            inputs.access,
            inputs.width,
            bool(inputs.lengths),
            distortion and inputs.length,
            streams,
        )
        if self._runner is None or wanted != self._prepared_for:
            topology = self.state.net._topology.unrolled(inputs.width)
            is_sparse = inputs.is_sparse and side is None
            access = (
                Access() if distortion or streams else inputs.access._replace(is_sparse=is_sparse)
            )
            self._require_memory(topology, wanted[0], access.is_sparse and not plan.input_noise)
            if topology.is_recurrent:  # a step's work is known only now
                self._start_cautiously(topology)
            plan = replace(plan, bunch_size=wanted[0], access=access)
            # A fused epoch updates each weight as soon as it has its gradient, so it cannot clip.
            may_fuse = self.backend.options.fused and not plan.clip_norm
            fused = self.backend.fused_epoch(plan) if may_fuse else None
            runner = fused or Backprop(self.backend, topology, plan)
            piece = piece_rows(side, 4 * inputs.width, wanted[0]) if side and streams else 0
            if distortion:
                shape = 2 * piece or inputs.length, inputs.width
                runner = DistortingRunner(runner, self.backend, distortion, shape)
            if side and streams:
                runner = StreamingRunner(runner, side, wanted[0], piece)
            self._runner, self._prepared_for = runner, wanted
        return self._runner

    @property
    def execution(self) -> Execution:
        width = self.state.net._topology.inputs
        runner = self._runner or self.prepare(Rows(None, 4096, width, width))
        return Execution(self.backend.name, runner.path, runner.library, self.backend.threads)

    @property
    def placement(self) -> Placement:
        backend = self.backend
        return Placement(backend.name, self.execution.path, backend.options.fused, backend.threads)

    @property
    def stretch_steps(self) -> int:
        """How many steps the next stretch should have."""
        return max(1, min(self._stretch_steps, STRETCH_ROWS // self.state.plan.bunch_size))

    def evaluate(
        self, data: Source, with_roc_auc: bool = False, loss: str = "", kept: KeptPass | None = None
    ) -> Evaluation:
        """Whoever will ask again about the same data passes the same `kept` each time."""
        state, backend, topology = self.state, self.backend, self._up_to_logits
        targets = state.net._examples(data, backend.dtype).targets.read()
        objective = replace(state.objective, loss=loss) if loss else state.objective
        with state.weights() as weights:
            if topology.tied and not with_roc_auc:
                return evaluate_words(WordScorer(backend, topology, weights), data)
            has_labels = objective == SOFTMAX and targets.ndim == 1
            if has_labels and not with_roc_auc and (scoring := backend.class_scoring()):
                kept = {} if kept is None else kept
                losses, chosen = class_scores(backend, scoring, topology, weights, data, kept)
                return evaluate_labels(losses, chosen, data)
            predict = make_predictor(backend, topology, weights)
            logits = Pieces.predicted(data, topology.outputs, predict, backend.side, backend.dtype)
            return evaluate_logits(objective, logits, targets, data.sample_weight, with_roc_auc)[0]

    def epoch(self, data: Source, shuffle: bool) -> Iterator[None]:
        """Train on the rest of the epoch.

        Between two stretches it yields, and the caller may stop there. After the last, the caller
        closes the epoch.
        """
        state, rows = self.state, len(data)
        examples = state.training_examples(data)
        if shuffle:
            order = self._row_order(state.seed, state.cursor.epoch, rows)
        else:
            order = np.arange(rows, dtype=np.int32)
        self._check_decay(state.optimizer, -(-rows // state.plan.bunch_size))
        if state.cursor.position:  # an unfinished epoch goes on with its own data alone
            seen = data._sampled_fingerprint(order)
            if state.cursor.data_seen not in (seen, CHECKED_DATA):
                state.cursor = Cursor(state.cursor.epoch, state.cursor.steps)
            state.cursor.data_seen = seen
        for _ in self.visit(data, examples, order, partial(self._prefetch, data, shuffle)):
            state.cursor.data_seen = state.cursor.data_seen or data._sampled_fingerprint(order)
            yield

    def visit(
        self,
        data: Source,
        examples: Examples[MemoryBlock],
        order: HostArray,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Iterator[None]:
        """The same for the data's checked examples, in a (rows,) int32 order of the caller's."""
        state, runner = self.state, self.prepare(examples.inputs)
        cursor, start = state.cursor, Cursor(**vars(state.cursor))
        readable = self._readable(data)
        while cursor.position < len(order):
            steps, factor = self._steps_from(cursor, data)
            rows = order[cursor.position :][: len(steps) * state.plan.bunch_size]
            examples = examples._replace(inputs=readable._inputs(self.backend.dtype, rows))
            with state.weights() as weights, self.backend.queueing():
                if cursor.position == start.position:
                    self.backend.copy_block(weights, self._fallback)
                version = weights.version
                stretch = Stretch(weights, state.optimizer_state, examples, rows, steps, meanwhile)
                try:
                    self._advance(*self.run(runner, stretch))
                except BaseException:
                    # The weights are not finite, or half updated: go back to where this call began.
                    # The optimizer starts afresh, as a copy of its state would slow every epoch.
                    if weights.version != version:
                        state.reset_optimizer()
                        state.cursor = replace(start, steps=0)
                        self.backend.copy_block(self._fallback, weights)
                    raise
            cursor.factor = factor
            if cursor.position < len(order):
                yield

    def run(self, runner: Runner, stretch: Stretch) -> tuple[HostArray, bool]:
        """Take the steps. Return each visited row's loss, and whether the weights are finite."""
        backend, verdicts = self.backend, []

        def check() -> bool:
            verdicts.append(backend.all_finite(stretch.parameters.read(backend.side)))
            return verdicts[0]

        started = time.perf_counter()
        # On a GPU the check is queued behind the steps.
        losses = runner.run(stretch._replace(meanwhile=lambda: (stretch.meanwhile(), check())))
        fitting = int(len(stretch.steps) * STRETCH_SECONDS / (time.perf_counter() - started))
        if len(stretch.steps) >= self._stretch_steps or fitting < len(stretch.steps):
            self._stretch_steps = fitting  # an epoch's short last stretch says little
        return losses, verdicts[0] if verdicts else check()

    def _readable(self, data: Source) -> Source:
        """Rows that are only too many for a GPU need no shards, since the runner streams them."""
        is_sparse = data._inputs(self.backend.dtype).is_sparse
        return inputs_for(data, self.backend.side) if is_sparse else data

    def _steps_from(self, cursor: Cursor, data: Source) -> tuple[HostArray, float]:
        state, size = self.state, self.state.plan.bunch_size
        steps = min(self.stretch_steps, max(1, self._readable(data)._shard_rows // size))
        positions = range(cursor.position, min(cursor.position + steps * size, len(data)), size)
        place = cursor.epoch, cursor.steps, positions, len(data)
        return self._written(state, *place, state.optimizer, *vars(state.schedule_state).values())

    def _prefetch(self, data: Source, shuffle: bool) -> None:
        """Prepare the next epoch's start, while a GPU is busy with this one."""
        cursor, rows = self.state.cursor, len(data)
        steps_left = -(-(rows - cursor.position) // self.state.plan.bunch_size)
        if steps_left <= self.stretch_steps:
            self._steps_from(Cursor(cursor.epoch + 1, cursor.steps + steps_left), data)
        if shuffle:
            self._row_order(self.state.seed, cursor.epoch + 1, rows)

    def _advance(self, losses: HostArray, weights_are_finite: bool) -> None:
        cursor, bunch_size = self.state.cursor, self.state.plan.bunch_size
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
                f"longer finite. {advice.ON_DIVERGENCE}"
            )
        cursor.position += len(losses)
        cursor.steps += len(sums)
        cursor.loss_sum = float(totals[-1])

    def _require_memory(self, topology: Topology, rows: int, is_sparse: bool = False) -> None:
        if self.backend.side is None:
            slots, count = self.state.optimizer_state.shape
            units = topology.inputs * (not is_sparse) + sum(
                layer.outputs for layer in topology.layers
            )
            scratch = sum(layer.scratch_width for layer in topology.layers)
            if tied := topology.tied:
                units += tied.candidates(rows) - tied.words
            # Parameters and state, a working copy or a gradient of each, the weights to fall back
            # on and the best ones, and a bunch's buffers.
            values = (2 * (1 + slots) + 2) * count + rows * (3 * units + scratch)
            require_memory(
                values * self.backend.dtype.itemsize,
                f"training {count:,} parameters in bunches of {rows:,}"
                + f" rows of {topology.steps:,} steps" * (topology.steps > 1),
            )


def _write_steps(
    state: TrainState, epoch: int, taken: int, positions: range, rows: int, *changeable: object
) -> tuple[HostArray, float]:
    """Return the records of the bunches that start at `positions`, and the schedule's last factor.

    `changeable` is what else decides them and may change in the state, for a cache to compare.
    """
    starts = np.arange(positions.start, positions.stop, positions.step)
    ends = np.minimum(starts + positions.step, rows)
    steps = np.zeros(len(starts), step_dtype(state.options.dtype))
    steps["position"], steps["rows"] = starts, ends - starts
    plan = state.plan
    if plan.input_noise or any(plan.dropout) or state.net._topology.tied or state.distortion:
        steps["noise_key"] = randomness.noise_key(state.seed, epoch)
    times = epoch + starts / rows, epoch + ends / rows
    factors = state.schedule._factors(*times, state.schedule_state)
    with np.errstate(over="ignore"):  # a rate beyond float32 is reported as divergence
        state.optimizer._fill(steps, factors, taken)
    return steps, float(factors[-1]) if isinstance(factors, np.ndarray) else factors
