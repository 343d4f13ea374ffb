"""Recurrent nets whose sizes fall on both sides of every kernel's tiles."""

from tests.trajectories import OPTIMIZERS, Case

BRIEF = {"rows": 13, "epochs": 2, "bunch_size": 5}
STACKED = Case(
    "3 inputs 20 lstm 7 gru 9 tanh 3 softmax",
    optimizer=OPTIMIZERS["adamw"],
    labels=True,
    weighted=True,
    dropout=(0.2, 0.1, 0.3),
    input_noise=0.1,
    clip_norm=0.3,
    steps=6,
    **BRIEF,
)
SMALL_CASES = [
    STACKED,
    Case("5 inputs 35 gru 18 lstm 2 linear", steps=37, rows=3, epochs=1, bunch_size=2),
    Case("1 inputs 1 gru 1 linear", steps=1, rows=3, bunch_size=1),
    Case("2 inputs 8 lstm 1 logistic", steps=9, sliding=2, **BRIEF),
]
# These fill a GPU block's registers, and the first spills.
FULL_CASE = Case("4 inputs 128 lstm 128 gru 2 linear", steps=11, rows=2, epochs=1, bunch_size=2)
CASES = [
    *SMALL_CASES,
    FULL_CASE,
    Case("16 inputs 64 gru 2 softmax", steps=70, rows=70, epochs=1, bunch_size=32, labels=True),
    Case("70 inputs 64 lstm 101 lstm 2 softmax", steps=20, rows=40, epochs=1, bunch_size=27),
    Case("6 inputs 150 gru 130 lstm 2 linear", steps=5, **BRIEF),
]
