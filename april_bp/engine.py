"""Engine: one plan on one backend. It picks the path, and paces an epoch into stretches."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from april_bp.backends import registry
from april_bp.backends.base import Options, Runner
from april_bp.backends.formulas import RULES
from april_bp.backends.machine import require_memory
from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.plan import Plan, Stretch
from april_bp.step import BunchStep, make_predictor

# Between two stretches Python handles signals, progress and checkpoints. Their length changes no
# result, so it follows the clock.
STRETCH_SECONDS = 0.3
STRETCH_ROWS = 1 << 18  # at most, which bounds the memory of the step records
FIRST_STRETCH_WORK = 2 * 10**8  # multiply-adds: little enough for the slowest backend
FIRST_STRETCH_STEPS = 256


@dataclass(frozen=True)
class Execution:
    """What a run really runs on."""

    backend: str
    path: str  # "fused": our own kernels; "blas": a call for each product; "graph": those, replayed
    library: str
    threads: int

    def __str__(self) -> str:
        threads = f", {self.threads} threads" if self.threads > 1 else ""
        return f"{self.backend} ({self.path}, {self.library}{threads})"


class Engine:
    def __init__(self, plan: Plan, backend: str, options: Options) -> None:
        self.plan = plan
        self.backend = registry.open_backend(backend, plan.layers, plan.bunch_size, options)
        self._runner: Runner | None = None
        self._runner_rows = 0
        work = plan.layers.step_work(plan.bunch_size)
        self._stretch_steps = min(FIRST_STRETCH_WORK // work, FIRST_STRETCH_STEPS)
        self._require_memory(rows=1)

    def prepare(self, rows: int) -> Runner:
        """Get ready for a data set of this many rows; a larger bunch shrinks to fit it."""
        rows = min(rows, self.plan.bunch_size)
        if self._runner is None or rows != self._runner_rows:
            self._require_memory(rows)
            plan = replace(self.plan, bunch_size=rows)
            fused = self.backend.fused_epoch(plan) if self.backend.options.fused else None
            self._runner, self._runner_rows = fused or BunchStep(self.backend, plan), rows
        return self._runner

    @property
    def execution(self) -> Execution:
        runner = self._runner or self.prepare(rows=4096)
        return Execution(self.backend.name, runner.path, runner.library, self.backend.threads)

    @property
    def stretch_steps(self) -> int:
        """How many steps the next stretch should have."""
        return max(1, min(self._stretch_steps, STRETCH_ROWS // self.plan.bunch_size))

    def queueing(self) -> AbstractContextManager[None]:
        """Let a device's calls follow each other without a wait for each."""
        return nullcontext() if self.backend.side is None else self.backend.active()

    def run(self, stretch: Stretch) -> tuple[HostArray, bool]:
        """Take the steps. Return each visited row's loss, and whether the weights are finite."""
        runner = self.prepare(stretch.examples.inputs.shape[0])
        are_finite: list[bool] = []

        def meanwhile() -> None:
            stretch.meanwhile()
            are_finite.append(self.all_finite(stretch.parameters))  # queued behind the steps

        started = time.perf_counter()
        losses = runner.run(replace(stretch, meanwhile=meanwhile))
        fitting = int(len(stretch.steps) * STRETCH_SECONDS / (time.perf_counter() - started))
        if len(stretch.steps) >= self._stretch_steps or fitting < len(stretch.steps):
            self._stretch_steps = fitting  # an epoch's short last stretch says little
        return losses, are_finite[0] if are_finite else self.all_finite(stretch.parameters)

    def logits(self, parameters: MemoryBlock, inputs: MemoryBlock) -> HostArray:
        """Return the (rows, outputs) values before the output activation."""
        predict = make_predictor(self.backend, self.plan.layers.up_to_logits(), parameters)
        return predict(inputs.read(self.backend.side))

    def all_finite(self, parameters: MemoryBlock) -> bool:
        return self.backend.all_finite(parameters.read(self.backend.side))

    def _require_memory(self, rows: int) -> None:
        if self.backend.side is None:
            layers = self.plan.layers
            # Parameters and state, a working copy or a gradient of each, the weights to fall back
            # on and the best ones, and a bunch's buffers.
            copies = 2 * (1 + RULES[self.plan.rule].slots) + 2
            values = copies * layers.parameter_count + 3 * rows * sum(layers.widths)
            require_memory(
                values * self.backend.dtype.itemsize,
                f"training {layers.parameter_count:,} parameters in bunches of {rows:,}",
            )
