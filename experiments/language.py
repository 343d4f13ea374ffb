"""Measures the language model: its speed beside the peers, its perplexity, and how it scales.

    python -m experiments.language speed [--gpu]
    python -m experiments.language perplexity TRAIN VALIDATION TEST
    python -m experiments.language scale [--gpu]

In `speed` each library has a process of its own. The losses of an epoch on the same rows must
agree, and then all are timed in turns. On a busy machine, use `--threads 1 --clock cpu`.
"""

import argparse
import math
import os
import resource
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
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
SOFTMAXES = {"sampled": f"{WORDS}/{SAMPLES}", "whole": str(WORDS)}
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


def _clock(options: argparse.Namespace) -> float:
    return time.process_time() if options.clock == "cpu" else time.perf_counter()


def _timed(options: argparse.Namespace) -> float:
    started = _clock(options)
    _epoch(True)
    return _clock(options) - started


def speed(options: argparse.Namespace) -> Rows:
    """With the sampled softmax that is the default, and with the whole one."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for name in options.libraries
        }
        for softmax in options.softmax:
            times = _race(workers, SOFTMAXES[softmax], options)
            ours, *peers = times.values()
            lead = {"lead": round(min(peers) / ours, 2)} if peers else {}
            yield {"softmax": softmax, **times, **lead}


def _race(workers: dict[str, Executor], output: str, options: argparse.Namespace) -> dict[str, int]:
    """Return each library's microseconds for a step."""
    steps = GRAPH_STEPS * math.ceil((options.steps or (3340 if options.gpu else 256)) / GRAPH_STEPS)
    starts = [each.submit(_start, name, output, steps, options) for name, each in workers.items()]
    losses = [start.result() for start in starts]
    if not np.allclose(losses, losses[0], rtol=2e-3):
        raise SystemExit(f"the libraries' losses differ: {losses}")
    turns = [
        [worker.submit(_timed, options).result() for worker in workers.values()]
        for _ in range(1 + options.repeats)
    ]
    medians = np.median(turns[1:], axis=0)
    return {name: round(1e6 * each / steps) for name, each in zip(workers, medians, strict=True)}


def perplexity(options: argparse.Namespace) -> Rows:
    """With the defaults, beside Kneser-Ney of the same order."""
    train, validation, test = options.files
    about = {"task": "language", "validation": validation, "test": test}
    started = _clock(options)
    report = ab.train(train, threads=options.threads, **about).report
    seconds, text = _clock(options) - started, prepare(train, about)
    counts = KneserNey.counted(text.splits.train, 5, len(text.vocabulary), text.vocabulary.end)
    mean = counts.log_probabilities(grams_of(text.splits.test, 5)).mean()
    yield {
        "text": train.name,
        "perplexity": round(report.perplexity, 2),
        "Kneser-Ney 3-gram": round(report.baseline_perplexity, 2),
        "Kneser-Ney 5-gram": round(math.exp(-mean), 2),
        "seconds": round(seconds, 1),
    }


def _one_epoch(tokens: int, words: int, options: argparse.Namespace) -> dict[str, Any]:
    ids = np.r_[made_up_ids(tokens - words, words), np.arange(words)]
    lines = [" ".join(map(str, line)) for line in ids.reshape(-1, 25)]
    machine = {"backend": "cupy" if options.gpu else "native", "threads": options.threads}
    started = _clock(options)
    model = ab.train(lines, task="language", min_count=1, epochs=1, quiet=True, **machine)
    trained = _clock(options)
    model.predict(lines[:800], backend=machine["backend"])
    return {
        "words of text": tokens,
        "vocabulary": words,
        "seconds": round(trained - started, 1),
        "tokens scored a second": int(round(800 * 26 / (_clock(options) - trained), -2)),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000,
    }


def scale(options: argparse.Namespace) -> Rows:
    """A whole run of one epoch with the defaults: reading, training, validation and report."""
    for tokens, words in [(400_000, 10_000), (4_000_000, 10_000), (400_000, 100_000)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as worker:  # for its own peak of memory
            yield worker.submit(_one_epoch, tokens, words, options).result()


SUITES = {suite.__name__: suite for suite in (speed, perplexity, scale)}


def _table(runs: list[tuple[str, dict[str, Any]]]) -> str:
    """Of one suite's runs, each with its machine's name."""
    rows = [
        {"machine": name + ", CPU time" * (run["clock"] == "cpu"), **row}
        for name, run in runs
        for row in run["rows"]
    ]
    names = [*max(rows, key=len)]
    values = ([row.get(name, "") for name in names] for row in rows)
    cells = [[each if isinstance(each, str) else f"{each:,}" for each in row] for row in values]
    return results.markdown_table([names, *cells])


def tables(folder: Path) -> dict[str, str]:
    """For the manual: a table of each suite, over all machines."""
    files = [results.read(path) for path in sorted(folder.glob("language-*.json"))]
    return {
        f"language-{suite}": _table([(f["machine"]["name"], f[suite]) for f in files if suite in f])
        for suite in SUITES
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("files", nargs="*", type=Path, help="for perplexity")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--softmax", nargs="+", choices=SOFTMAXES, default=list(SOFTMAXES))
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    parser.add_argument("--steps", type=int, help="of a timed epoch")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, default=results.DEFAULT_FOLDER)
    options = parser.parse_args(arguments)
    if len(options.files) != 3 * (options.suite == "perplexity"):
        parser.error("perplexity takes three files, and the others none")

    machine, rows = results.describe_machine(options.gpu), list(SUITES[options.suite](options))
    measured = {"date": results.now(), "clock": options.clock, "rows": rows}
    print(_table([(machine["name"], measured)]))
    path = options.out / f"language-{results.slug(machine['name'])}.json"
    results.write(path, results.read(path) | {"machine": machine, options.suite: measured})


if __name__ == "__main__":
    main()
