"""A small problem and a trainer with every feature on, for the tests of fit and checkpoints."""

import numpy as np

import april_bp as ab
from april_bp.training.loop import Loop

TOPOLOGY = "6 inputs 9 tanh 3 softmax"


def blobs(rows=60, seed=0, spread=1.0):
    """Three classes around three corners."""
    labels = np.arange(rows) % 3
    x = spread * np.random.default_rng(seed).normal(size=(rows, 6)) + 2 * np.eye(3, 6)[labels]
    return ab.Dataset(x.astype(np.float32), labels)


def plain_trainer(backend="numpy", optimizer=None, topology=TOPOLOGY, **options):
    options = {"bunch_size": 8} | options
    return ab.Trainer(ab.MLP(topology), optimizer or ab.SGD(0.05, 0.5), backend=backend, **options)


def rich_trainer(backend="numpy", **changes):
    """Everything that has state or randomness is switched on."""
    options = {
        "optimizer": ab.AdamW(0.02),
        "schedule": ab.schedules.Cosine(epochs=6, warmup=0.7),
        "dropout": 0.2,
        "input_noise": 0.1,
        "label_smoothing": 0.05,
        "class_weight": {1: 2.0},
        "seed": 3,
    }
    return plain_trainer(backend, **options | changes)


def weights_of(trainer):
    return np.concatenate([array.ravel() for pair in trainer.net.get_weights() for array in pair])


def figures_of(history):
    """All of a history but its timings."""
    return [vars(record) | {"seconds": 0} for record in history], history.best_epoch


def during_stretch(monkeypatch, number, action):
    """Make stretches three steps long, and call `action` inside the one with this number."""
    run, calls = Loop.run, []

    def counting_run(*arguments):
        calls.append(None)
        if len(calls) == number:
            action()
        return run(*arguments)

    monkeypatch.setattr(Loop, "stretch_steps", 3)
    monkeypatch.setattr(Loop, "run", counting_run)
