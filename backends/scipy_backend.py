"""The `scipy` and `mkl` backends: NumPy's element-wise operations around another BLAS."""

import ctypes
from typing import ClassVar

from .base import Options
from .blas_libraries import BlasLibrary, mkl_blas, scipy_blas
from .column_major import ColumnMajorProducts
from .memory import Array
from .numpy_backend import NumpyBackend
from .plan import Net


class ScipyBackend(ColumnMajorProducts, NumpyBackend):
    name = "scipy"
    precisions: ClassVar[tuple[str, ...]] = ("float32",)
    _find_blas = staticmethod(scipy_blas)

    def __init__(self, net: Net, bunch_size: int, options: Options) -> None:
        super().__init__(net, bunch_size, options)
        self._blas, self._routines = self._find_blas()

    @classmethod
    def check_usable(cls) -> None:
        cls._find_blas()

    @property
    def blas(self) -> BlasLibrary:
        return self._blas

    def call_blas(self, routine: str, *arguments: bool | int | float | Array) -> None:
        self._routines.functions[routine](*map(self._by_reference, arguments))

    def _by_reference(self, value: bool | int | float | Array) -> object:
        if isinstance(value, bool):
            return b"T" if value else b"N"
        if isinstance(value, int):
            return ctypes.byref(self._routines.integer(value))
        if isinstance(value, float):
            return ctypes.byref(ctypes.c_float(value))
        return ctypes.c_void_p(value.ctypes.data)


class MklBackend(ScipyBackend):
    name = "mkl"
    _find_blas = staticmethod(mkl_blas)
