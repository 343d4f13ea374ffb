"""The model in plain NumPy. The kernels give the same bits."""

from time import monotonic

import numpy as np

from ..memory import HostArray
from . import job
from .job import FLOOR, Circuit, Stretch


class Reference:
    def run(self, circuit: Circuit, stretch: Stretch) -> int:
        deadline = monotonic() + job.STRETCH_SECONDS
        for row in range(stretch.steps):
            step = stretch.start + row
            _drive(circuit, step)
            fires = _fire(circuit, step, stretch.given.read()[row] if stretch.given else None)
            _send(circuit, step, np.flatnonzero(fires))
            _integrate(circuit, step)

            stretch.counts.modify()[fires] += 1
            if stretch.raster:
                stretch.raster.modify()[row] = np.packbits(fires, bitorder="little").view(np.uint32)
            if stretch.column and stretch.trace:
                column = stretch.column.read()
                watched = np.flatnonzero(column >= 0)
                stretch.trace.modify()[row, column[watched]] = circuit.potential.read()[watched]
            if monotonic() > deadline:
                return row + 1
        return stretch.steps


def _drive(circuit: Circuit, step: int) -> None:
    period = circuit.period.read()
    driven = np.flatnonzero(period)
    due = driven[np.int64(step) % period[driven] == 0]
    circuit.potential.modify()[due] += circuit.value.read()[due]


def _fire(circuit: Circuit, step: int, given: HostArray | None) -> HostArray:
    potential = circuit.potential.modify()
    fires: HostArray = potential >= circuit.threshold.read()
    if circuit.wakes:
        is_resting = step < circuit.wakes.read()
        potential[is_resting], fires[is_resting] = 0, False
    if given is not None:
        fires |= np.unpackbits(given.view(np.uint8), bitorder="little").view(bool)
    potential[fires] = 0
    if circuit.wakes and circuit.refractory:
        circuit.wakes.modify()[fires] = np.int64(step + 1) + circuit.refractory.read()[fires]
    return fires


def _send(circuit: Circuit, step: int, sources: HostArray) -> None:
    first, ring = circuit.first.read(), circuit.ring.modify()
    sizes = first[sources + 1] - first[sources]
    # The ranges first[source] : first[source + 1], joined
    places = np.repeat(first[sources + 1] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
    synapses = circuit.synapses.read()[places]
    slots = (np.int64(step) + synapses["delay"]) % len(ring)
    np.add.at(ring.reshape(-1), slots * ring.shape[1] + synapses["target"], synapses["weight"])


def _integrate(circuit: Circuit, step: int) -> None:
    potential, ring = circuit.potential.modify(), circuit.ring.modify()
    arrivals = ring[step % len(ring)]
    if circuit.retention:
        potential *= circuit.retention.read()
    potential += circuit.gain.read() * arrivals
    arrivals[:] = 0
    potential[potential < FLOOR] = 0
    if circuit.wakes:
        potential[step + 1 < circuit.wakes.read()] = 0
