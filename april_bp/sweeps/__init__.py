"""Sweeps: many trials of one data set, on the cores, the GPUs or a Dask cluster.

`grids` lists the points, `jobs` checks them and gives each its identity, `scheduling` hands them
to a pool (`processes` or `cluster`) of `trial_runner`s, and `folder` keeps each outcome.
"""

from april_bp.sweeps.api import sweep
from april_bp.sweeps.results import SweepResults
from april_bp.sweeps.trials import Trial

__all__ = ["SweepResults", "Trial", "sweep"]
