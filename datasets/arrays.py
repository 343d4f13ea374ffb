"""Turns what users pass as an array into checked numbers, on the host or the GPU where it is."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from april_bp.backends.memory import HOST, Array, HostArray, MemoryBlock
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory

DLPACK_CUDA = 2  # DLPack's number for CUDA memory
CHECKED_AT_ONCE = 1 << 20  # values; checking a large array must not need a large temporary
SAMPLED_VALUES = 1 << 15


def is_sparse(values: object) -> bool:
    """Tell one of SciPy's sparse matrices, without loading SciPy."""
    return hasattr(values, "toarray")


def as_numbers(values: Any, name: str) -> Array:
    """View `values` as a NumPy array of real numbers, or as a CuPy array if it is on a GPU."""
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise DataError(f"{name} has masked values; fill them first")
    if is_sparse(values):
        raise DataError(f"{name} is a sparse matrix; pass {name}.toarray()")
    try:
        if hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] == DLPACK_CUDA:
            from april_bp.backends.cuda.device import from_dlpack

            array = from_dlpack(values)
        else:
            array = np.asarray(values)
            if array.dtype == object:
                array = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        ragged = "its rows differ in shape. Pad any sequences to one length, and pass `lengths`"
        cause = ragged if "inhomogeneous" in str(error) else error
        raise DataError(f"{name} is not an array of numbers: {cause}") from error
    if array.dtype.kind not in "fiub":
        kind = "text" if array.dtype.kind in "US" else f"{array.dtype} values"
        raise DataError(f"{name} must hold real numbers, but it holds {kind}")
    return array


def on_host(array: Array) -> HostArray:
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


def sample_rows(array: Array) -> HostArray:
    """View evenly spaced rows on the host: all of a small array, and some of a large one."""
    rows = max(16, SAMPLED_VALUES * len(array) // array.size)
    stride = max(1, len(array) // rows) | 1  # odd, so as not to fall in step with the data
    return on_host(array[::stride])


def checksum(values: HostArray | None, dtype: str = "<f4") -> int | None:
    return None if values is None else zlib.crc32(np.ascontiguousarray(values, dtype).data)


def finite_block(array: Array, dtype: DTypeLike, name: str) -> MemoryBlock:
    """Return `array` as a block of `dtype`, sharing its memory where that is possible."""
    if isinstance(array, np.ndarray):
        return MemoryBlock.of(finite_array(array, dtype, name), HOST)
    from april_bp.backends.cuda.device import gpu_of

    gpu = gpu_of(array)
    with gpu.converting():
        # Kernels load 16 bytes at once, which a view that starts in mid-array may not allow.
        converted = array.astype(dtype, order="C", copy=array.data.ptr % 16 != 0)
        _check_finite(converted, array, name)
    return MemoryBlock.of(converted, gpu)


def finite_array(array: HostArray, dtype: DTypeLike, name: str) -> HostArray:
    """Return `array` as C-contiguous `dtype`, or say where it holds NaN or infinity."""
    converted = array
    if not (array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned):
        require_memory(array.size * np.dtype(dtype).itemsize, f"{name}, shaped {array.shape},")
        with np.errstate(over="ignore"):
            converted = np.array(array, dtype, order="C")
    _check_finite(converted, array, name)
    return converted


def are_not_ids(values: Array, count: int) -> Array:
    wide = values.astype(np.float64)
    return (wide < 0) | (wide >= count) | (wide != np.floor(wide))


def check_ids(values: Array, count: int, name: str) -> None:
    if place := _first_where(values, lambda part: are_not_ids(part, count)):
        raise DataError(
            f"{name}{list(place)} is {values[place]}, but the net takes ids: "
            f"whole numbers from 0 to {count - 1}"
        )


def _check_finite(converted: Array, original: Array, name: str) -> None:
    if place := _first_where(converted, lambda part: ~np.isfinite(part)):
        value = float(original[place])
        cause = "NaN" if np.isnan(value) else f"{value:g}"
        if np.isfinite(value):
            cause += f", too large for {converted.dtype}"
        raise DataError(f"{name}{list(place)} is {cause}; every value must be finite")


def _first_where(values: Array, is_wrong: Callable[[Array], Array]) -> tuple[int, ...]:
    """Return the index of the first wrong value, or an empty one."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, CHECKED_AT_ONCE):
        if (wrong := is_wrong(flat[start : start + CHECKED_AT_ONCE])).any():
            return tuple(map(int, np.unravel_index(start + int(wrong.argmax()), values.shape)))
    return ()
