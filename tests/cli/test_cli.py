"""`april-bp train`, `evaluate` and `doctor`, as their user sees them."""

import csv
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import typer
from PIL import Image

import april_bp as ab
from april_bp.backends import registry
from april_bp.cli import app
from april_bp.runs import settings
from april_bp.runs.folder import FILES
from april_bp.tasks import OPTIONS
from tests import CHECKOUT
from tests.command_line import april_bp, contents, start, wait_until, write_customers

SMALL = ("train", "digits", "--hidden", "16", "--epochs", "3")


def weights(folder):
    pairs = ab.load(folder / "model.safetensors").net.get_weights()
    return np.concatenate([array.ravel() for pair in pairs for array in pair])


def test_digits_trains_with_no_flags_and_keeps_progress_off_standard_output():
    started = time.perf_counter()
    outcome = april_bp("train", "digits", "--json")
    whole_command = time.perf_counter() - started
    result = outcome.json()
    assert result["backend"] == "native"
    assert result["epochs"] == result["settings"]["epochs"]
    assert 0 < result["train_loss"] < np.log(10) / 2  # half of what guessing gives
    assert result["validation_error"] <= 0.04
    assert result["test_error"] <= 0.04
    shown = [float(seconds) for seconds in re.findall(r"\((\S+) s\)", outcome.err)]
    assert result["seconds_per_epoch"] == pytest.approx(np.median(shown), rel=0.01)
    assert sum(shown) < whole_command
    assert "epoch 1/" in outcome.err
    assert "\x1b" not in outcome.err


def test_a_part_that_the_data_lacks_is_null():
    result = april_bp("train", "xor", "--json", "--quiet").json()
    assert (result["validation_error"], result["test_error"]) == (None, 0)


def test_flags_give_the_weights_that_python_gives(tmp_path):
    flags = (
        "--hidden 12x8 --activation gelu --optimizer adamw --learning-rate 0.01 --beta1 0.8 "
        "--schedule cosine --warmup 0.5 --schedule-floor 0.1 --dropout 0.1,0.2 --input-noise 0.05 "
        "--label-smoothing 0.1 --class-weight balanced --bunch-size 20 --epochs 3 --seed 7 "
        "--metric error --backend numpy --threads 1 --no-fused"
    )
    assert april_bp("train", "digits", *flags.split(), "--out", tmp_path / "cli").status == 0

    data, net = ab.datasets.load("digits"), ab.MLP("64 inputs 12 gelu 8 gelu 10 softmax", seed=7)
    ab.Trainer(
        net,
        ab.AdamW(0.01, beta1=0.8),
        schedule=ab.schedules.Cosine(warmup=0.5, floor=0.1),
        dropout=[0.1, 0.2],
        input_noise=0.05,
        label_smoothing=0.1,
        class_weight="balanced",
        bunch_size=20,
        seed=7,
        backend="numpy",
        threads=1,
    ).fit(data.train, validation=data.validation, epochs=3, metric="error")
    ab.Model(net).save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(weights(tmp_path / "cli"), weights(tmp_path))


