"""Forecaster: ridge, the net that mends it, and their bands, applied to rows of windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.models.intervals import COVERAGE
from april_bp.nn.network import MLP
from april_bp.tasks.forecast.bands import Bands, Errors
from april_bp.tasks.forecast.ridge import ridge_outputs
from april_bp.tasks.forecast.windows import Cut, Sample, Windows

SHARES = np.arange(11) / 10
LUCK = 0.02  # of the error over one horizon; it shrinks with the root of their number


class Forecasts(NamedTuple):
    """Each is (rows, horizon), in the targets' own units."""

    values: HostArray
    lower: HostArray
    upper: HostArray
    ridge: HostArray


@dataclass
class Forecaster:
    net: MLP
    ridge: HostArray  # (1 or targets, inputs + 1, horizon)
    share: float = 1.0  # of the net's outputs, which is added to ridge's
    bands: Bands | None = None  # until the net is trained

    def forecasts(
        self, windows: Windows, rows: HostArray, backend: str, coverage: float = COVERAGE
    ) -> Iterator[tuple[HostArray, Forecasts]]:
        assert self.bands
        floors = np.where(windows.framing.has_floor, 0, -np.inf)
        for part, cut, linear, added in self._outputs(windows, rows, backend):
            targets, ours = part % windows.targets, linear + self.share * added
            half = self.bands.half_widths(targets, cut.roughness, coverage)
            outputs = np.array([ours, ours - half, ours + half, linear])
            values = np.maximum(cut.level + cut.scale * outputs, floors[targets, None])
            yield part, Forecasts(*values)

    def calibrate(self, train: Sample, validation: Sample | None) -> None:
        """Take the least share of the net that is as good as any, and fit the bands."""
        if validation:
            sums = np.zeros(len(SHARES))
            for _, left, added in self._left(validation):
                sums += [np.nansum(np.abs(left - share * added)) for share in SHARES]
            luck = LUCK * np.sqrt(self.ridge.shape[2] / len(validation.rows))
            self.share = float(SHARES[np.argmax(sums <= (1 + luck) * sums.min())])
        validation = validation or train.at_most(0)
        self.bands = Bands.fit(self._errors(train), self._errors(validation))

    def _outputs(
        self, windows: Windows, rows: HostArray, backend: str = "auto"
    ) -> Iterator[tuple[HostArray, Cut, HostArray, HostArray]]:
        """Yield parts of the rows, each with its cut, ridge's outputs and the net's."""
        for part in windows.in_parts(rows):
            cut = windows.cut(part)
            linear = ridge_outputs(self.ridge, cut.x, part % windows.targets)
            yield part, cut, linear, self.net.forward(cut.x, backend)

    def _left(self, sample: Sample) -> Iterator[tuple[Cut, HostArray, HostArray]]:
        """Yield cuts, each with what ridge leaves of their horizons, and the net's outputs."""
        for part, cut, linear, added in self._outputs(*sample):
            yield cut, cut.outputs_for(sample.windows.future(part)) - linear, added

    def _errors(self, sample: Sample) -> list[Errors]:
        """Return each target's."""
        windows, rows = sample
        sizes, roughness = [np.zeros((0, windows.framing.horizon))], [np.zeros((0, 1))]
        for cut, left, added in self._left(sample):
            sizes.append(np.abs(left - self.share * added))
            roughness.append(cut.roughness)
        whole, targets = (np.vstack(sizes), np.vstack(roughness)), rows % windows.targets
        return [Errors(*(each[targets == n] for each in whole)) for n in range(windows.targets)]
