"""What making a cuBLAS handle does to the environment, with a stand-in for the library."""

import ctypes
from types import SimpleNamespace

import pytest

from april_bp.backends.cuda import cublas
from april_bp.core.errors import BackendError

NAME = "CUBLAS_WORKSPACE_CONFIG"


def setting():
    """As a C library sees it, which os.environ need not."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    value = getenv(NAME.encode())
    return value and value.decode()


def stand_in(monkeypatch, status):
    seen = []

    def create(handle):
        seen.append(setting())
        return status

    monkeypatch.setattr(cublas, "_library", lambda: SimpleNamespace(cublasCreate_v2=create))
    monkeypatch.setattr(cublas, "version", lambda: "13.1.0")
    return seen


def test_a_small_pool_is_asked_for_only_meanwhile(monkeypatch):
    monkeypatch.delenv(NAME, raising=False)
    seen = stand_in(monkeypatch, status=3)
    with pytest.raises(BackendError, match="out of memory"):
        cublas._new_handle()
    assert (seen, setting()) == ([":4096:2"], None)


def test_the_users_setting_holds(monkeypatch):
    monkeypatch.setenv(NAME, ":4096:8")
    seen = stand_in(monkeypatch, status=0)
    cublas._new_handle()
    assert (seen, setting()) == ([":4096:8"], ":4096:8")
