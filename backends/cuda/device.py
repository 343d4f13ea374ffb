"""Gpu: one device's memory, streams, kernels and limits."""

from __future__ import annotations

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from april_bp.core.errors import BackendError, TooLargeError
from april_bp.core.machine import format_bytes

from ..memory import Array, HostArray
from .choice import check_any_usable, claim_gpu, explain_crowding, explain_missing_cuda
from .compiler import why_uncompilable
from .cublas import WORKSPACE_BYTES, Cublas
from .driver import cuda_devices, has_context
from .launch import Launch
from .planner import CLUSTER_SIZES, Limits
from .sources import NEEDS_HOPPER, OPTIONS, elementwise_source
from .tiling import THREADS

try:
    import cupy
    from cupy.cuda import nvrtc, runtime
except ImportError as error:
    raise BackendError(explain_missing_cuda(error)) from error

RELAXED = 2  # cudaStreamCaptureMode: other threads may allocate meanwhile

_LOCK = threading.Lock()
_GPUS: dict[int, Gpu] = {}


def pinned(count: int, dtype: DTypeLike) -> HostArray:
    """Return host memory that a GPU can write while the host goes on. CuPy pools it."""
    memory = cupy.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, count)


class Lane:
    """Two streams, with a cuBLAS handle for each. One thread uses it at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        runtime.free(0)  # makes the context. A Stream that fails to would print a traceback
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._handles: dict[int, Cublas] = {}
        self.cublas_calls = 0

    @cached_property
    def _side_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Branch off `stream`, until `rejoin`."""
        self._side_stream.wait_event(self.stream.record())
        with self._side_stream:
            yield

    def rejoin(self) -> None:
        self.stream.wait_event(self._side_stream.record())

    @property
    def cublas(self) -> Cublas:
        """The current stream's handle."""
        self.cublas_calls += 1
        if (stream := cupy.cuda.get_current_stream().ptr) not in self._handles:
            self._handles[stream] = Cublas(stream, self._gpu.empty((WORKSPACE_BYTES,), np.uint8))
        return self._handles[stream]

    def copy(self, source: Array, target: Array) -> None:
        """Queue a copy of the source's bytes. Either array may be on the host."""
        to, start = (
            a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr for a in (target, source)
        )
        runtime.memcpyAsync(to, start, source.nbytes, runtime.memcpyDefault, self.stream.ptr)

    def finish(self) -> None:
        # Asking keeps the GIL. Among a sweep's threads it takes long to get it back.
        if not self.stream.done:
            self.stream.synchronize()

    def record(self, launch: Callable[[], None]) -> Any:
        """Return a graph of what `launch` queues, none of which is done now."""
        self.stream.begin_capture(RELAXED)
        try:
            launch()
        finally:
            graph = self.stream.end_capture()
        return graph

    def clear(self, array: Array) -> None:
        runtime.memsetAsync(array.data.ptr, 0, array.nbytes, self.stream.ptr)


