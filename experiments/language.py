"""Measures the language model: its speed beside the peers, its perplexity, and how it scales.

    python -m experiments.language speed [--gpu]
    python -m experiments.language perplexity TRAIN VALIDATION TEST
    python -m experiments.language scale [--gpu]

In `speed` each library has a process of its own. The losses of an epoch on the same rows must
agree, and then all are timed in turns.
"""

import argparse
import math
import os
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import april_bp as ab
from april_bp.tasks import prepare
from april_bp.tasks.language.ngrams import KneserNey, grams_of
from april_bp.tasks.language.recipe import SAMPLES
from experiments.harness import results
from experiments.harness.language_peers import BUNCH, GRAPH_STEPS, LIBRARIES, Epoch

Rows = Iterator[dict[str, Any]]
WORDS = 6572  # as the King James Bible has
SOFTMAXES = ("whole", "sampled")
_epoch: Epoch  # of a worker's process


def made_up_ids(tokens: int, words: int) -> np.ndarray:
    """Zipf's law, where every other word or so follows from the one before it."""
    random, shares = np.random.default_rng(0), 1 / np.arange(2, words + 2)
    ids, follower = (random.choice(words, n, p=shares / shares.sum()) for n in (tokens, words))
    follows = 2 * np.flatnonzero(random.random(tokens // 2) < 0.8)
    ids[follows + 1] = follower[ids[follows]]
    return ids


def _start(library: str, output: str, steps: int, options: argparse.Namespace) -> float:
    global _epoch
    ids = made_up_ids(steps * BUNCH + 4, WORDS)
    net = ab.MLP(f"4 inputs {WORDS}x64 embedding 256 relu {output} tied")
    _epoch = LIBRARIES[library](net, ab.Windows(ids, ids[4:], 4), options.gpu, options.threads)
    return _epoch(False)


def _timed() -> tuple[float, float]:
    started, cpu = time.perf_counter(), time.process_time()
    _epoch(True)
    return time.perf_counter() - started, time.process_time() - cpu


def speed(options: argparse.Namespace) -> Rows:
    """With the whole softmax, and with the sampled one that is the default."""
    for softmax in options.softmax:
        yield from _race(f"{WORDS}/{SAMPLES}" if softmax == "sampled" else str(WORDS), options)


def _race(output: str, options: argparse.Namespace) -> Rows:
    steps = GRAPH_STEPS * math.ceil((options.steps or (3340 if options.gpu else 256)) / GRAPH_STEPS)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for name in options.libraries
        }
        starts = [
            worker.submit(_start, name, output, steps, options) for name, worker in workers.items()
        ]
        losses = [start.result() for start in starts]
        if not np.allclose(losses, losses[0], rtol=2e-3):
            raise SystemExit(f"the libraries' losses differ: {losses}")
        turns = [
            [worker.submit(_timed).result() for worker in workers.values()]
            for _ in range(1 + options.repeats)
        ]
    medians = np.median(turns[1:], axis=0)
    for name, loss, (seconds, cpu) in zip(workers, losses, medians.tolist(), strict=True):
        yield {
            "softmax": output,
            "library": name,
            "us_per_step": round(1e6 * seconds / steps, 1),
            "cpu_us_per_step": round(1e6 * cpu / steps, 1),
            "over_ours": round(seconds / float(medians[0, 0]), 2),
            "first_loss": round(loss, 4),
        }


def perplexity(options: argparse.Namespace) -> Rows:
    """With the defaults, beside Kneser-Ney of the same order."""
    train, validation, test = options.files
    about = {"task": "language", "validation": validation, "test": test}
    started = time.perf_counter()
    report = ab.train(train, threads=options.threads, **about).report
    seconds, text = time.perf_counter() - started, prepare(train, about)
    counts = KneserNey.counted(text.splits.train, 5, len(text.vocabulary), text.vocabulary.end)
    mean = counts.log_probabilities(grams_of(text.splits.test, 5)).mean()
    yield {
        "text": train.name,
        "perplexity": round(report.perplexity, 2),
        "kneser_ney_3": round(report.baseline_perplexity, 2),
        "kneser_ney_5": round(math.exp(-mean), 2),
        "seconds": round(seconds, 1),
    }


def _one_epoch(tokens: int, words: int, options: argparse.Namespace) -> dict[str, Any]:
    ids = np.r_[made_up_ids(tokens - words, words), np.arange(words)]
    lines = [" ".join(map(str, line)) for line in ids.reshape(-1, 25).tolist()]
    machine = {"backend": "cupy" if options.gpu else "native", "threads": options.threads}
    started = time.perf_counter()
    model = ab.train(lines, task="language", min_count=1, epochs=1, quiet=True, **machine)
    seconds = time.perf_counter() - started
    scoring = statistics.median(_scoring(model, lines[:800], machine["backend"]) for _ in range(3))
    return {
        "tokens": tokens,
        "words": words,
        "seconds": round(seconds, 1),
        "scored_tokens_per_second": round(scoring, -2),
        "peak_host_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000,
    }


def _scoring(model: ab.Model, lines: list[str], backend: str) -> float:
    started = time.perf_counter()
    model.predict(lines, backend=backend)
    return 26 * len(lines) / (time.perf_counter() - started)


def scale(options: argparse.Namespace) -> Rows:
    """A whole run of one epoch with the defaults: reading, training, validation and report."""
    for tokens, words in [(500_000, 10_000), (5_000_000, 10_000), (1_000_000, 100_000)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as worker:  # for its own peak of memory
            yield worker.submit(_one_epoch, tokens, words, options).result()


def main(arguments: list[str] | None = None) -> None:
    suites = {suite.__name__: suite for suite in (speed, perplexity, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=suites)
    parser.add_argument("files", nargs="*", type=Path, help="for perplexity")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--softmax", nargs="+", choices=SOFTMAXES, default=SOFTMAXES)
    parser.add_argument("--steps", type=int, help="of a timed epoch")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, default=results.DEFAULT_FOLDER)
    options = parser.parse_args(arguments)
    if len(options.files) != 3 * (options.suite == "perplexity"):
        parser.error("perplexity takes three files, and the others none")

    rows = list(suites[options.suite](options))
    print(results.markdown_table([[*rows[0]], *([*map(str, row.values())] for row in rows)]))
    machine = results.describe_machine(options.gpu)
    path = options.out / f"language-{results.slug(machine['name'])}.json"
    measured = {"date": results.now(), "rows": rows}
    results.write(path, results.read(path) | {"machine": machine, options.suite: measured})


if __name__ == "__main__":
    main()