def test_out_holds_the_run_and_evaluate_agrees_with_it(tmp_path):
    result = april_bp(*SMALL, "--out", tmp_path, "--json").json()
    assert set(contents(tmp_path)) >= set(FILES)
    with (tmp_path / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert float(rows[result["best_epoch"] - 1]["validation_error"]) == result["validation_error"]
    with Image.open(tmp_path / "curves.png") as image:
        assert len(image.getcolors(1 << 20)) > 50

    model = tmp_path / "model.safetensors"
    measured = april_bp("evaluate", model, "digits", "--json").json()
    assert measured["error"] == result["test_error"]
    assert f"{result['test_error']:.2%}" in april_bp("evaluate", model, "digits").out
    assert "64 inputs" in april_bp("evaluate", model, "xor").error()


@pytest.fixture
def customers(tmp_path):
    return write_customers(tmp_path / "customers.csv")


def test_a_file_trains_as_in_python_and_is_measured_in_its_own_labels(customers, tmp_path):
    flags = ("--target", "churned", "--ignore", "noise", "--test-share", 0.25, "--epochs", 20)
    outcome = april_bp("train", customers, *flags, "--out", tmp_path / "cli", "--json")
    result = outcome.json()
    assert "plan" in outcome.err
    assert result["test_report"]["rows"] == 60
    assert result["test_report"]["error"] == result["test_error"] < 0.1

    options = {"ignore": "noise", "test_share": 0.25, "epochs": 20}
    ab.train(customers, "churned", out=tmp_path / "python", quiet=True, **options)
    model = tmp_path / "cli" / "model.safetensors"
    assert model.read_bytes() == (tmp_path / "python" / "model.safetensors").read_bytes()
    assert "yes" in april_bp("evaluate", model, customers, "--separator", ";").out
    assert "age" in april_bp("evaluate", model, customers, "--separator", "tab").error()


def test_a_net_that_does_not_suit_the_file_is_refused_before_training(customers, tmp_path):
    net = ("--ignore", "noise", "--ignore", "plan", "--topology", "1 inputs 5 softmax")
    assert "2 classes" in april_bp("train", customers, *net, "--out", tmp_path / "run").error()
    assert not (tmp_path / "run").exists()


def test_a_sweep_of_a_file_keeps_a_model_that_takes_the_raw_file(customers, tmp_path):
    grid = ("--target", "churned", "--grid", "hidden=8,16", "--epochs", 30)
    assert april_bp("sweep", customers, *grid, "--out", tmp_path / "grid").status == 0
    labels = ab.load(tmp_path / "grid" / "model.safetensors").predict(customers)
    assert (labels[0], labels[-1]) == ("no", "yes")


def test_nothing_in_out_is_replaced_unasked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert april_bp(*SMALL, "--out", tmp_path).status == 0
    before = contents(tmp_path)
    assert "--overwrite" in april_bp(*SMALL, "--out", tmp_path).error()
    assert "seed" in april_bp(*SMALL, "--out", tmp_path, "--resume", "--seed", 1).error()
    unfit = ("train", "digits", "--topology", "3 inputs 10 softmax")
    assert "3 inputs" in april_bp(*unfit, "--out", tmp_path, "--overwrite").error()
    with pytest.raises(ValueError, match="overwrite must be True or False"):
        ab.train("xor", out=tmp_path, overwrite="no")
    assert contents(tmp_path) == before

    assert april_bp(*SMALL, "--out", tmp_path, "--overwrite", "--seed", 1).status == 0
    assert contents(tmp_path)["model.safetensors"] != before["model.safetensors"]
    assert contents(tmp_path)["notes.txt"] == b"mine"


def test_resume_does_not_replace_a_model_that_has_no_checkpoint(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    assert "model.safetensors" in april_bp(*SMALL, "--out", tmp_path, "--resume").error()
    assert contents(tmp_path) == {"model.safetensors": b"mine"}


def test_resume_starts_afresh_and_then_counts_the_runs_total_of_epochs(tmp_path):
    parts, whole = tmp_path / "parts", tmp_path / "whole"
    for epochs in (2, 5, 5):
        result = april_bp(*SMALL, "--epochs", epochs, "--out", parts, "--resume", "--json").json()
        assert result["epochs"] == epochs
    april_bp(*SMALL, "--epochs", 5, "--out", whole)
    np.testing.assert_array_equal(weights(parts), weights(whole))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_saves_says_how_to_resume_and_gives_the_usual_status(tmp_path, number, status):
    command = (*SMALL, "--epochs", 10**7, "--out", tmp_path)
    with start(*command, "--checkpoint-interval", 0.01) as process:
        try:
            wait_until((tmp_path / "checkpoint.safetensors").exists)
            assert "another run" in april_bp(*command, "--overwrite").error()
            process.send_signal(number)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == status
    assert "--resume" in err
    assert "Traceback" not in err
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize("command", [("train",), ("sweep", "--grid", "seed=0")])
def test_ctrl_c_saves_though_it_also_ends_the_reader_of_the_log(tmp_path, monkeypatch, command):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    endless = ("--epochs", 10**7, "--checkpoint-interval", 3600, "--out", tmp_path)
    with start(*command, "xor", *endless) as process:
        try:
            process.stderr.close()
            wait_until(lambda: list(tmp_path.rglob(".checkpoint.safetensors.lock")))
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
    assert list(tmp_path.rglob("checkpoint.safetensors"))


def test_a_run_needs_no_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    ab.train("digits", hidden=8, epochs=2)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "digts"], "digits"),
        (["train", "xor", "--topology", "2 inputs 4 tahn 1 logistic"], "did you mean 'tanh'"),
        (["train", "xor", "--topology", "2 inputs 1 linear", "--hidden", "4"], "leave out hidden"),
        (["train", "xor", "--hidden", "4 by 4"], "256x128"),
        (["train", "xor", "--hidden", "1000000x1000000"], "memory"),
        (["train", "xor", "--bunch-size", "0"], "bunch_size must be at least 1"),
        (["train", "xor", "--learning-rate", "nan"], "learning_rate must be"),
        (["train", "xor", "--learning-rate", "0,1"], "learning_rate must be a number"),
        (["train", "xor", "--optimizer", "adamw", "--momentum", "0.9"], "sgd, not adamw"),
        (["train", "xor", "--schedule-factor", "0.1"], "step or plateau, not constant"),
        (["train", "xor", "--patience", "3"], "validation data"),
        (["train", "xor", "--backend", "cuda"], "unknown backend"),
        (["train", "xor", "--device", "gpu"], "'auto' or a GPU's number"),
        (["train", "xor", "--resume"], "--out"),
        (["train", "xor", "--checkpoint-interval", "1"], "--out"),
        (["train", "xor", "--out", __file__], "cannot write"),
        (["train", "xor", "--topology", "2 inputs 1 linear", "--learning-rate", "1e6"], "diverged"),
        (["evaluate", "absent.safetensors", "xor"], "absent.safetensors"),
        (["evaluate", __file__, "xor"], "test_cli.py"),
    ],
)
def test_a_mistake_gets_one_message(arguments, cause):
    assert cause in april_bp(*arguments).error()