class Gpu:
    """A memory.Device. Work is complete when `active()` ends, so threads share arrays freely."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._properties = runtime.getDeviceProperties(ordinal)
        self.name: str = self._properties["name"].decode()
        self._lanes: dict[threading.Thread, Lane] = {}
        self._held = threading.local()
        self._modules: dict[str, Any] = {}
        self._compiling: dict[str, threading.Lock] = {}
        self._turnstile, self._room, self._occupied = threading.Lock(), threading.Condition(), 0.0

    @contextmanager
    def active(self) -> Iterator[Lane]:
        """Give this thread its lane, and wait for its work at the end."""
        if (held := getattr(self._held, "lane", None)) is not None:
            yield held
            return
        with self._current():
            lane = self._held.lane = self._own_lane()
            try:
                with lane.stream:
                    yield lane
            finally:
                self._held.lane = None
                lane.finish()

    def _own_lane(self) -> Lane:
        """A thread keeps its lane until it ends, since graphs are recorded for one lane."""
        thread = threading.current_thread()
        with _LOCK:
            if thread not in self._lanes:
                ended = self._lanes.keys() - threading.enumerate()
                self._lanes[thread] = self._lanes.pop(ended.pop()) if ended else Lane(self)
            return self._lanes[thread]

    @property
    def lane(self) -> Lane:
        """The lane that this thread holds, inside `active()`."""
        lane: Lane = self._held.lane
        return lane

    @contextmanager
    def occupying(self, share: float) -> Iterator[None]:
        """Wait until `share` of the GPU is free of resident kernels.

        A launch that waited inside the GPU would hold up the short kernels queued behind it.
        """
        with self._turnstile, self._room:
            self._room.wait_for(lambda: self._occupied + share < 1.001)
            self._occupied += share
        try:
            yield
        finally:
            with self._room:
                self._occupied -= share
                self._room.notify_all()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        if np.dtype(dtype).names:  # CuPy has no records, so each becomes a row of bytes
            shape, dtype = (*shape, np.dtype(dtype).itemsize), np.uint8
        size = math.prod(shape) * np.dtype(dtype).itemsize
        # CuPy pools memory for each stream; under the null stream all lanes share one pool.
        with self._allocating(f"an array shaped {shape}", size), cupy.cuda.Stream.null:
            return cupy.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        with self.active() as lane:
            lane.clear(array)
        return array

    def staging(self, shape: tuple[int, ...], dtype: DTypeLike) -> HostArray:
        with self._current():
            return pinned(math.prod(shape), dtype).reshape(shape)

    def room(self) -> int:
        with self._current():
            pool = cupy.get_default_memory_pool()
            free = int(runtime.memGetInfo()[0] + pool.free_bytes())
            return min(free, limit - pool.used_bytes()) if (limit := pool.get_limit()) else free

    def upload(self, source: HostArray, target: Array) -> None:
        with self.active() as lane:
            lane.copy(source, target)
            lane.finish()

    download = upload

    @contextmanager
    def converting(self) -> Iterator[None]:
        """Run CuPy's own operations on a caller's array, and wait for them."""
        with self._allocating("a converted copy of the data", None):
            yield
            cupy.cuda.get_current_stream().synchronize()

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make this the thread's GPU. The first time, that takes room there for a context."""
        previous = runtime.getDevice()
        try:
            if previous != self.ordinal:
                runtime.setDevice(self.ordinal)
            yield
        except runtime.CUDARuntimeError as error:
            if "cudaErrorMemoryAllocation" not in str(error):
                raise
            raise TooLargeError(
                f"GPU {self.ordinal} ({self.name}) has no room for this process"
                f"{explain_crowding(visible_gpus()[self.ordinal])}. Run fewer processes on it, or "
                "use --wait-for-gpu or a CPU backend"
            ) from error
        finally:
            # Going back to a GPU makes a context of some 500 MB there, if it has none yet.
            if previous != self.ordinal and has_context(visible_gpus()[previous]):
                runtime.setDevice(previous)

    @contextmanager
    def _allocating(self, purpose: str, size: int | None) -> Iterator[None]:
        with self._current():
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                free, total = runtime.memGetInfo()
                needs = f"needs {format_bytes(size)}" if size else f"does not fit ({error})"
                raise TooLargeError(
                    f"GPU {self.ordinal} ({self.name}) is out of memory: {purpose} {needs}, and "
                    f"{format_bytes(free)} of {format_bytes(total)} are free. Use a smaller net, "
                    "bunch or data set, or a CPU backend"
                ) from None

    def module(self, source: str) -> Any:
        """Compile once for each process. CuPy also keeps the result on disk."""
        with self._compiling.setdefault(source, threading.Lock()), self._current():
            if source not in self._modules:
                self._modules[source] = _compiled(source)
        return self._modules[source]

    @cache  # noqa: B019 - a Gpu lives as long as the process
    def elementwise(self, name: str) -> Any:
        return self.module(elementwise_source()).get_function(name)

    @cache  # noqa: B019
    def kernel(self, source: str, name: str) -> Any:
        """It may be launched with all the shared memory that a block can have."""
        kernel = self.module(source).get_function(name)
        most = self._properties["sharedMemPerBlockOptin"]
        kernel.max_dynamic_shared_size_bytes = most - kernel.shared_size_bytes
        return kernel

    @cached_property
    def generation(self) -> int:
        """The major number of its compute capability."""
        return int(self._properties["major"])

    @cached_property
    def limits(self) -> Limits:
        multiprocessors = self._properties["multiProcessorCount"]
        shared_bytes = self._properties["sharedMemPerBlockOptin"]
        clusters = [0] * len(CLUSTER_SIZES)
        is_hopper_or_later = self.generation >= 9
        if is_hopper_or_later:
            with self.active():
                # Any kernel can tell, if it asks for a whole multiprocessor's shared memory.
                probe = self.elementwise("find_nonfinite").kernel.ptr
                for index, size in enumerate(CLUSTER_SIZES):
                    with suppress(BackendError):  # this GPU has no clusters of that size
                        launch = Launch(probe, size, THREADS, shared_bytes, size, cooperative=False)
                        clusters[index] = launch.clusters_at_once()
        can_poll = self.generation >= 7
        abilities = is_hopper_or_later, can_poll, self.generation, self.name
        return Limits(multiprocessors, shared_bytes, tuple(clusters), *abilities)


