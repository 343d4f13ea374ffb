"""Distortion: how a run's images are distorted, and the runner that does it before its steps."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from april_bp.backends.base import Backend, Runner
from april_bp.backends.distortion import FIELD_RMS, SPLINE_SIGMA, WARP
from april_bp.backends.memory import HOST, HostArray, MemoryBlock
from april_bp.backends.plan import Stretch
from april_bp.backends.rows import Rows, matrix_rows
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError, TrainingWarning
from april_bp.core.machine import require_memory
from april_bp.core.terminal import warn

AMOUNTS = ("rotation", "zoom", "shift", "elastic")
MAX_SIDE = 2**24  # places in an image are float32
USUAL_CHANNELS = 4  # at most


@dataclass(frozen=True)
class Distortion:
    """Takes each training row for an image, and distorts it anew in each epoch.

    - `image`: (height, width) or (height, width, channels), as it was before it was flattened.
      With `channels_first` it is (channels, height, width).
    - `rotation`: the most degrees, either way.
    - `zoom`: the most that the height and the width each grow or shrink, as a share.
    - `shift`: the most that the image moves, as a share of its height and of its width.
    - `elastic`: how far a smooth random field moves a pixel along each axis, as a root mean square.
    - `elastic_sigma`: the deviation of that field's smoothing. Both are shares of the longer side.
    """

    image: tuple[int, ...]
    _: KW_ONLY
    channels_first: bool = False
    rotation: float = 0.0
    zoom: float = 0.0
    shift: float = 0.0
    elastic: float = 0.0
    elastic_sigma: float = 0.18

    def __post_init__(self) -> None:
        vars(self).update(
            {name: checks.real_number(name, getattr(self, name), below=1) for name in AMOUNTS[1:]},
            image=checked_image("image", self.image),
            channels_first=checks.flag("channels_first", self.channels_first),
            rotation=checks.real_number("rotation", self.rotation),
            elastic_sigma=checks.real_number("elastic_sigma", self.elastic_sigma, positive=True),
        )
        if self.rotation > 180:
            raise SettingError(f"rotation must be at most 180 degrees, not {self.rotation:g}")
        first, *_, last = self.image
        if len(self.image) == 3 and not self.channels_first and first <= USUAL_CHANNELS < last:
            warn(
                f"the image {self._size} is taken for {first} lines with {last} channels; "
                "if its channels come first, set channels_first",
                TrainingWarning,
            )

    @property
    def _moves(self) -> bool:
        return any(getattr(self, name) for name in AMOUNTS)

    @property
    def _size(self) -> str:
        return "x".join(map(str, self.image))

    def _check_suits(self, inputs: Rows[Any]) -> None:
        if inputs.runs > 1:
            raise DataError("distortions are for rows that are whole images, not windows on a page")
        if (values := math.prod(self.image)) != inputs.width:
            raise DataError(
                f"an image of {self._size} has {values:,} values, but a row has {inputs.width:,}"
            )

    def _warp(self) -> HostArray:
        """Return the one record that kernels read."""
        if self.channels_first:
            channels, height, width = (1, *self.image)[-3:]
            strides = 1, height * width
        else:
            height, width, channels = (*self.image, 1)[:3]
            strides = channels, 1
        side = max(height, width)
        affine = self.rotation / 180, self.zoom, self.shift * height, self.shift * width
        knots_per_pixel = min(1, SPLINE_SIGMA / (self.elastic_sigma * side))
        elastic = self.elastic * side / FIELD_RMS, knots_per_pixel
        return np.array([(height, width, channels, *strides, *affine, *elastic)], WARP)


def checked_image(name: str, value: object) -> tuple[int, ...]:
    if not (checks.is_list(value) and len(value) in (2, 3)):
        raise SettingError(
            f"{name} must be a height, a width and perhaps channels, such as (28, 28) or, on "
            f"the command line, 32x32x3; not {value!r}"
        )
    return tuple(checks.whole_number(f"a size in {name}", size, 1, MAX_SIDE) for size in value)


class DistortingRunner:
    """Rewrites a stretch's rows in a copy of the inputs, from which another runner takes them.

    The copy is a plain matrix on the backend's side, so that runner knows nothing of distortions.
    """

    def __init__(
        self, runner: Runner, backend: Backend, distortion: Distortion, shape: tuple[int, int]
    ) -> None:
        if backend.side is HOST:
            size = math.prod(shape) * backend.dtype.itemsize
            require_memory(size, f"a distorted copy of {shape[0]:,} images")
        self.path, self.library = runner.path, runner.library
        self._runner, self._backend = runner, backend
        self._warp = MemoryBlock.of(distortion._warp())
        self._copy = MemoryBlock(shape, backend.dtype)

    def run(self, stretch: Stretch) -> HostArray:
        backend, side, inputs = self._backend, self._backend.side, stretch.examples.inputs
        rows, step = (MemoryBlock.of(a).read(side) for a in (stretch.order, stretch.steps[:1]))
        arrays = self._warp.read(side), inputs.read(side), rows, self._copy.write(side), step
        with backend.active():
            backend.distort(*arrays)
        distorted = matrix_rows(self._copy)._replace(lengths=inputs.lengths)
        examples = stretch.examples._replace(inputs=distorted)
        return self._runner.run(stretch._replace(examples=examples))
