"""What the benchmark measures on a CPU and on a GPU."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import april_bp as ab

from .work import STANDARD, STUDY_BUNCH_SIZES, STUDY_RATES, Case, Series

BUNCH_SIZES = (1, 8, 32, 128, 1024)
SMALL, WIDE = (54, 64, 32, 7), (784, 2048, 2048, 10)
EPOCH = "seconds an epoch"
LONG = 0.35  # seconds for a timing of the front-runners, so that theirs are mostly whole epochs
WHOLE = float("inf")


@dataclass(frozen=True)
class Suite:
    """Cases and the series that run each of them. Ratios are to the first series."""

    title: str
    cases: Sequence[Case]
    series: Sequence[Series]
    unit: str = EPOCH
    busy_processes: int = 0  # which run beside it throughout


def _bunches(sizes: Sequence[int], **fields: Any) -> list[Case]:
    return [Case(f"bunch {size}", bunch_size=size, **fields) for size in sizes]


def _shape(widths: tuple[int, ...], bunch_size: int) -> Case:
    name = f"{'-'.join(map(str, widths))}, bunch {bunch_size}"
    inputs = "mnist" if widths[0] == STANDARD[0] else "dense"
    return Case(name, widths=widths, bunch_size=bunch_size, inputs=inputs)


def _adamw(ours: Series) -> Suite:
    adamw = replace(
        ours, name="AdamW with dropout", changes=(("adamw", ab.AdamW()), ("dropout", 0.2))
    )
    series = [replace(ours, name="SGD"), adamw]
    return Suite(f"AdamW with dropout beside plain SGD, on {ours.backend}", _bunches([128]), series)


def _embedding(series: Sequence[Series]) -> Suite:
    net = Case("", widths=(4, 256, 10), inputs="ids", activation="relu", embedding=(5000, 64))
    cases = [
        replace(net, name=f"{name}, bunch {size}", bunch_size=size, adamw=adamw)
        for name, adamw in (("SGD", None), ("AdamW", ab.AdamW()))
        for size in (32, 256)
    ]
    return Suite("4 inputs 5000x64 embedding 256 relu 10 softmax, on 60,000 rows", cases, series)


def _windows(ours: Series) -> Suite:
    net = Case("", widths=(200, 128, 10), inputs="series")
    cases = [
        replace(
            net,
            name=f"{200 // channels} x {channels}, bunch {size}",
            bunch_size=size,
            channels=channels,
        )
        for channels in (1, 8)
        for size in (1, 32, 1024)
    ]
    series = [
        replace(ours, name="Windows", changes=(("as_windows", True),)),
        replace(ours, name="Dataset"),
    ]
    return Suite(
        "200-128-10 on 60,000 windows of steps x channels, and on their matrix", cases, series
    )


def _instruction_sets() -> list[str]:
    """Return those that native accepts on this processor."""
    usable = ["baseline"]
    for name in ("avx2", "avx512"):
        with mock.patch.dict(os.environ, APRIL_BP_SIMD=name), suppress(ab.AprilError):
            ab.Trainer(ab.MLP("1 inputs 1 linear"), backend="native")
            usable.append(name)
    return usable


def cpu_suites(cores: int) -> dict[str, Suite]:
    native = Series("native", seconds=LONG)
    blas = [Series(name, backend=name, fused=False) for name in ("numpy", "scipy", "mkl")]
    counts = sorted({1, min(4, cores), cores})
    sklearn = [Series("scikit-learn", "sklearn", threads=count) for count in counts]
    torch = [Series("PyTorch", "torch", threads=count) for count in counts]
    # JAX has no setting for its threads: it takes one for each core that it may use.
    jax = [Series("JAX", "jax", threads=count, cores=count, seconds=LONG) for count in counts]
    everyone = [native, *blas, *sklearn, *torch, *jax]
    brief = [replace(series, seconds=0.1) for series in (native, blas[0], *sklearn, *torch, *jax)]

    # A wide net gains from a second thread everywhere, and a few of its bunches take a second.
    wide = [
        replace(series, seconds=3 * series.seconds)
        for series in everyone
        if series.threads != 1 or cores == 1
    ]

    scaling = [replace(native, name="default", seconds=0.2)] + [
        replace(native, name=f"threads={count}", threads=count, seconds=0.2)
        for count in (1, 2, 4, 8, 16, 32, 64)
        if count <= cores
    ]
    instruction_sets = [
        replace(native, name=name, instruction_set=name, seconds=0.2)
        for name in _instruction_sets()
    ]
    alone = Series("alone", threads=min(cores, 4), cores=min(cores, 4), seconds=WHOLE)
    tenfold = Series("ten times the rows", changes=(("rows", 300_000),), seconds=WHOLE)
    return {
        "mnist": Suite("784-256-128-10 on MNIST", _bunches(BUNCH_SIZES), everyone),
        "dense": Suite(
            "784-256-128-10 on 60,000 dense rows",
            _bunches(BUNCH_SIZES, inputs="dense"),
            [native, *sklearn, *torch, *jax],
        ),
        "shapes": Suite("A small net on 60,000 dense rows", [_shape(SMALL, 32)], everyone),
        "wide": Suite("A wide net on MNIST", [_shape(WIDE, 256), _shape(WIDE, 1024)], wide),
        "predict": Suite(
            "Prediction through 784-256-128-10",
            [
                Case("1 row", "predict", bunch_size=1),
                Case("10,000 rows", "predict", bunch_size=10_000),
            ],
            brief,
            "seconds a call",
        ),
        "embedding": _embedding([native, *torch, *jax]),
        "windows": _windows(native),
        "adamw": _adamw(native),
        "rows": Suite(
            "30,000 rows of MNIST, and ten times as many",
            _bunches([128], rows=30_000),
            [Series("native", seconds=WHOLE), tenfold],
        ),
        "crowded": Suite(
            f"A run on {alone.cores} threads and cores, and two such runs on the same cores",
            _bunches([32]),
            [alone, replace(alone, name="two at once", copies=2)],
        ),
        "busy": Suite(
            "Beside 15 busy processes",
            [*_bunches([32]), replace(_shape(WIDE, 256), rows=4096)],
            [Series("default", seconds=WHOLE), Series("threads=1", threads=1, seconds=WHOLE)],
            busy_processes=15,
        ),
        "threads": Suite(
            "Threads of native",
            [_shape(SMALL, 32), *_bunches(BUNCH_SIZES), _shape(WIDE, 256)],
            scaling,
        ),
        "simd": Suite("Instruction sets of native", _bunches([1, 32, 1024]), instruction_sets),
        "memory": Suite(
            "Peak memory of a process that loads MNIST and trains on 50,000 rows",
            _bunches([128], rows=50_000),
            [native, blas[0], sklearn[-1], torch[-1], jax[-1]],
            "MB",
        ),
        "estimator": Suite(
            "MLPClassifier().fit on scikit-learn's digits",
            [Case("default settings", "fit")],
            [Series("april_bp.sklearn"), *sklearn],
            "seconds",
        ),
        "startup": Suite(
            "The whole command",
            [Case("april-bp train digits", "command")],
            [Series("auto")],
            "seconds",
        ),
    }


def gpu_suites() -> dict[str, Suite]:
    cupy = Series("cupy", on_gpu=True, backend="cupy", seconds=WHOLE)
    cublas = replace(cupy, name="cupy, fused=False", fused=False, seconds=0.1)
    tf32 = replace(cupy, name="cupy, tf32", precision="tf32")
    eager = Series("PyTorch", "torch", on_gpu=True, seconds=0.1)
    graphs = replace(eager, name="PyTorch, CUDA graphs", graphs=True)
    jax = Series("JAX", "jax", on_gpu=True)
    shapes = [SMALL, (784, 512, 10), (300, 200, 100, 50, 3)]
    around_auto = [(20, 16, 2), SMALL, (100, 128, 64, 10), (200, 200, 50, 10)]
    around_planner = [(STANDARD, 4096), *(((784, 1024, 512, 10), size) for size in (32, 128, 512))]
    return {
        "mnist": Suite(
            "784-256-128-10 on MNIST", _bunches(BUNCH_SIZES), [cupy, cublas, eager, graphs, jax]
        ),
        "wide": Suite(
            "A wide net on MNIST", [_shape(WIDE, 1024)], [cupy, tf32, cublas, eager, graphs, jax]
        ),
        "tensor": Suite(
            "A wide ReLU net on tensor cores",
            [replace(_shape(WIDE, 1024), activation="relu")],
            [
                replace(each, name=f"{each.name}, {precision}", precision=precision)
                for precision in ("bf16", "tf32")
                for each in (cupy, jax)
            ],
        ),
        "shapes": Suite(
            "Other nets, on MNIST or on 60,000 dense rows",
            [_shape(widths, size) for widths in shapes for size in (1, 8, 32)],
            [cupy, graphs, jax],
        ),
        "twelve": Suite(
            "Twelve 784-256-128-10 nets at once: the parameter study's trials, on 50,000 rows",
            _bunches(STUDY_BUNCH_SIZES, rows=50_000, rates=STUDY_RATES),
            [cupy, replace(jax, name="JAX, vmap")],
        ),
        "steady": Suite(
            "The same twelve nets over ten epochs, with no wait between them",
            _bunches([128, 256, 512, 1024], rows=50_000, rates=STUDY_RATES, epochs=10),
            [cupy, replace(jax, name="JAX, vmap")],
        ),
        "choice": Suite(
            "What auto and the planner choose between, on MNIST or on 60,000 dense rows",
            [_shape(widths, size) for widths in around_auto for size in (1, 32, 1024)]
            + [_shape(widths, size) for widths, size in around_planner],
            [replace(cupy, seconds=0.1), cublas, Series("native", seconds=0.1)],
        ),
        "embedding": _embedding([cupy, cublas, graphs, jax]),
        "windows": _windows(cupy),
        "adamw": _adamw(cupy),
        "memory": Suite(
            "GPU memory beyond the CUDA context, with 188 MB of data",
            [*_bunches([32, 1024]), _shape(WIDE, 1024)],
            [cupy],
            "MB",
        ),
    }


def quick(suite: Suite) -> Suite:
    """Shrink a suite to one small case on made-up data. Its figures mean nothing."""
    case = suite.cases[0]
    widths = tuple(min(width, 40) for width in case.widths)
    case = replace(case, widths=widths, bunch_size=8, rows=400, inputs="sparse")
    by_name = {series.name: series for series in suite.series}  # the last thread count of each

    def shrunk(series: Series) -> Series:
        changes = tuple((name, 4000 if name == "rows" else new) for name, new in series.changes)
        return replace(series, changes=changes, seconds=WHOLE if series.seconds == WHOLE else 0.005)

    return replace(
        suite,
        cases=[case],
        busy_processes=min(suite.busy_processes, 1),
        series=[shrunk(series) for series in by_name.values()],
    )
