"""The work that is timed, the same for every library: its data, first weights and right answer."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import april_bp as ab

Array: TypeAlias = NDArray[Any]

STANDARD = (784, 256, 128, 10)
MNIST_DENSITY = 0.19


class Rates(NamedTuple):
    learning_rate: float
    momentum: float
    weight_decay: float


# The parameter study's trials for one bunch size.
STUDY_BUNCH_SIZES = (1, 4, 8, 16, 32, 64, 96, 128, 256, 512, 1024)
STUDY_RATES = tuple(
    Rates(*rates) for rates in product((0.01, 0.02, 0.04), (0.0, 0.02), (0.0, 1e-6))
)


@dataclass(frozen=True)
class Case:
    """A net with softmax and cross-entropy, and what is done with it."""

    name: str
    task: str = "train"  # or "predict" (bunch_size rows in a call), "fit" or "command"
    widths: tuple[int, ...] = STANDARD
    bunch_size: int = 32
    inputs: str = "mnist"  # or made-up ones: "dense", or "sparse" with MNIST's share of zeros
    rows: int = 60_000
    rates: tuple[Rates, ...] = (Rates(0.01, 0.02, 1e-6),)  # one for each net that trains at once
    activation: str = "tanh"
    embedding: tuple[int, int] | None = None  # (ids, width), behind inputs that are random ids
    channels: int = 0  # with some, the rows are windows that slide along a made-up series
    as_windows: bool = False  # april_bp gets that series, and not the matrix of its windows
    sequence: int = 0  # with some, a row has so many steps, and `activation` is "gru" or "lstm"
    adamw: ab.AdamW | None = None  # in the place of SGD with `rates`
    dropout: float = 0.0
    epochs: int = 1  # in one timing, for april_bp and JAX. Each counts for its share of the time

    @property
    def steps(self) -> int:
        """The full bunches of an epoch."""
        return self.rows // self.bunch_size

    @property
    def checked_steps(self) -> int:
        return min(self.steps, 16, max(3, 1024 // (self.bunch_size * (self.sequence or 1))))

    @property
    def reads_mnist(self) -> bool:
        return self.inputs == "mnist" and self.task in ("train", "predict")

    def without_decay(self) -> "Case":
        rates = tuple(each._replace(weight_decay=0) for each in self.rates)
        return replace(self, rates=rates, adamw=self.adamw and replace(self.adamw, weight_decay=0))


@dataclass(frozen=True)
class Series:
    """One way of doing a case. Of several with the same name, the fastest is reported."""

    name: str
    library: str = "april_bp"  # or a peer: "sklearn", "torch" or "jax"
    on_gpu: bool = False
    threads: int | None = None
    backend: str = "native"
    fused: bool = True
    precision: str = "float32"
    instruction_set: str | None = None
    graphs: bool = False  # PyTorch's CUDA graphs
    cores: int | None = None  # the process is confined to so many
    copies: int = 1  # processes that run at the same time
    changes: tuple[tuple[str, Any], ...] = ()  # to the case's fields
    seconds: float = 0.15  # a timing takes about so long: part of an epoch, or repeated calls


def topology(widths: tuple[int, ...]) -> str:
    hidden = "".join(f"{width} tanh " for width in widths[1:-1])
    return f"{widths[0]} inputs {hidden}{widths[-1]} softmax"


def new_net(case: Case) -> ab.MLP:
    front = "inputs {}x{} embedding".format(*case.embedding) if case.embedding else "inputs"
    return ab.MLP(topology(case.widths).replace("inputs", front).replace("tanh", case.activation))


def flat_weights(net: ab.MLP) -> list[Array]:
    """Return W1, b1, W2, ..., the order in which every library hands back its weights."""
    return [array for pair in net.get_weights() for array in pair if array.size]


def new_trainer(case: Case, rates: Rates, **options: Any) -> ab.Trainer:
    optimizer = case.adamw or ab.SGD(*rates)
    return ab.Trainer(
        new_net(case), optimizer, bunch_size=case.bunch_size, dropout=case.dropout, **options
    )


def arrays(case: Case) -> tuple[Array, Array]:
    """Return float32 (rows, inputs) and (rows,) labels."""
    inputs, classes = case.widths[0], case.widths[-1]
    if case.embedding:
        ids = np.random.default_rng(0).integers(case.embedding[0], size=(case.rows, inputs))
        return ids.astype(np.float32), ids[:, 0] % classes
    if case.sequence:
        x, y = _arrays(case.inputs, case.rows, case.sequence * inputs, classes)
        return x.reshape(case.rows, case.sequence, inputs), y
    if case.channels:
        x = sliding_window_view(made_up_series(case).ravel(), inputs)[:: case.channels].copy()
        return x, x[:, :classes].argmax(axis=1)
    return _arrays(case.inputs, case.rows, inputs, classes)


def made_up_series(case: Case) -> Array:
    shape = case.rows + case.widths[0] // case.channels - 1, case.channels
    return np.random.default_rng(0).random(shape, np.float32) - np.float32(0.5)


@lru_cache(maxsize=2)
def _arrays(kind: str, rows: int, inputs: int, classes: int) -> tuple[Array, Array]:
    if kind == "mnist":
        mnist = ab.datasets.load("mnist")
        if rows <= len(mnist.train):
            return mnist.train.x[:rows], mnist.train.y[:rows]
        x = np.concatenate([mnist.train.x, mnist.validation.x])
        y = np.concatenate([mnist.train.y, mnist.validation.y])
        return (x, y) if rows == len(x) else (np.resize(x, (rows, inputs)), np.resize(y, rows))
    random = np.random.default_rng(0)
    x = random.random((rows, inputs), np.float32) - np.float32(0.5)
    if kind == "sparse":
        x *= random.random(x.shape, np.float32) < MNIST_DENSITY
    return x, x[:, :classes].argmax(axis=1)


@lru_cache(maxsize=2)
def reference(case: Case) -> list[Array]:
    """Return in float64 the prediction, or the weights after the first `checked_steps` bunches."""
    x, y = arrays(case)
    options = {"backend": "numpy", "precision": "float64"}
    trainers = [new_trainer(case, rates, **options) for rates in case.rates]
    if case.task == "predict":
        return [trainers[0].net.forward(x[: case.bunch_size], backend="numpy")]
    rows = case.checked_steps * case.bunch_size
    for trainer in trainers:
        trainer.train_epoch(ab.Dataset(x[:rows], y[:rows]), shuffle=False)
    return [array for trainer in trainers for array in flat_weights(trainer.net)]


def deviation(case: Case, answer: list[Array]) -> float:
    """Return the worst array's distance from the reference, as a share of what training changed."""
    starts = [0] if case.task == "predict" else flat_weights(new_net(case)) * len(case.rates)
    shares = [
        np.linalg.norm(got - wanted) / np.linalg.norm(wanted - start)
        for got, wanted, start in zip(answer, reference(case), starts, strict=True)
    ]
    return float(np.max(shares))  # unlike max, this keeps a NaN


def allowed_deviation(case: Case, series: Series) -> float:
    # A step's decay is some ten units in the last place of a table's values, and is rounded.
    if case.embedding and not case.adamw:
        return 1e-2
    if series.precision == "bf16":
        return 0.1
    # Adam divides by the gradient's size, so the rounding of one near zero decides its whole step.
    is_rounded = series.precision != "float32"
    if case.adamw:
        return 2e-1 if is_rounded else 2e-2
    return 2e-2 if is_rounded else 2e-4
