import json

import pytest

from experiments.spiking.__main__ import main
from experiments.spiking.network import NEURONS, build, describe


def test_the_reference_network_fires_as_stated():
    net = build(describe(NEURONS), backend="native")
    net.run(200)
    assert net.run(500).counts.mean() / 500 == pytest.approx(0.017, abs=0.001)


@pytest.mark.parametrize(
    ("suite", "rows"), [("scale", 3), pytest.param("gpu", 4, marks=pytest.mark.gpu)]
)
def test_a_suite_stores_what_it_measured(suite, rows, tmp_path):
    main([suite, "--neurons", "200", "--steps", "300", "--repeats", "1", "--out", str(tmp_path)])
    [path] = tmp_path.iterdir()
    measured = json.loads(path.read_text())[suite]["rows"]
    assert len(measured) == rows
    assert all(row["us_per_step"] > 0 and row["percent_firing"] > 0.3 for row in measured)
