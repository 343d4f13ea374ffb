"""Charts of spikes, as PNG files' bytes. Drawing takes as long for any number of spikes."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.charts import new_figure, png

MOST_MARKS = 20_000  # more spikes are drawn as a density
STEP_BINS, NEURON_BINS, RATE_BINS = 400, 300, 40  # at most
PIECE = 2**20  # spikes that are binned at once
RATE = "spikes per neuron and step"


def raster(times: HostArray, neurons: HostArray, steps: range, count: int) -> bytes:
    figure, [axes] = new_figure(1)
    if len(times) <= MOST_MARKS:
        height = float(np.clip(150 / count, 1, 10))
        axes.plot(times, neurons, "|", color="black", markersize=height, markeredgewidth=0.7)
    else:
        across, up = _edges(steps, STEP_BINS), _edges(range(count), NEURON_BINS)
        spikes = sum(
            np.histogram2d(neurons[at : at + PIECE], times[at : at + PIECE], (up, across))[0]
            for at in range(0, len(times), PIECE)
        )
        density = spikes / np.outer(np.diff(up), np.diff(across))
        darkest = np.percentile(density[density > 0], 99)
        axes.pcolormesh(across, up, density, cmap="Greys", vmin=0, vmax=darkest)
    axes.grid(False)
    axes.set(xlim=(steps.start - 0.5, steps.stop - 0.5), ylim=(-0.5, count - 0.5))
    axes.set(xlabel="step", ylabel="neuron")
    axes.locator_params(integer=True, min_n_ticks=1, nbins=6)
    return png(figure)


def rates(times: HostArray | None, steps: range, counts: HostArray) -> bytes:
    """Without the spikes' times, only the histogram of the neurons' rates can be drawn."""
    figure, panels = new_figure(1 if times is None else 2)
    if times is not None:
        edges = _edges(steps, STEP_BINS)
        spikes = np.diff(np.searchsorted(times, np.ceil(edges).astype(np.int64)))
        panels[0].stairs(spikes / np.diff(edges) / len(counts), edges, baseline=None)
        panels[0].set(xlabel="step", ylabel=RATE, ylim=(0, None))
    edges = _edges(range(counts.max() + 1), RATE_BINS)
    panels[-1].stairs(np.histogram(counts, edges)[0], edges / len(steps), fill=True)
    panels[-1].set(xlabel="spikes per step", ylabel="neurons")
    panels[-1].locator_params(axis="x", nbins=5)
    return png(figure)


def _edges(values: range, most_bins: int) -> HostArray:
    """Bin whole numbers, equally many in each bin but the last."""
    width = -(-len(values) // most_bins)
    return np.array([edge - 0.5 for edge in (*values[::width], values.stop)])
