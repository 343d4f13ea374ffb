"""What a release stored, and how that was made. Only public names are used here.

Run from a checkout of a release, `python path/to/release_samples.py FOLDER` writes its samples.
"""

import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import april_bp as ab

# The baseline instruction set has no fused multiply-add for a compiler to use or leave, so its
# bits are the same on every x86-64 machine.
PORTABLE = {"APRIL_BP_SIMD": "baseline"}
GRID = {"optimizer": ["sgd", "adamw"], "dropout": [0.1]}
SWEEP = {"hidden": 3, "epochs": 2, "backend": "numpy"}
RUN = {"target": "kind", "hidden": 4, "epochs": 6, "backend": "numpy", "quiet": True}


def arrays(rows=90, inputs=6, density=1.0, seed=0):
    random = np.random.RandomState(seed)
    x = random.uniform(-1, 1, (rows, inputs)) * (random.uniform(size=(rows, inputs)) < density)
    return x.astype(np.float32), x[:, :3].argmax(axis=1)


def table():
    x, y = arrays()
    return {
        "length": x[:, 0] * 10,
        "width": x[:, 1],
        "colour": np.array(["red", "green"])[(x[:, 2] > 0).astype(int)],
        "kind": np.array(["ash", "birch", "cedar"])[y],
    }


def flat_weights(net):
    return np.concatenate([array.ravel() for pair in net.get_weights() for array in pair])


def full_trainer(backend="numpy", topology="6 inputs 9 tanh 5 gelu 3 softmax", **options):
    options = {
        "schedule": ab.schedules.Cosine(epochs=6, warmup=0.7),
        "dropout": 0.2,
        "input_noise": 0.1,
        "label_smoothing": 0.05,
        "class_weight": {1: 2.0},
        "bunch_size": 8,
        "seed": 3,
    } | options
    return ab.Trainer(ab.MLP(topology, seed=1), ab.AdamW(0.02), backend=backend, **options)


def trained_weights(backend):
    """Return the weights after some training, for each of the native kernels' ways to work."""
    sgd, wide = ab.SGD(0.02, 0.9, 1e-4), "40 inputs 70 relu 3 softmax"
    runs = {
        "everything": (full_trainer(backend), arrays()),
        "two threads": (full_trainer(backend, wide, threads=2), arrays(inputs=40)),
        "rare inputs": (
            ab.Trainer(ab.MLP(wide), sgd, bunch_size=1, backend=backend, threads=1),
            arrays(inputs=40, density=0.1),
        ),
        "values": (
            ab.Trainer(ab.MLP("6 inputs 8 silu 2 linear"), sgd, loss="huber", backend=backend),
            (arrays()[0], arrays()[0][:, :2] ** 2),
        ),
    }
    for trainer, data in runs.values():
        for _ in range(3):
            trainer.train_epoch(ab.Dataset(*data))
    return {name: flat_weights(trainer.net) for name, (trainer, _) in runs.items()}


def fit(trainer, **arguments):
    validation = ab.Dataset(*arrays(30, seed=1))
    return trainer.fit(ab.Dataset(*arrays()), validation=validation, epochs=6, **arguments)


def estimators():
    from april_bp.sklearn import MLPClassifier, MLPRegressor

    options = {"batch_size": 16, "random_state": 0, "backend": "numpy", "dropout": 0.1}
    return MLPClassifier((5,), **options), MLPRegressor(hidden_layer_sizes=4, **options)


def go_on(estimator):
    x, y = arrays()
    classes = {"classes": [0, 1, 2]} if hasattr(estimator, "predict_proba") else {}
    return estimator.partial_fit(x, y, **classes)


def _objects(sweep):
    trainer = full_trainer()
    history = fit(trainer, callbacks=[lambda record: record.epoch == 2])
    model = ab.train(table(), **RUN)
    names = ("Constant", "Step", "InverseScaling", "Cosine", "Plateau")
    try:
        ab.MLP("nonsense")
    except ab.AprilError as caught:
        error = caught
    return {
        "trainer": trainer,
        "history": history,
        "evaluation": trainer.evaluate(ab.Dataset(*arrays())),
        "execution": trainer.execution,
        "net": ab.MLP("6 inputs 4 relu 3 softmax", seed=2),
        "bare model": ab.Model(ab.MLP("6 inputs 2 linear")),
        "model": model,
        "regression": ab.train(table(), **RUN | {"target": "length"}),
        "report": model.evaluate(table()),
        "splits": ab.datasets.Splits(ab.Dataset(*arrays(9), np.arange(9))),
        "optimizers": [ab.SGD(0.1, 0.5, nesterov=True), ab.AdamW(0.1, beta2=0.9)],
        "schedules": [getattr(ab.schedules, name)(warmup=1) for name in names],
        "estimators": [go_on(estimator) for estimator in estimators()],
        "sweep": sweep,
        "errors": [error, ab.DivergedError("x"), ab.TrainingWarning("x"), ab.DataWarning("x")],
    }


def _interrupted_run(folder):
    """Stop `ab.train` in its third epoch, as Ctrl-C would."""
    whole = ab.Trainer.fit

    def interrupted(trainer, *data, **arguments):
        stop = [lambda record: record.epoch == 2 and trainer.interrupt()]
        return whole(trainer, *data, **arguments, callbacks=stop)

    ab.Trainer.fit = interrupted
    with suppress(KeyboardInterrupt):
        ab.train(table(), out=folder, **RUN)
    ab.Trainer.fit = whole


def write(folder):
    os.environ.update(PORTABLE)
    folder.mkdir(parents=True)
    sweep = ab.sweep(table(), GRID, out=folder / "sweep", target="kind", **SWEEP)
    objects = _objects(sweep)
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    _interrupted_run(folder / "run")
    # So short a budget ends the run after its first stretch, in mid-epoch.
    slow = full_trainer("native", bunch_size=1, threads=1)
    long = ab.Dataset(*arrays(400))
    slow.fit(long, epochs=2, time_budget=1e-9, checkpoint=folder / "checkpoint.safetensors")
    whole = full_trainer("native", bunch_size=1, threads=1)
    whole.fit(long, epochs=2)
    fit(objects["trainer"])
    results = trained_weights("native") | {
        "checkpoint": flat_weights(whole.net),
        "run": flat_weights(objects["model"].net),
        "trainer": flat_weights(objects["trainer"].net),
        "probabilities": objects["model"].predict_proba(table()),
        "lengths": objects["regression"].predict(table()),
        "estimators": [go_on(each).coefs_[0][:, :4] for each in objects["estimators"]],
    }
    np.savez_compressed(folder / "results.npz", **results)
    for made_anew in ("**/*.lock", "sweep/report.html", "sweep/results.csv"):
        for path in folder.glob(made_anew):
            path.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
