"""A simulation that leaves its results in a folder, also when it is stopped."""

from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from april_bp.backends.memory import HostArray
from april_bp.core.files import csv_bytes, remove_leftovers, replacing
from april_bp.core.interrupts import HeldSignals
from april_bp.core.terminal import Bar, is_terminal, tell
from april_bp.runs.journal import Journal
from april_bp.spiking.activity import Activity
from april_bp.spiking.network import Network
from april_bp.spiking.recorder import Recorder
from april_bp.training.events import Advanced, Interrupted, Started

NETWORK, COUNTS, SPIKES, POTENTIALS, RASTER, RATES = FILES = (
    "network.safetensors",
    "counts.csv",
    "spikes.csv",
    "potentials.csv",
    "raster.png",
    "rates.png",
)


def simulate_into(
    folder: Path,
    network: Network,
    recorder: Recorder,
    record: bool,
    watch: list[int],
    quiet: bool,
    journal: Journal,
    signals: HeldSignals,
) -> Activity:
    """After Ctrl-C or SIGTERM, the files hold the steps taken, and the plots are left out.

    Spikes and potentials are written as they come, so that little is left to do then.
    """
    steps = recorder.steps
    headers = {COUNTS: ["neuron", "count", "rate"]}
    if record:
        headers[SPIKES] = ["step", "neuron"]
    if watch:
        headers[POTENTIALS] = ["step", *(f"neuron_{neuron}" for neuron in watch)]
    for name in FILES:
        remove_leftovers(folder / name)
    journal(Started(0, steps))
    with signals:
        with ExitStack() as stack:
            files = {name: stack.enter_context(replacing(folder / name)) for name in headers}
            for name, header in headers.items():
                files[name].write(csv_bytes([header], "\n"))
            if bar := is_terminal() and not quiet and Bar(steps, unit="steps"):
                stack.callback(bar.stop)
            while recorder.taken < steps and signals.pending is None:
                start, spikes, potentials = network._advance(recorder)
                if spikes:
                    _append(files[SPIKES], *spikes)
                if potentials is not None:
                    _append(files[POTENTIALS], np.arange(start, network.step), *potentials.T)
                journal(Advanced(recorder.taken))
                if bar:
                    bar.update(recorder.taken)
            counts = recorder.counts
            _append(files[COUNTS], np.arange(len(counts)), counts, counts / max(recorder.taken, 1))
            network.save(folder / NETWORK)
        for name in set(FILES) - {NETWORK, *headers}:  # an earlier run's
            (folder / name).unlink(missing_ok=True)
        if signals.pending is not None:
            text = f"stopped at step {network.step:,}; simulate {folder / NETWORK} to go on"
            tell(text)
            journal(Interrupted(text))
    activity = recorder.activity()
    if record:
        activity.plot_raster(folder / RASTER)
    activity.plot_rates(folder / RATES)
    return activity


def _append(file: BinaryIO, *columns: HostArray) -> None:
    table = pa.table({str(at): column for at, column in enumerate(columns)})
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
