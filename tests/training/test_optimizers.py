"""The optimizers against PyTorch: recorded once, and live where it is installed."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import april_bp as ab
from tests import DATA
from tests.small_problem import weights_of

RECORDING = DATA / "pytorch-weights.json"  # `pytorch_weights` of each case
EPOCHS, BUNCH = 10, 8

X = np.sin(np.arange(80.0).reshape(20, 4) ** 2).astype(np.float32)
Y = np.arange(20) % 3
START = [
    (np.cos(np.arange(1.0, n * m + 1) ** 2).reshape(n, m) / 2, np.cos(np.arange(m)) / 4)
    for n, m in [(4, 5), (5, 3)]
]

# Ours, then PyTorch's class and its settings.
CASES = {
    "adamw": (ab.AdamW(), "AdamW", {}),
    "adamw, tuned": (
        ab.AdamW(0.02, beta1=0.8, beta2=0.95, epsilon=1e-3, weight_decay=0.3),
        "AdamW",
        {"lr": 0.02, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.3},
    ),
    "adam": (ab.AdamW(0.01, weight_decay=0, l2=0.1), "Adam", {"lr": 0.01, "weight_decay": 0.1}),
    "nesterov": (
        ab.SGD(0.05, 0.9, bunch_scale="mean", l2=0.01, nesterov=True),
        "SGD",
        {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    ),
}


def pytorch_weights(torch, case):
    _, name, settings = CASES[case]
    w1, b1, w2, b2 = (torch.tensor(a, requires_grad=True) for pair in START for a in pair)
    groups = [{"params": [w1, w2]}, {"params": [b1, b2], "weight_decay": 0}]
    optimizer = getattr(torch.optim, name)(groups, **settings)
    bunches = list(
        zip(torch.tensor(X).double().split(BUNCH), torch.tensor(Y).split(BUNCH), strict=True)
    )
    for x, y in bunches * EPOCHS:
        optimizer.zero_grad()
        logits = torch.tanh(x @ w1 + b1) @ w2 + b2
        torch.nn.functional.cross_entropy(logits, y, label_smoothing=0.1).backward()
        optimizer.step()
    return torch.cat([a.detach().ravel() for a in (w1, b1, w2, b2)]).tolist()


def our_weights(case, **options):
    net = ab.MLP("4 inputs 5 tanh 3 softmax")
    net.set_weights(START)
    trainer = ab.Trainer(net, CASES[case][0], bunch_size=BUNCH, label_smoothing=0.1, **options)
    for _ in range(EPOCHS):
        trainer.train_epoch(ab.Dataset(X, Y), shuffle=False)
    return weights_of(trainer)


@pytest.mark.parametrize("case", CASES)
def test_every_backend_follows_pytorchs_recorded_run(backend, case):
    recorded = json.loads(RECORDING.read_text())[case]
    assert_allclose(our_weights(case, backend=backend), recorded, rtol=0, atol=5e-6)


def test_the_reference_follows_pytorch_itself():
    torch = pytest.importorskip("torch")
    for case in CASES:
        ours = our_weights(case, backend="numpy", precision="float64")
        assert_allclose(ours, pytorch_weights(torch, case), rtol=0, atol=1e-12)
