"""The records that tell a backend each step's rows and coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from april_bp import randomness
from april_bp.backends.memory import HostArray
from april_bp.backends.plan import Plan, step_dtype
from april_bp.optimizers import Optimizer
from april_bp.schedules import Pace, Schedule


@dataclass(frozen=True)
class StepRecords:
    """All that decides a stretch's records, so that equal ones need be worked out only once."""

    plan: Plan
    optimizer: Optimizer
    schedule: Schedule
    pace: Pace
    seed: int
    dtype: np.dtype[Any]
    epoch: int
    steps_taken: int
    positions: range  # within the epoch's order
    epoch_rows: int

    def write(self) -> tuple[HostArray, float]:
        """Return the records, and the schedule's last factor."""
        plan, epoch, epoch_rows = self.plan, self.epoch, self.epoch_rows
        starts = np.arange(self.positions.start, self.positions.stop, plan.bunch_size)
        ends = np.minimum(starts + plan.bunch_size, epoch_rows)
        steps = np.zeros(len(starts), step_dtype(self.dtype))
        steps["position"], steps["rows"] = starts, ends - starts
        if plan.input_noise or any(plan.dropout):
            steps["noise_key"] = randomness.noise_key(self.seed, epoch)
        factors = self.schedule._factors(
            epoch + starts / epoch_rows, epoch + ends / epoch_rows, self.pace
        )
        with np.errstate(over="ignore"):  # a rate beyond float32 is reported as divergence
            self.optimizer._fill(steps, factors, self.steps_taken)
        return steps, float(factors[-1]) if isinstance(factors, np.ndarray) else factors
