"""Activity: what a network did in one run."""

from dataclasses import dataclass

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.core.files import PathLike, write_atomically
from april_bp.spiking import plots


@dataclass(frozen=True, eq=False)
class Activity:
    start: int  # the run's first step
    steps: int
    counts: HostArray  # (neurons,): the spikes of each neuron
    times: HostArray | None  # (spikes,), with record=True: each spike's step, in order
    neurons: HostArray | None  # (spikes,): its neuron, in order within a step
    potentials: HostArray | None  # (steps, watched neurons): at the end of each step

    def plot_raster(self, path: PathLike) -> None:
        """Write a PNG with a mark for each spike, by step and neuron."""
        write_atomically(path, plots.raster(*self._spikes(), self._span, len(self.counts)))

    def plot_rates(self, path: PathLike) -> None:
        """Write a PNG of the network's rate over time, and of how the neurons' rates spread."""
        write_atomically(path, plots.rates(self.times, self._span, self.counts))

    @property
    def _span(self) -> range:
        return range(self.start, self.start + max(self.steps, 1))

    def _spikes(self) -> tuple[HostArray, HostArray]:
        if self.times is None or self.neurons is None:
            raise SettingError("a raster needs the spikes' times; run with record=True")
        return self.times, self.neurons
