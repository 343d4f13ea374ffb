"""The net and the settings that a text gets by default. experiments/language.py measures them."""

import math
from typing import Any

RATE, EPOCHS, MOST_EPOCHS, LEAST_STEPS = 0.006, 5, 30, 2000
SAMPLES = 1000  # of the softmax. With over twice as many words, sampling pays


def recipe(tokens: int, words: int, order: int, width: int) -> dict[str, Any]:
    bunch_size = 32 if tokens < 10_000 else 128 if tokens < 100_000 else 256
    steps = math.ceil(tokens / bunch_size)  # of an epoch
    # A small text is soon learned by heart. In a large one, a word must outlast an epoch's decay.
    decay = min(6 / math.sqrt(steps), 2.5 / (RATE * steps), 1.0)
    samples = f"/{SAMPLES}" * (words > 2 * SAMPLES)
    return {
        "topology": f"{order - 1} inputs {words}x{width} embedding 256 relu {words}{samples} tied",
        "optimizer": "adamw",
        "learning_rate": RATE,
        "weight_decay": float(f"{decay:.2g}"),
        "schedule": "cosine",
        "warmup": 0.1,
        "bunch_size": bunch_size,
        "dropout": 0.1,
        "epochs": min(MOST_EPOCHS, max(EPOCHS, LEAST_STEPS // steps)),
    }
