"""april-bp simulate"""

import signal

import numpy as np
import pytest
from PIL import Image

import april_bp as ab
from april_bp.spiking import folder
from tests.command_line import april_bp, contents, start, wait_until
from tests.spiking.cases import EVERYTHING, assert_same, outcome

SYNAPSES = "pre,post,weight,delay\n0,1,0.5,2\n1,2,2,1\n0,2,-1,1\n"
NEURONS = "threshold,value,period\n1,1,3\n1,,\n1,0,0\n"
SPIKES = "step,neuron\n0,0\n3,0\n6,0\n6,1\n8,2\n"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, synapses=SYNAPSES, neurons=NEURONS, steps=9):
        (tmp_path / "s.csv").write_text(synapses)
        (tmp_path / "n.csv").write_text(neurons)
        return april_bp(
            "simulate", "s.csv", "--neurons", "n.csv", "--steps", steps, "--out", "out", *flags
        )

    return run


def csv_of(**columns):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [columns, *rows])


def numbers(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def test_the_results_are_the_models_and_a_saved_network_goes_on(simulate, tmp_path):
    arrays, (driven, *drive) = dict(EVERYTHING.arrays), EVERYTHING.drive
    synapses = csv_of(**{name: arrays.pop(name) for name in ("pre", "post", "weight", "delay")})
    for name, values in zip(("value", "period"), drive, strict=True):
        arrays[name] = np.bincount(driven, values, EVERYTHING.neurons)
    (tmp_path / "g.csv").write_text(csv_of(neuron=EVERYTHING.given[0], step=EVERYTHING.given[1]))
    flags = "--watch", 7, "--watch", 2, "--json"
    tables = {"synapses": synapses, "neurons": csv_of(**arrays)}
    first = simulate(*flags, "--spikes", "g.csv", **tables, steps=50).json()
    rest = "out/network.safetensors", "--steps", 71, "--out", "more"
    second = april_bp("simulate", *rest, *flags).json()

    spikes, potentials = EVERYTHING.expected()
    assert (second["start"], first["spikes"] + second["spikes"]) == (50, spikes.shape[1])
    found = {
        name: np.vstack([numbers(f"{out}/{name}.csv") for out in ("out", "more")])
        for name in ("spikes", "potentials", "counts")
    }
    assert_same((found["spikes"].T, found["potentials"][:, 1:]), (spikes, potentials[:, [7, 2]]))
    assert (
        found["counts"][:, 1].reshape(2, -1).sum(0).tolist()
        == np.bincount(spikes[1], minlength=333).tolist()
    )
    for name in ("raster", "rates"):
        with Image.open(f"out/{name}.png") as image:
            assert np.asarray(image.convert("L")).std() > 10


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"synapses": "Delay;Weight;Post;Pre\r\n2;0,5;1;0\r\n1;2;2;1\r\n1;-1;2;0\r\n"},
        {"synapses": SYNAPSES.partition("\n")[2]},
        {"neurons": "neuron,threshold,drive,period\n2,1,,\n0,1,1,3\n1,1,,\n"},
    ],
)
def test_tables_are_read_as_people_write_them(simulate, tables, tmp_path):
    result = simulate(**tables)
    assert (result.status, result.err) == (0, "")
    assert (tmp_path / "out/spikes.csv").read_text() == SPIKES


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"synapses": SYNAPSES + "0,3,1,1\n"}, "s.csv, line 5: the column 'post' is 3, but"),
        ({"synapses": SYNAPSES + "0,1,1,0\n"}, "s.csv, line 5: the column 'delay' is 0, but"),
        ({"synapses": SYNAPSES + "0,1,NaN,1\n"}, "line 5: the column 'weight' is empty or NaN"),
        ({"synapses": SYNAPSES + "0,1,inf,1\n"}, "line 5: the column 'weight' is inf, but"),
        ({"synapses": SYNAPSES + "0,1,big,1\n"}, "line 5: 'big' is not a number"),
        ({"synapses": "pre,to,weight\n0,1,1\n"}, "s.csv has no column 'post'"),
        ({"neurons": NEURONS + "1,2,0\n"}, "n.csv, line 5: the column 'period' is 0"),
        ({"neurons": NEURONS + "1,2,\n"}, "n.csv, line 5: the column 'period' is NaN"),
        ({"neurons": NEURONS + "1,NaN,2\n"}, "n.csv, line 5: the column 'value' is NaN"),
        ({"neurons": "id,threshold,leak\n2,1,7\n0,1,0\n1,1,0\n"}, "line 2: the column 'leak' is 7"),
        ({"neurons": "id,threshold\n1,1\n2,1\n3,1\n"}, "line 4: the column 'id' is 3"),
        ({"neurons": "id,threshold\n0,1\n1,1\n1,1\n"}, "already listed"),
        ({"neurons": "0,1.5\n1,1.5\n2,1.5\n"}, "n.csv needs a header"),
        ({"steps": 0}, "steps must be at least 1"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(simulate, tables, message, tmp_path):
    assert message in simulate(**tables).error()
    assert not (tmp_path / "out").exists()


def test_a_bad_neuron_to_watch_leaves_no_failed_run(simulate, tmp_path):
    assert "watch[0] is 3" in simulate("--watch", 3).error()
    assert not (tmp_path / "out").exists()


def test_a_network_that_nothing_stirs_is_warned_of(simulate):
    assert "no neuron will fire" in simulate(neurons="threshold,period\n1,3\n1,3\n1,3\n").err
    assert simulate("--overwrite", neurons="threshold\n0\n1\n1\n").err == ""


def test_a_column_that_is_not_used_is_named(simulate):
    assert "left out 'lek'" in simulate(neurons="threshold,lek\n1,0\n1,0\n1,0\n").err


def test_results_are_replaced_only_when_asked_and_inputs_never(simulate, tmp_path):
    assert simulate("--watch", 1).status == 0
    before = contents(tmp_path / "out")
    assert set(before) == set(folder.FILES)
    assert "--overwrite" in simulate().error()
    assert "replace an input" in simulate("--overwrite", "--spikes", "out/spikes.csv").error()
    assert "watch[0] is 3" in simulate("--overwrite", "--watch", 3).error()
    assert contents(tmp_path / "out") == before
    assert simulate("--overwrite", "--no-record").status == 0
    assert set(contents(tmp_path / "out")) == {"network.safetensors", "counts.csv", "rates.png"}


def test_a_terminal_gets_a_progress_bar(simulate, monkeypatch):
    monkeypatch.setattr(folder, "is_terminal", lambda: True)
    assert "9/9" in simulate().err
    assert simulate("--overwrite", "--quiet").err == ""


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_keeps_the_steps_taken(number, status, tmp_path):
    EVERYTHING.build("native").save(path := tmp_path / "net.safetensors")
    out = tmp_path / "out"
    process = start("simulate", path, "--steps", 10**12, "--out", out, "--no-record")
    wait_until(lambda: [*out.glob(".counts*")])
    process.send_signal(number)
    assert "stopped at step" in process.communicate(timeout=60)[1]
    assert process.returncode == status
    stopped, whole = ab.spiking.load(out / "network.safetensors"), ab.spiking.load(path)
    assert numbers(out / "counts.csv")[:, 1].tolist() == whole.run(stopped.step).counts.tolist()
    assert_same(outcome(stopped, 30), outcome(whole, 30))
