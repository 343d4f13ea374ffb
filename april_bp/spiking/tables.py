"""Reads a network from tables of synapses, neurons and given spikes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, DataWarning
from april_bp.core.terminal import warn
from april_bp.datasets.readers.detection import open_table
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.table import listing
from april_bp.datasets.tables.columns import Columns, Texts
from april_bp.spiking import arguments
from april_bp.spiking.network import Network

# Each table's columns, and whether it must have them
SYNAPSES = {"pre": True, "post": True, "weight": True, "delay": False}
DRIVE = ("value", "period")  # both may be empty for a neuron that is not driven
NEURONS = {"threshold": True} | dict.fromkeys(
    ("gain", "leak", "refractory", *DRIVE, "neuron"), False
)
SPIKES = {"step": True, "neuron": True}
ALIASES = {"value": ("value", "drive"), "step": ("step", "time"), "neuron": ("neuron", "id")}


class Numbers(dict[str, HostArray]):
    """A table's columns as numbers, by our names for them."""

    def __init__(self, path: Path, wanted: Mapping[str, bool], options: ReadOptions) -> None:
        table = open_table(path, options, list(wanted))
        if table.has_names:
            matches = {name: map(table.match, ALIASES.get(name, [name])) for name in wanted}
            found = {name: next(filter(None, each), None) for name, each in matches.items()}
            self._names = {name: column for name, column in found.items() if column}
        elif wanted is SYNAPSES or len(table.names) == 1:  # the order is beyond doubt
            self._names = dict(zip(wanted, table.names, strict=False))
        else:
            raise DataError(f"{path} needs a header that names its columns: {', '.join(wanted)}")
        for name, is_needed in wanted.items():
            if is_needed and name not in self._names:
                raise DataError(f"{path} has no column {name!r}; it has {listing(table.names)}")
        self._columns = Columns(table, dict.fromkeys(self._names.values(), "number"), options)
        for name, column in self._names.items():
            cells = self._columns.take(column)  # an infinity is for the network to judge
            self[name] = self._columns.numbers(column, cells) if isinstance(cells, Texts) else cells
            if name not in DRIVE and (is_empty := np.isnan(self[name])).any():
                problem = f"the column {column!r} is empty or NaN"
                raise self._columns.error(int(is_empty.argmax()), problem)
        if unused := [column for column in table.names if column not in self._names.values()]:
            known = ", ".join(wanted)
            table.note(f"left out {listing(unused)}; the columns are {known}", is_surprise=True)
        for surprise in table.surprises:
            warn(surprise, DataWarning)

    @contextmanager
    def naming_lines(self, rows: Sequence[int] | HostArray | None = None) -> Iterator[None]:
        """Blame a line for a wrong entry. `rows` has each entry's row, if they were reordered."""
        try:
            yield
        except arguments.EntryError as error:
            if error.name not in self._names:
                raise
            row = error.entry if rows is None else rows[error.entry]
            problem = f"the column {self._names[error.name]!r} {error.problem}"
            raise self._columns.error(row, problem) from None


def read_network(synapses: Path, neurons: Path, options: ReadOptions, **placement: Any) -> Network:
    """The neurons are numbered by their rows, from 0, or by a column `neuron`."""
    cells = Numbers(neurons, NEURONS, options)
    count = len(cells["threshold"])
    with cells.naming_lines():
        numbers = arguments.indices("neuron", cells.pop("neuron", np.arange(count)), count)
        arguments.refuse_repeats("neuron", numbers)
    rows = np.argsort(numbers)
    by_neuron = {name: column[rows] for name, column in cells.items()}
    value, period = by_neuron.pop("value", np.zeros(count)), by_neuron.pop("period", None)
    is_idle = (value == 0) | (np.isnan(value) & (period is None or ~(period > 0)))
    drive = np.where(is_idle, 0, value), 1 if period is None else np.where(is_idle, 1, period)
    wiring = Numbers(synapses, SYNAPSES, options)
    with wiring.naming_lines(), cells.naming_lines(rows):
        network = Network(count, **{**wiring, **by_neuron, **placement})
        network.drive(np.arange(count), *drive)
    return network


def read_spikes(network: Network, path: Path, options: ReadOptions) -> None:
    """Make the network fire as the table says."""
    spikes = Numbers(path, SPIKES, options)
    with spikes.naming_lines():
        neurons = arguments.indices("neuron", spikes["neuron"], network._count)
        times = arguments.future("step", spikes["step"], network.step)
    network.fire_at(neurons, times)