def test_a_warning_is_one_line():
    lines = april_bp(*SMALL, "--weight-decay", "0.5", "--quiet").err.splitlines()
    assert lines[0].startswith("warning: weight_decay")
    assert all(line.startswith("warning: ") for line in lines)


def test_training_digits_imports_nothing_heavy():
    script = (
        "import atexit, sys; from april_bp.cli.app import main;"
        "atexit.register(lambda: print(*sys.modules)); main(['train', 'digits', '--epochs', '1'])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=CHECKOUT, capture_output=True, text=True, check=True
    )
    heavy = {"scipy", "matplotlib", "cupy", "pandas", "pyarrow", "sklearn", "pooch", "distributed"}
    assert not heavy & set(result.stdout.splitlines()[-1].split())


def test_the_manual_has_the_flags_that_the_commands_have():
    manual = (CHECKOUT / "docs" / "commands.md").read_text()
    commands = typer.main.get_command(app._app([])).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    opposites = {flag.replace("--", "--no-") for flag in flags}
    listed = set(re.findall(r"--[a-z0-9][a-z0-9-]*", manual)) - opposites - {"--help"}
    assert listed == {flag for flag in flags if flag.startswith("--")}
    assert listed > {"--" + name.replace("_", "-") for name in (*settings.SETTINGS, *OPTIONS)}


def test_doctor_reports_each_backend_with_its_library_or_its_remedy():
    report = april_bp("doctor", "--json").json()
    working = [name for name, state in report["backends"].items() if state["available"]]
    assert set(working) == set(ab.backends.available())
    assert report["instruction_sets"]
    text = april_bp("doctor").out
    for name, state in report["backends"].items():
        assert state["problem"] == registry.why_unavailable(name)
        assert (state["library"] or state["problem"]) in text


def test_the_mnist_example_reaches_its_error(data_root):
    result = april_bp(
        *("train", "mnist", "--topology", "784 inputs 256 tanh 128 tanh 10 softmax"),
        *("--bunch-size", 32, "--learning-rate", 0.02, "--epochs", 10, "--threads", 1),
        *("--data-dir", data_root, "--json"),
    ).json()
    assert result["test_error"] <= 0.028
