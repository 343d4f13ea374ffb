"""Launches with clusters or a co-resident grid, which CuPy does not offer, through the driver."""

import ctypes
from functools import cache

from april_bp.core.errors import BackendError

_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4  # CUlaunchAttributeID
_MAX_DYNAMIC_SHARED, _LARGE_CLUSTERS = 8, 14  # CUfunction_attribute
_PORTABLE_CLUSTER = 8


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_uint * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := _driver()[name](*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise BackendError(f"{name} failed: {(text.value or b'').decode()} (CUDA error {status})")


class Launch:
    """A kernel with its grid. A cooperative grid starts only when all its blocks fit at once."""

    def __init__(
        self,
        function: int,
        blocks: int,
        threads: int,
        shared_bytes: int,
        cluster: int,
        cooperative: bool,
    ) -> None:
        self._function = ctypes.c_void_p(function)
        _call("cuFuncSetAttribute", self._function, _MAX_DYNAMIC_SHARED, shared_bytes)
        if cluster > _PORTABLE_CLUSTER:
            _call("cuFuncSetAttribute", self._function, _LARGE_CLUSTERS, 1)
        wanted = [_Attribute(_COOPERATIVE, 0, (1,))] * cooperative
        wanted += [_Attribute(_CLUSTER_DIMENSION, 0, (cluster, 1, 1))] * (cluster > 1)
        attributes = (_Attribute * len(wanted))(*wanted)
        self._config = _Config(
            (blocks, 1, 1), (threads, 1, 1), shared_bytes, None, attributes, len(wanted)
        )

    def clusters_at_once(self) -> int:
        count = ctypes.c_int()
        _call(
            "cuOccupancyMaxActiveClusters",
            ctypes.byref(count),
            self._function,
            ctypes.byref(self._config),
        )
        return count.value

    def start(self, stream: int, argument: ctypes.Array[ctypes.c_char]) -> None:
        """Launch with one argument, given as its bytes."""
        self._config.stream = stream
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
        _call("cuLaunchKernelEx", ctypes.byref(self._config), self._function, arguments, None)
