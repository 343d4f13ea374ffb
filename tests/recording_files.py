"""Small recordings in which one channel tells the class, and the files that hold them."""

import edfio
import numpy as np

CHANNELS, RATE = ["Fz", "Oz"], 64


def rhythms(count=24, steps=32, rate=RATE, seed=0):
    """Return (count, steps, 2) values and their labels. "fast" has 12 Hz in Oz, and "slow" 4."""
    random, seconds = np.random.default_rng(seed), np.arange(steps) / rate
    y = np.resize(["slow", "fast"], count)
    x = random.normal(0, 0.2, (count, steps, 2))
    turns = np.where(y == "fast", 12, 4)[:, None] * seconds + random.random((count, 1))
    x[:, :, 1] += np.sin(2 * np.pi * turns)
    return x * [1, 20] + [0, 100], y


def write_ts(path, series, labels=None, tag="@classLabel true fast slow"):
    lines = [
        ":".join(",".join(f"{value:.4f}" for value in channel) for channel in each.T)
        for each in series
    ]
    if labels is not None:
        lines = [f"{line}:{label}" for line, label in zip(lines, labels, strict=True)]
    path.write_text("\n".join(["@problemName rhythms", tag, "@data", *lines, ""]))
    return path


def write_edf(path, x, labels, rate=RATE, channels=CHANNELS, unit="uV", subject="X", timed=True):
    """The recordings follow each other, and must fill whole seconds."""
    seconds = x.shape[1] / rate
    signals = [
        edfio.EdfSignal(x[:, :, at].ravel(), rate, label=name, physical_dimension=unit)
        for at, name in enumerate(channels)
    ]
    marks = [
        edfio.EdfAnnotation(at * seconds, seconds if timed else None, str(label))
        for at, label in enumerate(labels)
    ]
    path.parent.mkdir(exist_ok=True)
    edfio.Edf(signals, patient=edfio.Patient(code=subject), annotations=marks).write(path)
    return path
