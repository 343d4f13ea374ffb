"""The Poisson loss and its exp output, from the net to the stored file."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance

import april_bp as ab
from april_bp.core.storage import load_tensors

STORED = Path(__file__).parents[1] / "data" / "exp-model-v2.safetensors"  # 3 * 2 ** x


def test_the_loss_is_half_the_deviance(backend):
    x, y = np.linspace(-20, 20, 41)[:, None], np.arange(41) % 5 * 1.5
    net = ab.load(STORED).net
    assert_allclose(net.forward(x, backend), 3 * 2**x, rtol=1e-5)
    loss = ab.Trainer(net, backend=backend).evaluate(ab.Dataset(x, y)).loss
    assert loss == pytest.approx(mean_poisson_deviance(y, 3 * 2 ** x[:, 0]) / 2, rel=1e-5)


def test_such_a_net_is_stored_as_version_2(tmp_path):
    ab.load(STORED).save(tmp_path / "model")
    with pytest.raises(ab.AprilError, match="has model format 2"):
        load_tensors(tmp_path / "model", "model", 1)


@pytest.mark.parametrize(
    ("layers", "loss", "message"),
    [
        ("1 linear", "poisson", "go together"),
        ("1 exp", "mse", "go together"),
        ("2 exp 1 exp", None, "exp can only be the last"),
        ("1 logistic", "cross_entropy_float32", "unknown loss"),
    ],
)
def test_what_does_not_suit_is_refused(layers, loss, message):
    with pytest.raises(ab.AprilError, match=message):
        ab.Trainer(ab.MLP(f"1 inputs {layers}"), loss=loss)
