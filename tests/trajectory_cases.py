"""The cases that every backend must follow.

They are drawn from the tables of formulas, so a new activation, loss or rule is tested unasked.
A GPU compiles a kernel for each case, so each one covers several features at once.
"""

from dataclasses import replace
from itertools import cycle, product

import april_bp as ab
from april_bp.backends.formulas import ACTIVATIONS, ELEMENTWISE_LOSSES, RULES
from tests.trajectories import OPTIMIZERS, Case

ENDINGS = [
    ("softmax", "cross_entropy"),
    ("logistic", "cross_entropy"),
    *product(["softmax", *ACTIVATIONS], ELEMENTWISE_LOSSES),
    ("exp", "poisson"),
]

# One to five layers, with widths on both sides of a vector, a warp and a tile.
WIDTHS = [
    (13, 17, 5),
    (33, 65, 15, 3),
    (7, 2),
    (64, 16, 31, 9, 10),
    (130, 63, 17),
    (5, 3, 129, 1, 7, 4),
    (1, 33, 2),
    (47, 128, 64, 16),
    (19, 6, 33),
    (17, 48, 127, 6),
    (65, 20, 11, 35, 2),
]
BUNCH_SIZES = [8, 1, 32, 5, 13, 2, 17]


def _formula_cases():
    # The cycles' lengths share no factor, so the features meet in ever new combinations.
    hidden, widths, bunch_sizes = cycle(ACTIVATIONS), cycle(WIDTHS), cycle(BUNCH_SIZES)
    rules = list(RULES)
    for index, (output, loss) in enumerate(ENDINGS):
        inputs, *inner, outputs = next(widths)
        layers = "".join(f"{width} {next(hidden)} " for width in inner)
        yield Case(
            f"{inputs} inputs {layers}{outputs} {output}",
            loss,
            OPTIMIZERS[rules[(index + index // len(rules)) % len(rules)]],
            bunch_size=next(bunch_sizes),
            density=0.15 if index % 4 in (0, 1) else 1.0,
            labels=index % 5 in (0, 3) and loss != "huber",
            weighted=index % 2 == 1,
            dropout=0.25 if index % 5 in (0, 1) and inner else 0.0,
            input_noise=0.2 if index % 4 == 1 else 0.0,
            label_smoothing=0.1 if loss == "cross_entropy" else 0.0,
        )


FORMULA_CASES = list(_formula_cases())

STANDARD = "784 inputs 256 tanh 128 tanh 10 softmax"
EVERYTHING = Case(
    "70 inputs 67 gelu 35 relu 5 softmax",
    optimizer=OPTIMIZERS["adamw"],
    density=0.2,
    labels=True,
    weighted=True,
    dropout=(0.1, 0.4),
    input_noise=0.1,
    label_smoothing=0.2,
)
PLAIN = Case("12 inputs 20 tanh 3 softmax", labels=True)
# `native` puts off the steps of unused inputs. One bunch here is dense, and needs them all.
RARE_INPUTS = Case(
    "150 inputs 200 tanh 4 softmax", None, OPTIMIZERS["nesterov"], 2, density=0.05, labels=True
)

SHAPE_CASES = [
    PLAIN,
    EVERYTHING,
    Case(STANDARD, bunch_size=1, rows=12, epochs=2, density=0.19, labels=True),
    Case(STANDARD, bunch_size=32, rows=75, epochs=2, density=0.19, labels=True),
    # A bunch larger than the data; a single row; a last bunch of one row; no short bunch.
    Case("9 inputs 18 silu 1 logistic", bunch_size=1000, rows=23, epochs=10),
    Case("1 inputs 1 linear", optimizer=ab.SGD(0.05, bunch_scale="sum"), rows=1, epochs=10),
    Case("31 inputs 257 bipolar 130 softmax", bunch_size=16, rows=49, labels=True),
    Case("300 inputs 40 leaky_relu 1 linear", "mae", ab.SGD(0.003), rows=64, density=0.02),
    RARE_INPUTS,
    replace(RARE_INPUTS, optimizer=OPTIMIZERS["momentum"], bunch_size=3),
    Case("11 inputs 21 tanh 1 exp", None, OPTIMIZERS["adamw"], 19, weighted=True),
    Case("6 inputs 9 logistic 35 exp", None, OPTIMIZERS["nesterov"], 3, rows=20),
    Case("11 inputs 21 tanh 1 linear", "quantile", bunch_size=19, weighted=True, quantile=0.9),
    Case("6 inputs 35 linear", "quantile", OPTIMIZERS["adamw"], 3, rows=20, quantile=0.2),
    # Rare inputs must go on decaying and coasting in the steps that do not see them.
    Case("200 inputs 24 tanh 4 softmax", None, OPTIMIZERS["adamw"], 1, density=0.02, labels=True),
]

LARGE_BUNCH_CASES = [
    Case(STANDARD, bunch_size=128, rows=300, epochs=2, density=0.19, labels=True, dropout=0.2),
    Case("45 inputs 70 relu 9 logistic", None, OPTIMIZERS["adamw"], 67, rows=150, weighted=True),
    Case("530 inputs 300 silu 3 linear", None, OPTIMIZERS["nesterov"], 520, rows=1100, epochs=2),
]

WINDOW_CASES = [
    Case("24 inputs 33 tanh 3 softmax", labels=True, sliding=1),
    Case("24 inputs 70 silu 2 linear", bunch_size=32, weighted=True, input_noise=0.1, sliding=4),
    Case("21 inputs 1 logistic", None, OPTIMIZERS["adamw"], 1, sliding=3),
]

EMBEDDED = Case("3 inputs 40x16 embedding 70 tanh 5 softmax", labels=True, dropout=0.2)
EMBEDDING_CASES = [
    EMBEDDED,
    Case("4 inputs 500x64 embedding 256 silu 10 softmax", bunch_size=32, rows=75, labels=True),
    Case("5 inputs 300x13 embedding 130 gelu 97 tanh 3 linear", None, OPTIMIZERS["adamw"], 1, 23),
    Case(
        "2 inputs 3x70 embedding 4 logistic", None, OPTIMIZERS["nesterov"], 130, 300, weighted=True
    ),
    Case("1 inputs 1x1 embedding 2 softmax", None, OPTIMIZERS["adamw"], labels=True),
    Case(
        "7 inputs 900x4 embedding 20 tanh 3 softmax", None, OPTIMIZERS["adamw"], 200, 450, sliding=1
    ),
    # `native` skips the zeros among the deltas of a ReLU layer behind an embedding.
    Case("3 inputs 60x29 embedding 150 relu 3 softmax", bunch_size=71, rows=90, epochs=2),
    Case("2 inputs 60x64 embedding 21 relu 3 linear", None, OPTIMIZERS["adamw"], 17, dropout=0.2),
    Case("1 inputs 9x300 embedding 8 tanh 2 linear", bunch_size=40, epochs=2),
    Case("21 inputs 2x40x8 embedding 70 relu 5 softmax", labels=True, dropout=0.2),
    Case("4 inputs 1x9x16 embedding 2 linear", optimizer=ab.AdamW(0.01)),
]

CASES = [*FORMULA_CASES, *SHAPE_CASES, *LARGE_BUNCH_CASES, *WINDOW_CASES, *EMBEDDING_CASES]
