"""Sweeps on a real Dask scheduler and workers, each a process of its own, on loopback."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import april_bp as ab
from april_bp.sweeps import report
from tests import CHECKOUT
from tests.command_line import wait_until
from tests.sweep_tools import checkpoints, quadrants, weights

pytest.importorskip("distributed")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
SETTINGS = {"hidden": 8, "epochs": 100, "learning_rate": 0.1}


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, file = folder, folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self):
        options = ("--nthreads", "1", "--no-nanny", "--local-directory", self._folder)
        return self._start("worker", self.address, *options)

    def _start(self, role, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *arguments]
        process = self.enter_context(subprocess.Popen(command, cwd=CHECKOUT))
        self.callback(process.kill)
        return process


def test_a_sweep_outlives_a_worker_and_gives_what_this_machine_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "page", lambda *_: b"")
    data, grid, out = quadrants(), {"seed": range(3)}, tmp_path / "cluster"
    with ThreadPoolExecutor() as background, Cluster(tmp_path) as cluster:
        first = cluster.add_worker()  # the only one that has the data, and it dies in mid-trial
        options = {"scheduler": cluster.address, "checkpoint_interval": 0}
        sweeping = background.submit(ab.sweep, data, grid, out=out, **options, **SETTINGS)
        wait_until(lambda: checkpoints(out) or sweeping.done())
        first.kill()
        assert not sweeping.done(), sweeping.result()
        cluster.add_worker()
        cluster.add_worker()
        remote = sweeping.result(timeout=180)
    local = ab.sweep(data, grid, out=tmp_path / "local", **SETTINGS)
    assert [(trial.id, trial.status, trial.validation_loss) for trial in remote.trials] == [
        (trial.id, "finished", trial.validation_loss) for trial in local.trials
    ]
    np.testing.assert_array_equal(weights(remote.model.net), weights(local.model.net))


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("april_bp.sweeps.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ab.AprilError, match=f"cannot reach the Dask scheduler at {address}"):
            ab.sweep(quadrants(), {"seed": [0]}, out=tmp_path, scheduler=address)
