"""Cuts each part of a table into windows, by what the training part alone suggests."""

from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.readers.table import Table, counted
from april_bp.tasks.forecast.framing import Framing
from april_bp.tasks.forecast.options import ForecastOptions
from april_bp.tasks.forecast.parts import Parts
from april_bp.tasks.forecast.records import Records
from april_bp.tasks.forecast.windows import Sample, Windows


class Stage(NamedTuple):
    """Its windows hold all rows up to a part's end, and none after. Its horizons lie within it."""

    windows: Windows
    origins: HostArray
    table: Table

    @property
    def sample(self) -> Sample:
        return Sample(self.windows, self.windows.learnable(self.origins))


def cut_stages(parts: Parts, options: ForecastOptions) -> dict[str, Stage]:
    """Return those of train, validation and test that there are, in this order."""
    assert options.horizon
    records = parts.train
    framing, grid = Framing.fit(parts.schema, records, options.horizon, options.window)
    windows = Windows(framing, grid)
    stages = {"train": Stage(windows, windows.origins(), records.table)}
    if not len(stages["train"].sample.rows):
        steps = f"{counted(len(np.unique(grid.cells)), 'different time')}, {framing.frequency}"
        advice = f"its {len(records):,} rows have {steps}; see --window and --time"
        raise _too_short(stages["train"], "training", advice)
    for name, later in (("validation", parts.validation), ("test", parts.test)):
        if later is None:
            continue
        earlier, records = len(records), _joined(records, later, framing, name)
        windows = Windows(framing, grid := framing.grid(records))
        last_before = np.full(len(records.names), -1)
        np.maximum.at(last_before, records.series[:earlier], grid.cells[:earlier])
        stage = Stage(windows, windows.origins(after=last_before[grid.series]), later.table)
        if len(stage.sample.rows):
            stages[name] = stage
        elif getattr(options, name) is not None or getattr(options, f"{name}_share"):
            raise _too_short(stage, name, "its window may lie in the part just before it")
        else:
            later.table.note(f"gaps leave no forecast to judge in the {name} part")
    return stages


def _too_short(stage: Stage, name: str, advice: str) -> DataError:
    framing = stage.windows.framing
    return DataError(
        f"{stage.table.source}: the {name} part is too short, or has too many gaps, for a window "
        f"of {framing.window} steps and a horizon of {framing.horizon}; {advice}"
    )


def _joined(earlier: Records, later: Records, framing: Framing, part: str) -> Records:
    """Rows of `later` that do not follow their series' earlier rows are left out."""
    joined, count = earlier.followed_by(later), len(earlier)
    ends = np.full(len(joined.names), -np.inf)
    np.maximum.at(ends, earlier.series, earlier.stamps.instants)
    own_ends = ends[joined.series[count:]]
    if not framing.schema.timing.columns and later.table is not earlier.table:
        joined.stamps.instants[count:] += np.maximum(own_ends, 0)  # its rows go on counting
    is_early = joined.stamps.instants[count:] <= own_ends
    if is_early.all():
        raise DataError(
            f"{later.table.source}: the {part} rows must come after the earlier parts' in time, "
            "since a forecast that has seen the future measures nothing"
        )
    if is_early.any():
        rows = counted(int(is_early.sum()), "row")
        later.table.note(f"left out {rows} of the {part} part that an earlier part covers")
    return joined[np.append(np.ones(count, bool), ~is_early)]
