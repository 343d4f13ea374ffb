"""Patches: a source whose rows are square windows on an image."""

from typing import Any

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Buffer, Rows

from .source import Source


class Patches(Source):
    """Row i is `image[top : top + size, left : left + size]`, flattened. No row is ever laid out.

    `image` is (height, width, planes), and `offsets[i]` is where pixel (top, left) starts in it.
    """

    _base_name = "image"

    def __init__(self, image: HostArray, offsets: HostArray, y: Any, size: int) -> None:
        self._offsets, self._size = offsets, size
        super().__init__(image, y, None)

    def __repr__(self) -> str:
        return f"Patches(image={self._x.shape}, y={self._y.shape}, size={self._size})"

    def _check_base(self) -> None:
        """Kernels trust the offsets."""
        _, width, planes = self._x.shape
        span = ((self._size - 1) * width + self._size) * planes
        assert len(self._offsets) == len(self._y)
        assert 0 <= self._offsets.min() <= self._offsets.max() <= self._x.size - span

    def _describe_row(self, width: int) -> str:
        size, planes = self._size, self._x.shape[2]
        return f"a window has {width}: {size} x {size} pixels in {planes} planes"

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        rows = every_patch(base, self._x.shape, self._size)
        return rows._replace(length=len(self), offsets=MemoryBlock.of(self._offsets))


def every_patch(image: Buffer, shape: tuple[int, ...], size: int) -> Rows[Buffer]:
    """Row `top * width + left` is the patch at that corner.

    The last `size - 1` rows of each line run over its end into the next, and mean nothing.
    """
    height, width, planes = shape
    corners = (height - size) * width + width - size + 1
    return Rows(image, corners, size * size * planes, planes, None, size, width * planes)
