"""Times recurrent nets beside PyTorch and JAX, by the method of benchmark.py and into its files.

    python -m experiments.recurrent run
    python -m experiments.recurrent run --gpu

On a GPU the peer is cuDNN in a CUDA graph, at whichever of three precisions is fastest.
"""

from dataclasses import replace

import april_bp as ab
from experiments import benchmark
from experiments.harness import results
from experiments.harness.suites import WHOLE, Suite
from experiments.harness.work import Case, Series


def cpu_series() -> list[Series]:
    counts = sorted({1, min(4, results.core_count()), results.core_count()})
    torch = [Series("PyTorch", "torch", threads=count) for count in counts]
    jax = [Series("JAX", "jax", threads=count, cores=count) for count in counts]
    return [Series("native"), *torch, *jax]


def gpu_series() -> list[Series]:
    peers = [
        Series(f"cuDNN, {precision}", "torch", on_gpu=True, graphs=True, precision=precision)
        for precision in ("float32", "tf32", "float16")
    ]
    return [Series("cupy", on_gpu=True, backend="cupy"), *peers]


def suites(on_gpu: bool) -> dict[str, Suite]:
    work = Case("", inputs="dense", rows=4096 if on_gpu else 256, sequence=256, adamw=ab.AdamW())
    cases = [
        replace(work, name=f"{units} {kind}", widths=(16, units, 2), activation=kind)
        for kind in ("gru", "lstm")
        for units in (64, 128)
    ]
    series = [replace(each, seconds=WHOLE) for each in (gpu_series() if on_gpu else cpu_series())]
    title = f"Recurrent nets on {work.rows:,} rows of 256 steps x 16 channels, AdamW, bunch 32"
    return {"recurrent": Suite(title, cases, series)}


if __name__ == "__main__":
    benchmark.main(suites, __doc__)
