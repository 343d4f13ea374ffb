import sys

import pytest

from april_bp.backends.cuda import choice
from tests.backends.played_back_nvml import PlayedBackNvml


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Return a function that fits this process with GPUs, and gives back their UUIDs."""
    monkeypatch.setattr(choice, "LOCK_FOLDER", tmp_path)
    monkeypatch.setattr(choice, "_claimed", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def fit(*gpus):
        monkeypatch.setitem(sys.modules, "pynvml", PlayedBackNvml(gpus))
        return [answers["UUID"] for answers in gpus if answers]

    yield fit
    choice._forget_claims()
