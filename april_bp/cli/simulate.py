"""april-bp simulate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from april_bp.cli import flags as shared
from april_bp.cli.output import print_facts, print_json
from april_bp.core import checks
from april_bp.core.errors import DataWarning, SettingError
from april_bp.core.files import refuse_to_replace
from april_bp.core.interrupts import HeldSignals
from april_bp.core.machine import usable_cores
from april_bp.core.terminal import warn
from april_bp.datasets.readers.options import ReadOptions
from april_bp.runs.folder import claimed, refuse_existing
from april_bp.runs.journal import Journal, spelled_arguments
from april_bp.runs.status import Status

if TYPE_CHECKING:
    from april_bp.spiking import Network


@shared.with_flags(*shared.reading_flags())
def simulate(
    synapses: Annotated[
        Path,
        typer.Argument(
            metavar="SYNAPSES", help="A table of pre, post, weight and delay; or a saved network."
        ),
    ],
    steps: Annotated[int, typer.Option(metavar="N", help="How many steps to take.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Gets the results, the plots and the network.")
    ],
    neurons: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table of threshold, and perhaps gain, value, period, leak and refractory.",
        ),
    ] = None,
    spikes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of step and neuron: given spikes.")
    ] = None,
    record: Annotated[bool, typer.Option(help="Keep every spike, and draw a raster.")] = True,
    watch: Annotated[
        list[int] | None, typer.Option(metavar="NEURON...", help="Keep this neuron's potential.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the results that are in --out.")
    ] = False,
    backend: Annotated[str, typer.Option(metavar="NAME", help="What computes.")] = "auto",
    threads: Annotated[int | None, typer.Option(metavar="N", help="For the CPU.")] = None,
    device: Annotated[int | None, typer.Option(metavar="N", help="A GPU's number.")] = None,
    json: shared.Json = False,
    quiet: shared.Quiet = False,
    **reading: Any,
) -> None:
    """Simulate a spiking network."""
    from april_bp.spiking import folder

    options = ReadOptions(**reading)
    placement: dict[str, Any] = {"backend": backend, "threads": threads}
    placement["device"] = "auto" if device is None else device
    checks.whole_number("steps", steps, 1, 2**53)
    input_tables = [path for path in (neurons and synapses, neurons, spikes) if path]
    for name in folder.FILES:
        refuse_to_replace(out / name, *input_tables)
    if not overwrite:
        refuse_existing(out, folder.FILES, "pass --overwrite to replace, or another --out")

    network = open_network(synapses, neurons, spikes, options, **placement)
    recorder = network._recorder(steps, record, watch or None)
    files = {"synapses": synapses, "neurons": neurons, "spikes": spikes}
    flags: dict[str, Any] = {"steps": steps, "record": None if record else False, "watch": watch}
    flags |= {
        "backend": None if backend == "auto" else backend,
        "threads": threads,
        "device": device,
    }
    status = Status(
        "simulate",
        arguments=spelled_arguments({}, **files, **flags, **reading),
        data=synapses.name,
        execution=network.backend,
        cores=threads or usable_cores(),
        on_gpu=network.backend == "cupy",
    )
    journal, signals = Journal(out), HeldSignals()
    with claimed(out), journal.kept(status, signals.interrupt):
        activity = folder.simulate_into(
            out, network, recorder, record, watch or [], quiet, journal, signals
        )
        status.measures = {"neurons": len(activity.counts), "spikes": int(activity.counts.sum())}
    facts = {
        "neurons": status.measures["neurons"],
        "backend": network.backend,
        "start": activity.start,
        "steps": activity.steps,
        "spikes": status.measures["spikes"],
        "saved": str(out),
    }
    (print_json if json else print_facts)(facts)


def open_network(
    synapses: Path,
    neurons: Path | None,
    spikes: Path | None,
    options: ReadOptions,
    **placement: Any,
) -> "Network":
    from april_bp.spiking import load, tables

    if (neurons is None) != (synapses.suffix == ".safetensors"):
        raise SettingError(
            "a table of synapses needs --neurons FILE; a saved network (.safetensors) takes none"
        )
    if neurons is None:
        network = load(synapses, **placement)
    else:
        network = tables.read_network(synapses, neurons, options, **placement)
    if spikes:
        tables.read_spikes(network, spikes, options)
    if network._is_at_rest:
        advice = "give the neurons a column 'value' that drives some, or pass --spikes"
        warn(f"no neuron will fire, since nothing stirs the network; {advice}", DataWarning)
    return network
