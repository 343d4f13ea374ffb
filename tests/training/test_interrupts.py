"""Signals, kills and locks, on real processes where it matters."""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from numpy.testing import assert_array_equal

import april_bp as ab
from april_bp.core.errors import StorageError
from april_bp.core.interrupts import ECHO_SECONDS
from april_bp.core.storage import load_tensors
from tests import CHECKOUT
from tests.small_problem import blobs, during_stretch, figures_of, rich_trainer, weights_of

EPOCHS = 40

# It never ends by itself: each test decides when it stops.
SCRIPT = """
import signal, sys, time
from april_bp.training.loop import Loop
from tests.small_problem import blobs, rich_trainer

def report(record):
    print(record.epoch, flush=True)
    while record.epoch == last_epoch:
        time.sleep(1)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
backend, path, interval, last_epoch = sys.argv[1], sys.argv[2], *map(float, sys.argv[3:])
Loop.stretch_steps = 3
rich_trainer(backend).fit(
    blobs(), validation=blobs(30, 1), epochs=10**6, callbacks=[report],
    checkpoint=path, checkpoint_interval=interval, resume=True,
)
"""


@pytest.fixture(autouse=True)
def default_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@contextmanager
def training_process(backend, path, interval, last_epoch=0):
    command = [sys.executable, "-c", SCRIPT, backend, str(path), str(interval), str(last_epoch)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=CHECKOUT, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def saved_epoch(path):
    return load_tensors(path, "checkpoint", 1)[1]["cursor"]["epoch"]


def assert_resumes_to_the_unbroken_result(backend, path, epochs):
    whole, resumed = rich_trainer(backend), rich_trainer(backend)
    arguments = {"train": blobs(), "validation": blobs(30, 1), "epochs": epochs}
    history = resumed.fit(**arguments, checkpoint=path, resume=True)
    assert figures_of(history) == figures_of(whole.fit(**arguments))
    assert_array_equal(weights_of(resumed), weights_of(whole))


@pytest.mark.parametrize("name", ["native", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_process_killed_at_random_moments_ends_with_the_same_bits(tmp_path, name):
    path, moments, reached = tmp_path / "checkpoint.safetensors", random.Random(0), []
    for _ in range(5):  # it saves after every stretch, so most kills land inside a write
        last_epoch = EPOCHS + (reached[-1] if reached else 0)
        with training_process(name, path, interval=0, last_epoch=last_epoch) as process:
            process.stdout.readline()
            time.sleep(moments.uniform(0, 0.03))
        reached.append(saved_epoch(path))
    assert reached == sorted(set(reached))
    assert_resumes_to_the_unbroken_result(name, path, reached[-1] + 2)
    assert not list(tmp_path.glob("*.tmp"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_says_how_to_resume_and_ends_the_process(tmp_path, number):
    path = tmp_path / "checkpoint.safetensors"
    with training_process("native", path, interval=3600) as process:
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == -number
    assert f"saved to {path}" in errors
    assert "--resume" in errors
    assert_resumes_to_the_unbroken_result("native", path, saved_epoch(path) + 2)


def test_a_lock_keeps_a_second_run_out_and_dies_with_its_process(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    with training_process("numpy", path, interval=0, last_epoch=2) as process:
        process.stdout.readline()
        saved = path.read_bytes()
        with pytest.raises(StorageError, match="another run is using"):
            rich_trainer().fit(blobs(), epochs=3, checkpoint=path, resume=True)
        assert path.read_bytes() == saved
    assert_resumes_to_the_unbroken_result("numpy", path, 3)


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def test_after_ctrl_c_train_epoch_finishes_that_epoch(backend, monkeypatch):
    trainer, whole = rich_trainer(backend), rich_trainer(backend)
    loss = whole.train_epoch(blobs())
    during_stretch(monkeypatch, 2, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        trainer.train_epoch(blobs())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert trainer.train_epoch(blobs()) == loss
    assert_array_equal(weights_of(trainer), weights_of(whole))


@pytest.mark.parametrize("rows", [10, 60])
def test_after_ctrl_c_other_data_is_visited_whole(monkeypatch, rows):
    trainer = rich_trainer(optimizer=ab.SGD(0), dropout=0, input_noise=0)
    loss = trainer.train_epoch(blobs(rows, seed=1))
    during_stretch(monkeypatch, 1, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        trainer.train_epoch(blobs())
    assert trainer.train_epoch(blobs(rows, seed=1)) == pytest.approx(loss)


def test_a_second_ctrl_c_leaves_no_half_update(monkeypatch):
    trainer = rich_trainer()
    trainer.train_epoch(blobs())
    before, backend = weights_of(trainer), trainer._loop.backend

    def half_an_update(plan, parameters, *rest):
        parameters[:5] += 1
        press_ctrl_c()
        time.sleep(ECHO_SECONDS)
        press_ctrl_c()

    monkeypatch.setattr(backend, "update", half_an_update)
    with pytest.raises(KeyboardInterrupt):
        trainer.train_epoch(blobs())
    assert_array_equal(weights_of(trainer), before)


def test_a_signal_that_a_launcher_passes_on_as_well_still_saves(tmp_path, monkeypatch):
    monkeypatch.setattr("april_bp.core.interrupts.ECHO_SECONDS", 60)  # however busy the machine is
    during_stretch(monkeypatch, 2, lambda: (press_ctrl_c(), press_ctrl_c()))
    with pytest.raises(KeyboardInterrupt):
        rich_trainer().fit(blobs(), epochs=3, checkpoint=tmp_path / "checkpoint.safetensors")
    assert (tmp_path / "checkpoint.safetensors").exists()


def test_a_programs_own_handler_may_let_training_go_on(monkeypatch):
    heard = []
    signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    during_stretch(monkeypatch, 2, press_ctrl_c)
    assert len(rich_trainer().fit(blobs(), epochs=3)) == 3
    assert heard == [signal.SIGINT]


def test_a_fit_in_another_thread_can_be_interrupted(tmp_path):
    trainer, path = rich_trainer(), tmp_path / "checkpoint.safetensors"
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(
            trainer.fit, blobs(), validation=blobs(30, 1), epochs=10**5, checkpoint=path
        )
        trainer.interrupt()
        assert isinstance(job.exception(timeout=60), KeyboardInterrupt)
    assert_resumes_to_the_unbroken_result("numpy", path, saved_epoch(path) + 2)
