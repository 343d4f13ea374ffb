"""Trains dense nets here and in another checkout, in turns, and compares their bits and speed.

    git worktree add ../release COMMIT && (cd ../release && python setup.py build_ext --inplace)
    python -m experiments.against_release ../release [--backend cupy]

It fails if any weight differs. Only public names are used, so any release can take part.
"""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

STANDARD = "784 inputs 256 tanh 128 tanh 10 softmax"
SMALL = "54 inputs 64 tanh 32 tanh 7 softmax"
# topology, bunch size, rows, whether it has AdamW and every kind of noise, fused
CASES = [
    *((STANDARD, size, min(60_000, 3000 * size), False, True) for size in (1, 8, 32, 128, 1024)),
    (SMALL, 32, 60_000, False, True),
    (SMALL, 32, 1000, False, True),
    (STANDARD, 32, 20_000, True, True),
    (STANDARD, 32, 5000, True, False),
    (SMALL, 32, 10_000, False, False),
]


def serve(backend: str) -> None:
    """For each case's number on standard input, train an epoch and print its time and weights."""
    import numpy as np

    import april_bp as ab

    current = None
    for line in sys.stdin:
        if current != (case := CASES[int(line)]):
            topology, size, rows, is_rich, fused = current = case
            random = np.random.RandomState(0)
            x = random.rand(rows, int(topology.split()[0])).astype(np.float32)
            data = ab.Dataset(x * (x > 0.81) if topology == STANDARD else x, x[:, :7].argmax(1))
            noise = {"dropout": 0.1, "input_noise": 0.1, "label_smoothing": 0.1} if is_rich else {}
            optimizer = ab.AdamW() if is_rich else ab.SGD(0.002, 0.5, 1e-6)
            options = {"bunch_size": size, "backend": backend, "fused": fused, **noise}
            trainer = ab.Trainer(ab.MLP(topology), optimizer, **options)
        started = time.perf_counter()
        trainer.train_epoch(data)
        seconds = time.perf_counter() - started
        weights = b"".join(array.tobytes() for pair in trainer.net.get_weights() for array in pair)
        print(seconds, hashlib.sha256(weights).hexdigest(), flush=True)


def environment(checkout: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}


def take_turn(worker: subprocess.Popen[str], case: int) -> tuple[float, str]:
    print(case, file=worker.stdin, flush=True)
    seconds, weights = worker.stdout.readline().split()
    return float(seconds), weights


def time_command(checkout: Path) -> tuple[float, str]:
    command = [sys.executable, "-P", "-m", "april_bp", "train", "digits", "--quiet"]
    started = time.perf_counter()
    shown = subprocess.run(command, env=environment(checkout), capture_output=True, check=True)
    return time.perf_counter() - started, shown.stdout.splitlines()[-1].decode()


def compare(
    name: str, turn: Callable[[Any], tuple[float, str]], sides: list[Any], rounds: int
) -> bool:
    """Print the median of the rounds' ratios, after a round to warm up.

    Each side always follows the other, so both pay for a GPU's change of process.
    """
    results = [[turn(side) for side in sides] for _ in range(rounds + 1)]
    is_same = all(ours[1] == theirs[1] for ours, theirs in results)
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in results[1:])
    seconds = statistics.median(ours[0] for ours, _ in results[1:])
    print(
        f"| {name} | {'same' if is_same else 'DIFFERENT'} | {seconds:.4f} | {ratio:.3f} |",
        flush=True,
    )
    return is_same


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("release", type=Path, nargs="?", help="a checkout with its extension built")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.backend)
    if not (arguments.release and (arguments.release / "april_bp").is_dir()):
        parser.error("name the folder of the other checkout")
    checkouts, rounds = [Path(__file__).parents[1], arguments.release.resolve()], arguments.rounds
    command = [sys.executable, "-P", __file__, "--serve", "--backend", arguments.backend]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    print("| case | bits | seconds | time over the release's |\n| --- | --- | --: | --: |")
    with ExitStack() as stack:
        workers = [subprocess.Popen(command, env=environment(each), **pipes) for each in checkouts]
        workers, verdicts = list(map(stack.enter_context, workers)), []
        for case, (topology, size, rows, is_rich, fused) in enumerate(CASES):
            name = f"{'-'.join(topology.split()[::2])}, bunch {size}, {rows:,} rows"
            name += ", AdamW and noise" * is_rich + ", fused=False" * (not fused)
            verdicts.append(compare(name, partial(take_turn, case=case), workers, rounds))
    if arguments.backend == "native":
        verdicts.append(compare("april-bp train digits", time_command, checkouts, rounds))
    sys.exit(0 if all(verdicts) else "The weights differ.")


if __name__ == "__main__":
    main()
