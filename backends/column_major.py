"""Row-major products expressed as calls to a column-major BLAS, be it Fortran's or cuBLAS."""

from abc import abstractmethod

from .base import Backend
from .memory import Array


class ColumnMajorProducts(Backend):
    """To such a BLAS a row-major matrix is its transpose, so C = A @ B becomes C' = B' @ A'."""

    @abstractmethod
    def call_blas(self, routine: str, *arguments: bool | int | float | Array) -> None:
        """Call a routine with BLAS's own argument order. A bool says "transpose"."""

    def gemm(self, a: Array, b: Array, out: Array, *, transpose: str = "", beta: float = 0) -> None:
        rows, columns = out.shape
        sizes = (columns, rows, a.shape["a" not in transpose])
        operands = (1.0, b, b.shape[1], a, a.shape[1], float(beta), out, columns)
        self.call_blas("sgemm", "b" in transpose, "a" in transpose, *sizes, *operands)

    def gemv(self, a: Array, x: Array, out: Array, *, transpose: bool = False) -> None:
        rows, columns = a.shape
        self.call_blas("sgemv", not transpose, columns, rows, 1.0, a, columns, x, 1, 0.0, out, 1)

    def ger(self, x: Array, y: Array, out: Array) -> None:
        rows, columns = out.shape
        out.fill(0)  # BLAS's ger can only add
        self.call_blas("sger", columns, rows, 1.0, y, 1, x, 1, out, columns)
