"""Times the reference network beside its peers, in turns, and checks the spikes against NumPy's.

    python -m experiments.spiking gpu
    python -m experiments.spiking cpu [--brian2 PYTHON]
    python -m experiments.spiking scale [--backend cupy]
    python -m experiments.spiking conversion

Our time is that of a whole call of `run`, from rest. Building and compiling are left out for all.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import april_bp as ab
from experiments.harness import results
from experiments.spiking.network import DRIVE, NEURONS, Described, build, describe

Contestant = Callable[[], tuple[float, np.ndarray]]  # gives the seconds, and each neuron's spikes
Rows = Iterator[dict[str, Any]]
CHECKED_STEPS = 200


def ours(described: Described, steps: int, backend: str) -> Contestant:
    net, reference = (build(described, backend=name) for name in (backend, "numpy"))
    found, expected = (each.run(CHECKED_STEPS, record=True) for each in (net, reference))
    if not np.array_equal([found.times, found.neurons], [expected.times, expected.neurons]):
        raise SystemExit(f"the {backend} backend's spikes are not the reference's")

    def run() -> tuple[float, np.ndarray]:
        net.reset()
        started = time.perf_counter()
        counts = net.run(steps).counts
        return time.perf_counter() - started, counts

    return run


def race(contestants: dict[str, Contestant], steps: int, repeats: int) -> Rows:
    """The first contestant is ours. The first turn warms up."""
    turns = [[contestant() for contestant in contestants.values()] for _ in range(1 + repeats)]
    times = [[1e6 * turn[at][0] / steps for turn in turns[1:]] for at in range(len(contestants))]
    for name, own, (_, counts) in zip(contestants, times, turns[-1], strict=True):
        yield {
            "neurons": len(counts),
            "simulator": name,
            "us_per_step": round(statistics.median(own), 2),
            "range": [round(min(own), 2), round(max(own), 2)],
            "over_ours": round(statistics.median(own) / statistics.median(times[0]), 1),
            "percent_firing": round(100 * float(counts.mean()) / steps, 3),
            "same_counts": np.array_equal(counts, turns[-1][0][1]),
        }


def gpu(options: argparse.Namespace) -> Rows:
    from experiments.spiking.four_kernels import FourKernels

    for neurons in (options.neurons, 10 * options.neurons):
        described = describe(neurons)
        contestants = {
            "april_bp": ours(described, options.steps, "cupy"),
            "four kernels": FourKernels(described, options.steps),
        }
        yield from race(contestants, options.steps, options.repeats)


def cpu(options: argparse.Namespace) -> Rows:
    described = describe(options.neurons)
    contestants = {"april_bp": ours(described, options.steps, "native")}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as workers:
        np.savez(path := Path(folder, "network.npz"), **described._asdict())
        for threads in (0, results.core_count()):  # 0 leaves OpenMP out
            script = Path(__file__).with_name("with_brian2.py")
            command = [script, path, Path(folder, str(threads)), options.steps, threads, DRIVE]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            worker = subprocess.Popen([options.brian2, "-P", *map(str, command)], **pipes)
            version = _ask(workers.enter_context(worker))[2]
            name = f"Brian2 {version}, " + (f"{threads} threads" if threads else "no OpenMP")
            contestants[name] = lambda worker=worker: _ask(worker)[:2]
        yield from race(contestants, options.steps, options.repeats)


def _ask(worker: subprocess.Popen[str]) -> tuple[float, np.ndarray, str]:
    print(file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise SystemExit("Brian2 failed; --brian2 names a Python that has it")
    seconds, counts, version = json.loads(line)
    return seconds, np.array(counts), version


def scale(options: argparse.Namespace) -> Rows:
    """Up to a million neurons, with 20 million synapses."""
    steps = options.steps // 10
    for neurons in (options.neurons, 10 * options.neurons, 50 * options.neurons):
        contestant = ours(describe(neurons), steps, options.backend)
        [row] = race({options.backend: contestant}, steps, options.repeats)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # with the reference's copy
        yield row | {"peak_host_mb": peak // 1000}


def conversion(options: argparse.Namespace) -> Rows:
    """The accuracy on MNIST's test rows, before and after `from_model`."""
    splits = ab.datasets.load("mnist")
    train, test = splits.train, splits.test
    for hidden in ("256 relu 128 relu", "512 relu 256 relu 128 relu"):
        model = ab.train("mnist", topology=f"784 inputs {hidden} 10 softmax", epochs=5, quiet=True)
        spiking = ab.spiking.from_model(model, sample=train.x[:1000], backend=options.backend)
        started = time.perf_counter()
        labels = spiking.predict(test.x, steps=200)
        yield {
            "topology": model.net.topology,
            "seconds": round(time.perf_counter() - started, 1),
            "percent_right": round(100 * float(np.mean(model.predict(test.x) == test.y)), 2),
            "spiking_percent_right": round(100 * float(np.mean(labels == test.y)), 2),
        }


def main(arguments: list[str] | None = None) -> None:
    suites = {suite.__name__: suite for suite in (gpu, cpu, scale, conversion)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--neurons", type=int, default=NEURONS, help="of the smallest network")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--backend", default="native", help="for scale and conversion")
    parser.add_argument("--brian2", default=sys.executable, help="a Python that has Brian2")
    parser.add_argument("--out", type=Path, default=results.DEFAULT_FOLDER)
    options = parser.parse_args(arguments)

    machine = results.describe_machine(options.suite == "gpu" or options.backend == "cupy")
    rows = list(suites[options.suite](options))
    print(results.markdown_table([[*rows[0]], *([*map(str, row.values())] for row in rows)]))
    path = options.out / f"spiking-{results.slug(machine['name'])}.json"
    measured = {"date": results.now(), "rows": rows}
    results.write(path, results.read(path) | {"machine": machine, options.suite: measured})


if __name__ == "__main__":
    main()