def _compiled(source: str) -> Any:
    if NEEDS_HOPPER not in source:
        module = cupy.RawModule(code=source, options=OPTIONS)
        module.compile()
        return module
    # CuPy cannot name that architecture. NVRTC has a cache of its own from 12.9 on.
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, "-ftz=true", "-arch=sm_90a"])
        cubin = nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise BackendError(f"NVRTC cannot compile the bf16 kernels; use tf32. {log}") from error
    finally:
        nvrtc.destroyProgram(program)
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(cubin)
        module = cupy.RawModule(path=file.name)
        module.compile()
    return module


@cache
def _started() -> tuple[int, list[str]]:
    """Start CUDA. Return the process that did, and the visible GPUs' UUIDs."""
    try:
        runtime.getDeviceCount()
    except (runtime.CUDARuntimeError, OSError, RuntimeError) as error:
        raise BackendError(explain_missing_cuda(error)) from error
    return os.getpid(), [f"GPU-{uuid}" for uuid in cuda_devices(start=True)]


def visible_gpus() -> list[str]:
    process, uuids = _started()
    if process != os.getpid():
        raise BackendError("CUDA cannot be used in a forked child; start processes with 'spawn'")
    return uuids


def _gpu(ordinal: int) -> Gpu:
    with _LOCK:
        if ordinal not in _GPUS:
            _GPUS[ordinal] = Gpu(ordinal)
        return _GPUS[ordinal]


@cache
def _unusable() -> dict[int, str]:
    """Say why, for each GPU that our kernels cannot be compiled for."""
    every = (runtime.getDeviceProperties(ordinal) for ordinal in range(len(visible_gpus())))
    reasons = (why_uncompilable(nvrtc, 10 * gpu["major"] + gpu["minor"]) for gpu in every)
    return {ordinal: reason for ordinal, reason in enumerate(reasons) if reason}


def check_gpus() -> None:
    check_any_usable(range(len(visible_gpus())), _unusable())


def take_gpu(device: int | str, wait: bool) -> Gpu:
    return _gpu(claim_gpu(visible_gpus(), device, wait, _unusable()))


def gpu_of(array: Array) -> Gpu:
    return _gpu(array.device.id)


def from_dlpack(values: Any) -> Array:
    """View another library's GPU tensor as a CuPy array."""
    return values if isinstance(values, cupy.ndarray) else cupy.from_dlpack(values)
