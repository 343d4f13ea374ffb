"""Recipes for accurate nets on MNIST and Fashion-MNIST, which use no pixel's position.

    python -m experiments.recipes --out experiments/results

Each candidate is trained on the training part and measured on the validation part. The best is
then trained again on both parts, and that net alone is scored on the test part.
"""

import argparse
import json
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import april_bp as ab

QUICK_ROWS = 1000


@dataclass(frozen=True)
class Recipe:
    """Two hidden layers, trained by AdamW with a warm-up and a cosine schedule."""

    input_noise: float
    dropout: float
    epochs: int
    activation: str = "relu"
    learning_rate: float = 0.002
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    pixel_power: float = 1.0  # below 1, faint pixels count for more
    width: int = 1024
    bunch_size: int = 256
    warmup: float = 2.0


CANDIDATES = {
    "mnist": [
        Recipe(input_noise=0.4, dropout=0.1, epochs=100),
        Recipe(input_noise=0.55, dropout=0.05, epochs=100),
        Recipe(input_noise=0.5, dropout=0.1, epochs=100, activation="gelu", weight_decay=0.15),
        Recipe(input_noise=0.5, dropout=0.0, epochs=100, pixel_power=0.5, weight_decay=0.1),
    ],
    "fashion-mnist": [
        Recipe(input_noise=0.05, dropout=0.3, epochs=60, learning_rate=0.001),
        Recipe(input_noise=0.1, dropout=0.2, epochs=60, learning_rate=0.001, pixel_power=0.5),
        Recipe(input_noise=0.15, dropout=0.2, epochs=60, activation="gelu", pixel_power=0.5),
    ],
}


def rescaled(parts: list[ab.Dataset], power: float) -> list[ab.Dataset]:
    """Raise the pixels to a power, and centre all parts on the first one's mean."""
    pixels = [part.x**power for part in parts]
    mean = pixels[0].mean(axis=0, dtype=np.float64).astype(np.float32)
    return [ab.Dataset(x - mean, part.y) for x, part in zip(pixels, parts, strict=True)]


def make_trainer(recipe: Recipe, arguments: argparse.Namespace) -> ab.Trainer:
    hidden = f"{recipe.width} {recipe.activation}"
    return ab.Trainer(
        ab.MLP(f"784 inputs {hidden} {hidden} 10 softmax", seed=arguments.seed),
        ab.AdamW(recipe.learning_rate, weight_decay=recipe.weight_decay),
        bunch_size=recipe.bunch_size,
        schedule=ab.schedules.Cosine(warmup=recipe.warmup, floor=0.0),
        dropout=recipe.dropout,
        input_noise=recipe.input_noise,
        label_smoothing=recipe.label_smoothing,
        seed=arguments.seed,
        backend=arguments.backend,
        precision=arguments.precision,
    )


def train_and_score(
    trainer: ab.Trainer, recipe: Recipe, train: ab.Dataset, held_out: ab.Dataset
) -> dict[str, Any]:
    history = trainer.fit(train, epochs=recipe.epochs)
    score = trainer.evaluate(held_out)
    return {
        "settings": asdict(recipe),
        "training_rows": len(train),
        "error": score.error,
        "loss": score.loss,
        "seconds": sum(record.seconds for record in history),
        "execution": str(trainer.execution),
    }


def validate(
    recipes: list[Recipe], parts: list[ab.Dataset], arguments: argparse.Namespace
) -> list[dict[str, Any]]:
    """Train every candidate: all at once on a GPU, and in turn on a CPU."""
    data = {power: rescaled(parts, power) for power in {recipe.pixel_power for recipe in recipes}}
    trainers = [make_trainer(recipe, arguments) for recipe in recipes]
    at_once = len(recipes) if trainers[0].execution.backend == "cupy" else 1
    with ThreadPoolExecutor(at_once) as pool:
        jobs = [
            pool.submit(train_and_score, trainer, recipe, *data[recipe.pixel_power])
            for trainer, recipe in zip(trainers, recipes, strict=True)
        ]
        try:
            return [job.result() for job in jobs]
        except BaseException:
            for trainer in trainers:
                trainer.interrupt()
            raise


def run(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    started = time.perf_counter()
    data, recipes = ab.datasets.load(name, root=arguments.data_dir), CANDIDATES[name]
    parts = [part for part in (data.train, data.validation, data.test) if part is not None]
    if arguments.quick:
        parts = [ab.Dataset(part.x[:QUICK_ROWS], part.y[:QUICK_ROWS]) for part in parts]
        recipes = [replace(r, width=32, bunch_size=32, epochs=3, warmup=0.5) for r in recipes]
    train, validation, test = parts

    results = validate(recipes, [train, validation], arguments)
    for result in results:
        print(f"{name}: validation error {result['error']:.2%} with {result['settings']}")
    best = min(range(len(recipes)), key=lambda i: (results[i]["error"], results[i]["loss"]))

    winner = recipes[best]
    both = ab.Dataset(np.vstack([train.x, validation.x]), np.hstack([train.y, validation.y]))
    final = train_and_score(
        make_trainer(winner, arguments), winner, *rescaled([both, test], winner.pixel_power)
    )
    print(f"{name}: test error {final['error']:.2%} with candidate {best + 1}", flush=True)
    return {
        "data": name,
        "quick": arguments.quick,
        "seed": arguments.seed,
        "precision": arguments.precision,
        "versions": {"april_bp": ab.__version__, "python": platform.python_version()},
        "validation": results,
        "test": final,
        "seconds": time.perf_counter() - started,
    }


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--data", nargs="+", choices=list(CANDIDATES), default=list(CANDIDATES))
    parser.add_argument("--data-dir", help="the folder that holds mnist/ and fashion-mnist/")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="small nets on a few rows")
    arguments = parser.parse_args(command_line)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.data:
        text = json.dumps(run(name, arguments), indent=2)
        (arguments.out / f"recipe-{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
