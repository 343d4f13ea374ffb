"""Which of the waiting runs may start."""

from types import SimpleNamespace

import pytest

from april_bp.runs.status import Status
from april_bp.web import launching


@pytest.mark.parametrize(
    ("active", "waiting", "started"),
    [
        ([], [1, 2, 1, 1], [0, 1, 2]),
        ([2], [4, 1], []),  # the small one does not overtake
        ([], [64, 1], [0]),  # one that wants more than there is runs alone
        ([4], ["gpu", 1, "gpu", "gpu"], [0, 2]),
        (["gpu"], ["gpu", "gpu", 4], [0, 2]),  # one is starting, and will take a GPU
    ],
)
def test_runs_start_in_order_while_cores_or_gpus_are_free(active, waiting, started, monkeypatch):
    def status(state, need, began=0):
        return Status(
            state=state, began=began, **{"on_gpu": True} if need == "gpu" else {"cores": need}
        )

    gpus = [SimpleNamespace(busy_because=why) for why in (None, "another process uses it", None)]
    monkeypatch.setattr(launching, "usable_cores", lambda: 4)
    monkeypatch.setattr(launching, "gpu_states", lambda: gpus)
    runs = {f"active {at}": status("starting", need) for at, need in enumerate(active)}
    runs |= {at: status("queued", need, at) for at, need in reversed(list(enumerate(waiting)))}
    assert list(launching.next_in_queue(runs | {"ended": status("finished", 4)})) == started
