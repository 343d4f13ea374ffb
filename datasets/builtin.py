"""The data sets that are known by name, and the settings that train each of them well."""

import os
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from april_bp.core import checks
from april_bp.core.errors import FormatError, StorageError
from april_bp.core.files import PathLike, as_path, reading

from .dataset import Dataset
from .mnist import FASHION_MNIST, MNIST, load_published
from .readers.compression import inflated
from .source import Splits

DIGITS_FILE = Path(__file__).parent / "embedded" / "digits.csv.gz"
TILE, SHEET_ROWS, SHEET_TRAINING_ROWS = 16, 100, 80  # APRIL's sheet has ten tiles in each row


def _xor(root: Path) -> Splits:
    rows = Dataset(np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32), np.array([0, 1, 1, 0]))
    return Splits(rows, test=rows)  # the four rows are all that there is


def _digits(root: Path) -> Splits:
    with inflated(DIGITS_FILE) as file:
        table = np.loadtxt(file, delimiter=",", dtype=np.int64)
    pixels, labels = table[:, :-1].astype(np.float32) / 16, table[:, -1]
    # Of every five images of a digit, three train, one validates and one tests.
    turn = np.empty(len(labels), int)
    for digit in range(10):
        turn[labels == digit] = np.arange(np.count_nonzero(labels == digit)) % 5
    return Splits(
        *(Dataset(pixels[rows], labels[rows]) for rows in (turn < 3, turn == 3, turn == 4))
    )


def _april_digits(root: Path) -> Splits:
    from PIL import Image

    path = root / "april" / "digits.png"
    if not os.path.isfile(path):
        raise StorageError(
            f"april-digits needs {path}. Copy digits.png of the digits task from "
            "https://github.com/april-org/april-ann there, or name a folder that holds "
            "april/digits.png with --data-dir, data_dir=, root= or APRIL_BP_DATA"
        )
    size = (10 * TILE, SHEET_ROWS * TILE)
    with reading(path) as file:
        try:
            image = Image.open(file, formats=["PNG"])
            if image.size != size:
                raise ValueError(f"it has {image.width} x {image.height} pixels")
            sheet = np.asarray(image.convert("L"), np.float32)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise FormatError(
                f"{path} is not APRIL's sheet, a PNG of {size[0]} x {size[1]} pixels: {error}"
            ) from error
    tiles = sheet.reshape(SHEET_ROWS, TILE, 10, TILE).swapaxes(1, 2).reshape(-1, TILE * TILE)
    patterns, labels = 1 - tiles / 255, np.tile(np.arange(10), SHEET_ROWS)
    cut = 10 * SHEET_TRAINING_ROWS
    return Splits(Dataset(patterns[:cut], labels[:cut]), Dataset(patterns[cut:], labels[cut:]))


class _Builtin(NamedTuple):
    read: Callable[[Path], Splits]
    defaults: Mapping[str, Any]


def _sgd(topology: str, rate: float, momentum: float, epochs: int) -> dict[str, Any]:
    return {
        "topology": topology,
        "bunch_size": 32,
        "learning_rate": rate,
        "momentum": momentum,
        "epochs": epochs,
    }


_IMAGE_NET, _IMAGE = "784 inputs 256 tanh 128 tanh 10 softmax", {"image": (28, 28)}
_BUILTINS = {
    "xor": _Builtin(_xor, _sgd("2 inputs 8 tanh 1 logistic", 0.2, 0.9, 100) | {"bunch_size": 4}),
    "digits": _Builtin(
        _digits,
        _sgd("64 inputs 128 relu 10 softmax", 0.03, 0.9, 30)
        | {"input_noise": 0.1, "label_smoothing": 0.1, "image": (8, 8)},
    ),
    "april-digits": _Builtin(
        _april_digits,
        _sgd("256 inputs 256 relu 10 softmax", 0.01, 0.9, 30) | {"image": (TILE, TILE)},
    ),
    "mnist": _Builtin(partial(load_published, MNIST), _sgd(_IMAGE_NET, 0.02, 0.02, 20) | _IMAGE),
    "fashion-mnist": _Builtin(
        partial(load_published, FASHION_MNIST), _sgd(_IMAGE_NET, 0.01, 0.02, 20) | _IMAGE
    ),
}
NAMES = tuple(_BUILTINS)


def load(name: str, root: PathLike | None = None) -> Splits:
    """Return the parts of a built-in data set, with inputs from 0 to 1.

    Sets that do not ship with the package are read from a folder under `root`, which defaults to
    APRIL_BP_DATA and then to ~/.cache/april_bp. MNIST and Fashion-MNIST are downloaded if absent.
    """
    builtin = _BUILTINS[checks.choice("data set", name, NAMES)]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "april_bp")
    if root is None:
        root = os.environ.get("APRIL_BP_DATA") or cache
    return builtin.read(as_path(root))


def defaults(name: str) -> Mapping[str, Any]:
    """Return a built-in data set's default settings, under their Python names."""
    return dict(_BUILTINS[checks.choice("data set", name, NAMES)].defaults)


def is_builtin(data: object) -> bool:
    """Whether `data` names a built-in set. A file of that name comes first."""
    if not isinstance(data, str) or os.path.isfile(as_path(data)):
        return False
    if data not in NAMES and not os.path.lexists(as_path(data)):
        similar = get_close_matches(data.lower(), NAMES, n=1)
        hint = f" (did you mean {similar[0]!r}?)" if similar else ""
        raise StorageError(
            f"there is no file or data set {data!r}{hint}; the data sets are {', '.join(NAMES)}"
        )
    return data in NAMES
