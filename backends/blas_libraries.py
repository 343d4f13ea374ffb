"""Finds the BLAS libraries of NumPy, SciPy and the `mkl` wheel, and tells what they really are."""

import ctypes
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from april_bp.core.errors import BackendError

ROUTINES = ("sgemm", "sgemv", "sger")


class Routines(NamedTuple):
    """Fortran-style entry points. ctypes releases the GIL around each call."""

    functions: dict[str, Callable[..., None]]
    integer: type[ctypes.c_int32] | type[ctypes.c_int64]


class BlasLibrary:
    """One loaded BLAS: its name, and its thread count, which the whole process shares."""

    def __init__(self, path: str | None) -> None:
        from threadpoolctl import ThreadpoolController

        loaded = ThreadpoolController().select(user_api="blas").lib_controllers
        self._controls = [
            control
            for control in loaded
            if path is not None
            and (
                os.path.realpath(control.filepath) == os.path.realpath(path)
                or (control.internal_api == "mkl" and "mkl" in os.path.basename(path))
            )
        ]
        self.description = os.path.basename(path) if path else "an unidentified BLAS"
        for control in self._controls:
            name = {"mkl": "MKL", "openblas": "OpenBLAS"}.get(control.internal_api)
            self.description = f"{name or control.internal_api} {control.version}"
        self._lost_its_threads = False
        self._forget_users()
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._forget_users()
        self._lost_its_threads = not all(map(_survives_a_fork, self._controls))

    def _forget_users(self) -> None:
        self._lock = threading.Lock()
        self._users: Counter[int] = Counter()
        self._callers_threads: list[int] = []

    @contextmanager
    def limited_to(self, threads: int) -> Iterator[None]:
        """Run on `threads`. Of several users at once the lowest wish holds."""
        threads = 1 if self._lost_its_threads else threads
        with self._lock:
            if not self._users:
                self._callers_threads = [control.num_threads for control in self._controls]
            self._users[threads] += 1
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._users -= Counter([threads])
                self._apply()

    def _apply(self) -> None:
        for control, callers in zip(self._controls, self._callers_threads, strict=True):
            control.set_num_threads(min(self._users, default=callers))


def _survives_a_fork(control: Any) -> bool:
    """An OpenMP runtime waits for ever in a child, for threads that only the parent has.

    Intel's starts afresh, unless it is told not to, as importing scikit-learn or joblib does.
    """
    layer = getattr(control, "threading_layer", None)
    if layer == "intel":
        return os.environ.get("KMP_INIT_AT_FORK", "true").lower() in ("true", "1", "on", "yes")
    return layer not in ("gnu", "openmp")


class _SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _library_behind(extension: str) -> str | None:
    """Return the file whose sgemm an extension module calls.

    Build records cannot tell, since conda swaps the library after the build.
    """
    handle, info = ctypes.CDLL(extension), _SymbolInfo()
    for name in ("scipy_sgemm_", "scipy_sgemm_64_", "sgemm_", "sgemm_64_", "sgemm$NEWLAPACK"):
        if hasattr(handle, name) and ctypes.CDLL(None).dladdr(handle[name], ctypes.byref(info)):
            return os.fsdecode(info.file)
    return None


@cache
def numpy_library() -> BlasLibrary:
    from numpy._core import _multiarray_umath  # type: ignore[attr-defined,unused-ignore]

    return BlasLibrary(_library_behind(_multiarray_umath.__file__))


@cache
def scipy_blas() -> tuple[BlasLibrary, Routines]:
    """Return SciPy's BLAS through its raw pointers; its Python wrappers keep the GIL."""
    try:
        from scipy.linalg import cython_blas
    except ImportError as error:
        raise BackendError(f"SciPy cannot be imported ({error}): pip install scipy") from error

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsules: dict[str, Any] = cython_blas.__pyx_capi__
    functions: dict[str, Callable[..., None]] = {
        name: ctypes.CFUNCTYPE(None)(pointer_of(capsules[name], name_of(capsules[name])))
        for name in ROUTINES
    }
    # A capsule is named by its C signature, and sger's first argument is a BLAS integer.
    first_argument = name_of(capsules["sger"]).split(b",")[0]
    integer = ctypes.c_int64 if re.search(rb"64|long", first_argument) else ctypes.c_int32
    return BlasLibrary(_library_behind(cython_blas.__file__)), Routines(functions, integer)


@cache
def mkl_blas() -> tuple[BlasLibrary, Routines]:
    """Return SciPy's BLAS where that is MKL, or else the `mkl` wheel's."""
    from importlib import metadata

    if scipy_blas()[0].description.startswith("MKL"):
        return scipy_blas()
    try:
        files = metadata.files("mkl") or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        if re.match(r"libmkl_rt\.(so|\d)", file.name):
            path = os.path.realpath(file.locate())
            try:
                handle = ctypes.CDLL(path)
            except OSError as error:
                raise BackendError(f"the mkl wheel cannot be loaded: {error}") from error
            # The _64 names take 64-bit integers whatever MKL_INTERFACE_LAYER says.
            functions: dict[str, Callable[..., None]] = {
                name: ctypes.CFUNCTYPE(None)((f"{name}_64", handle)) for name in ROUTINES
            }
            return BlasLibrary(path), Routines(functions, ctypes.c_int64)
    raise BackendError(
        f"MKL was not found (SciPy links {scipy_blas()[0].description}). On x86-64, "
        '`pip install mkl`, or install conda-forge\'s `scipy "libblas=*=*mkl"`'
    )
