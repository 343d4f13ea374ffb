"""Random affine and elastic distortions of images: the reference. distortion.h is the kernels'.

Each pixel of a distorted image is read from a place in the original, between four of its pixels:

    place = centre + zoom * rotation @ (pixel - centre) + shift + elastic(pixel)

The elastic field is a quadratic B-spline through a grid of random knots. That is white noise,
smoothed by very nearly a Gaussian, at a cost for each pixel that does not grow with the smoothing.
All draws are hashes of the image's position in the epoch, as input noise is.
"""

import math

import numpy as np

from .formulas import hashed, row_keys, uniform
from .memory import Array, HostArray

# `struct Warp` of distortion.h. Lengths are in pixels, and each amount is the most that is drawn.
WARP = np.dtype(
    [(name, "i4") for name in ("height", "width", "channels", "pixel_stride", "channel_stride")]
    + [(name, "f4") for name in ("half_turns", "zoom", "shift_down", "shift_across")]
    + [("knot_shift", "f4"), ("knots_per_pixel", "f4")]
)
SOURCE = -1  # of the keys, beside input noise and dropout
AFFINE_DRAWS = 5  # an image's first; those of its knots follow
# The field's root mean square along one axis, for knots that are uniform from -1 to 1, and the
# deviation of the Gaussian that the spline stands for, in distances between two knots.
FIELD_RMS, SPLINE_SIGMA = 0.55 / math.sqrt(3), 0.5


def distorted(warp: Array, images: HostArray, step: Array, first: int = 0) -> HostArray:
    """Return (rows, values) images distorted. They stand `first` rows after the step's position."""
    height, width = int(warp["height"]), int(warp["width"])
    keys = row_keys(step, SOURCE, np.arange(first, first + len(images), dtype=np.uint32))
    down, across = _places(warp, keys, images.dtype)
    (top, bottom, lower), (left, right, further) = _between(down, height), _between(across, width)
    starts = np.arange(len(images))[:, None, None] * images.shape[1]
    corners = [
        starts + (line * width + column) * int(warp["pixel_stride"])
        for line in (top, bottom)
        for column in (left, right)
    ]
    result, pixels = np.empty_like(images), np.arange(height * width) * int(warp["pixel_stride"])
    for plane in np.arange(warp["channels"]) * int(warp["channel_stride"]):
        a, b, c, d = (images.reshape(-1)[plane:][corner] for corner in corners)
        above, below = a + further * (b - a), c + further * (d - c)
        result[:, plane + pixels] = (above + lower * (below - above)).reshape(len(images), -1)
    return result


def _places(warp: Array, keys: HostArray, dtype: np.dtype[np.floating]) -> list[HostArray]:
    """Return where each pixel is read: its line and its column, both (images, height, width)."""
    lines, columns = (np.arange(warp[side], dtype=dtype) for side in ("height", "width"))
    draws = 2 * uniform(hashed(keys, np.arange(AFFINE_DRAWS))).astype(dtype) - 1
    turn, zoom_down, zoom_across, shift_down, shift_across = draws.T[:, :, None, None]
    angle, middle = math.pi * (warp["half_turns"] * turn), (lines[-1] / 2, columns[-1] / 2)
    y, x = lines[:, None] - middle[0], columns - middle[1]
    down = (1 + warp["zoom"] * zoom_down) * (np.cos(angle) * y + np.sin(angle) * x)
    across = (1 + warp["zoom"] * zoom_across) * (np.cos(angle) * x - np.sin(angle) * y)
    down += middle[0] + warp["shift_down"] * shift_down
    across += middle[1] + warp["shift_across"] * shift_across
    if warp["knot_shift"]:
        tall, wide = (_spline(each * warp["knots_per_pixel"]) for each in (lines, columns))
        numbers = np.arange(tall.shape[1])[:, None] * (len(columns) + 2) + np.arange(wide.shape[1])
        bits = hashed(keys, AFFINE_DRAWS + numbers.ravel()).reshape(-1, *numbers.shape)
        for place, half in ((down, bits >> 16), (across, bits & 0xFFFF)):
            place += warp["knot_shift"] * (tall @ (half.astype(dtype) / 32768 - 1) @ wide.T)
    return [down, across]


def _spline(places: HostArray) -> HostArray:
    """Return the (places, knots) weights. Each place has three knots."""
    cells = places.astype(np.intp)
    part = places - cells.astype(places.dtype)
    weights = np.zeros((len(places), cells[-1] + 3), places.dtype)
    for knot, weight in enumerate([(1 - part) ** 2 / 2, 0.75 - (part - 0.5) ** 2, part**2 / 2]):
        weights[np.arange(len(places)), cells + knot] = weight
    return weights


def _between(places: HostArray, size: int) -> tuple[HostArray, HostArray, HostArray]:
    """Return the pixels before and after each place, and the second's share. Edges continue."""
    places = places.clip(0, size - 1)
    before = places.astype(np.intp)
    return before, np.minimum(before + 1, size - 1), places - before.astype(places.dtype)
