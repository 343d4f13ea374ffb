"""The forward pass: its answers, and its safety beside other threads and processes."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import april_bp as ab
from april_bp.backends import formulas
from april_bp.training.loop import Loop
from tests import CHECKOUT
from tests.trajectories import Case, arrays_of, assert_close, train
from tests.trajectory_cases import EVERYTHING, FORMULA_CASES, PLAIN, SHAPE_CASES


def exact_forward(net, x):
    values = np.asarray(x, np.float64)
    for (weights, bias), name in zip(net.get_weights(), net.topology.split()[3::2], strict=True):
        values = formulas.activated(name, values @ weights + bias)
    return values


@pytest.mark.parametrize("case", [*FORMULA_CASES[::2], *SHAPE_CASES[3:]], ids=str)
def test_forward_agrees_with_float64_for_any_number_of_rows(backend, case):
    net, x = case.net(), replace(case, rows=301).arrays()[0]
    exact = exact_forward(net, x)
    for rows in (0, 1, 2, 7, 64, 301):
        outputs = net.forward(x[:rows], backend=backend)
        assert type(outputs) is np.ndarray
        assert outputs.dtype == np.float32
        assert_close(outputs, exact[:rows], 1e-5)


def test_forward_takes_more_rows_than_fit_its_buffers(backend):
    case = Case("3 inputs 700 tanh 2 linear", rows=7001)
    net, x = case.net(), case.arrays()[0]
    assert_close(net.forward(x, backend=backend), exact_forward(net, x), 1e-5)


def test_any_layout_and_type_of_array_gives_the_same_answer(backend):
    net, x = PLAIN.net(), np.random.default_rng(0).integers(0, 2, (9, 12))
    expected = net.forward(x.astype(np.float32), backend=backend)
    strided = np.repeat(x.astype(np.float32), 2, axis=1)[:, ::2]
    unaligned = np.frombuffer(b"?" + strided.tobytes(), np.float32, offset=1).reshape(x.shape)
    layouts = [np.asfortranarray(strided), strided, unaligned, x.tolist()]
    for values in (*layouts, *map(x.astype, [bool, np.uint8, np.float16, ">f4", np.float64])):
        assert_close(net.forward(values, backend=backend), expected, 0)


def test_forward_follows_every_change_of_the_weights(backend):
    trainer, data = PLAIN.trainer(backend), PLAIN.data()
    net = trainer.net
    changes = [
        lambda: trainer.train_epoch(data),
        lambda: net.set_weights(ab.MLP(PLAIN.topology, seed=5).get_weights()),
        lambda: PLAIN.trainer("numpy", net).train_epoch(data),
    ]
    for change in changes * 2:
        net.forward(data.x, backend=backend)[:] = np.nan  # the answer is the caller's to change
        change()
        assert_close(net.forward(data.x, backend=backend), exact_forward(net, data.x), 1e-5)


def test_several_threads_get_their_own_answers(backend):
    net, x = EVERYTHING.net(), replace(EVERYTHING, rows=200).arrays()[0]
    parts = [x[start : start + 1 + 3 * start] for start in range(40)] * 3
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda part: net.forward(part, backend=backend), parts))
    for answer, part in zip(answers, parts, strict=True):
        assert_close(answer, exact_forward(net, part), 1e-5)


def test_forward_sees_whole_weights_while_another_thread_trains(backend, monkeypatch):
    # With mae and a target out of reach, each step adds exactly 1 to every weight and bias.
    # So all outputs are equal between two updates, and differ in the middle of one.
    monkeypatch.setattr(Loop, "stretch_steps", 5)
    net = ab.MLP("127 inputs 200 linear")
    net.set_weights([(np.zeros((127, 200)), np.zeros(200))])
    data = ab.Dataset(np.ones((20, 127)), np.full((20, 200), 1e9))
    trainer = ab.Trainer(net, ab.SGD(1), loss="mae", bunch_size=1, backend=backend)
    done = threading.Event()

    def watch():
        seen = [0]
        while len(seen) < 8 and not done.is_set():
            steps = net.forward(data.x[:2], backend=backend) / 128
            assert_close(steps, np.full((2, 200), round(steps[0, 0])), 0)
            assert steps[0, 0] >= seen[-1]
            seen += [steps[0, 0]] * int(steps[0, 0] > seen[-1])
        return seen

    with ThreadPoolExecutor(2) as pool:
        watchers = [pool.submit(watch) for _ in range(2)]
        try:
            for _ in range(6000):  # beyond that, float32 would round the sums
                trainer.train_epoch(data)
                if all(watcher.done() for watcher in watchers):
                    break
        finally:
            done.set()
    assert [len(watcher.result()) for watcher in watchers] == [8, 8]


@pytest.mark.parametrize("work", ["forward", "train_epoch"])
def test_other_threads_run_during_a_call(cpu_backend, work):
    # With a long switch interval, a thread runs only where the other gives up the GIL by itself.
    case = Case("300 inputs 300 tanh 3 softmax", bunch_size=256, rows=1024)
    trainer, data = case.trainer(cpu_backend), case.data()
    call = {
        "forward": lambda: trainer.net.forward(data.x, backend=cpu_backend),
        "train_epoch": lambda: trainer.train_epoch(data),
    }[work]
    call()
    places, main = set(), threading.get_ident()
    done = threading.Event()

    def watch():
        while not done.wait(0.0002):
            places.add(Path(sys._current_frames()[main].f_code.co_filename).parent.name)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(10)
    watcher = threading.Thread(target=watch)
    watcher.start()
    inside = "native" if cpu_backend == "native" else "backends"
    try:
        for _ in range(500):
            call()
            if inside in places:
                break
    finally:
        sys.setswitchinterval(interval)
        done.set()
        watcher.join()
    assert inside in places


def test_nets_that_train_at_once_on_one_data_set_do_not_disturb_each_other(backend):
    data = EVERYTHING.data()

    def run(seed):
        trainer = replace(EVERYTHING, seed=seed).trainer(backend)
        return [trainer.train_epoch(data) for _ in range(3)] + arrays_of(trainer.net)

    alone = [run(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for together, expected in zip(pool.map(run, range(4)), alone, strict=True):
            for one, other in zip(together, expected, strict=True):
                assert_close(one, other, 1e-5)


def train_in_a_forked_child(backend):
    """A trainer whose threads have already run must go on in the child as in the parent."""
    case = Case("200 inputs 128 tanh 64 relu 3 softmax", bunch_size=64, rows=256, epochs=1)
    trainer, data = train(case, backend, threads=2).trainer, case.data()

    def go_on():
        trainer.train_epoch(data)
        return [*arrays_of(trainer.net), trainer.net.forward(data.x, backend=backend)]

    go_on()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(go_on()), daemon=True)
    child.start()
    sender.close()
    assert receiver.poll(30), "the child hangs"
    tolerance = 1e-6 if trainer.execution.library.startswith("MKL") else 0  # it may lose threads
    for in_child, in_parent in zip(receiver.recv(), go_on(), strict=True):
        assert_close(in_child, in_parent, tolerance)


@pytest.mark.parametrize("openmp_restarts", ["TRUE", "FALSE"])  # scikit-learn sets the latter
def test_a_forked_child_can_train(cpu_backend, openmp_restarts, monkeypatch):
    monkeypatch.setenv("KMP_INIT_AT_FORK", openmp_restarts)
    # In a process of its own, since other tests load libraries that cannot be forked.
    code = f"import {__name__} as module; module.train_in_a_forked_child({cpu_backend!r})"
    root = CHECKOUT
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
