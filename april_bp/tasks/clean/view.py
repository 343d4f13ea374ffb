"""View: what the net sees of a scan, the same in training and in prediction.

A window on the grey values alone cannot tell the inside of a thick stroke from a stain. So a second
plane divides each pixel by the paper under it: the scan with all that is as narrow as a stroke
closed over. Stains wider than that come out white in it, and ink of any thickness stays dark.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.datasets.readers.images import Grey
from april_bp.tasks.clean.options import checked_window

Box = tuple[slice, slice]  # lines and columns of a page

PLANES = 2
MID_GREY = 128  # the darkest value that counts as white
REACHES = (7, 9, 13, 17, 23, 31, 45, 63, 89, 127, 181, 255)
THIN_REACH, THIN_WINDOW, THICK_WINDOW = 13, 7, 9
BINS = 64

# Both planes come out near 0, with a spread near 1. Stains multiply, hence the logarithm.
_LEVELS = np.arange(256) / 255
_LOGARITHMS = (1.5 * np.log(_LEVELS + 0.05) + 0.7).astype(np.float32)
_DARK = np.float32(5)  # keeps a ratio of two blacks from being noise


@dataclass(frozen=True)
class View:
    window: int  # the side of the square around a pixel
    reach: int  # the side of the square that closes strokes over
    light_ink: bool = False  # in the scans, as on a negative
    light_clean_ink: bool = False  # in the clean pages, as in a mask

    def __post_init__(self) -> None:
        checked_window(self.window)
        if checks.whole_number("reach", self.reach, 1, REACHES[-1]) % 2 == 0:
            raise ValueError("its reach is even")
        for name in ("light_ink", "light_clean_ink"):
            checks.flag(name, getattr(self, name))

    @classmethod
    def suiting(cls, pairs: Iterable[tuple[Grey, Grey]], window: int | None) -> Self:
        """Fit it to some (scan, clean page) pairs. Ink is what a clean page has less of.

        The reach is the one whose second plane alone explains most of the clean pages' variance.
        Too short a reach hollows strokes out, and too long a one leaves stains in.
        """
        counts, sums = np.zeros((2, len(REACHES), BINS + 1))  # of the clean values in each bin
        light_ink = light_clean_ink = 0  # votes
        for scan, clean in pairs:
            is_dark = clean < (int(clean.min()) + int(clean.max())) / 2
            if not is_dark.any():
                continue
            is_mask = bool(is_dark.mean() > 0.5)
            is_light = bool(scan.mean(where=is_dark) > scan.mean(where=~is_dark)) != is_mask
            light_ink += 1 if is_light else -1
            light_clean_ink += 1 if is_mask else -1
            grey, some = 255 - scan if is_light else scan, np.s_[::3, ::3]
            for at, reach in enumerate(REACHES):
                bins = (BINS * _flat(grey[some], _closed(grey, reach)[some])).astype(int).ravel()
                counts[at] += np.bincount(bins, minlength=BINS + 1)
                sums[at] += np.bincount(bins, clean[some].ravel(), BINS + 1)
        reach = REACHES[(sums**2 / counts.clip(1)).sum(axis=1).argmax()]
        usual = THIN_WINDOW if reach <= THIN_REACH else THICK_WINDOW
        return cls(int(window or usual), reach, light_ink > 0, light_clean_ink > 0)

    @property
    def inputs(self) -> int:
        return self.window**2 * PLANES

    def tiles(self, scan: Grey, places: Iterable[Box]) -> Iterator[HostArray]:
        """Yield each box as (height, width, PLANES) float32, with half a window all around it."""
        grey, margin = 255 - scan if self.light_ink else scan, self.window - 1
        paper = np.pad(_closed(grey, self.reach), margin // 2, "symmetric")
        grey = np.pad(grey, margin // 2, "symmetric")
        for box in places:
            wider = tuple(slice(side.start, side.stop + margin) for side in box)
            flat = _flat(grey[wider], paper[wider])
            yield np.stack([_LOGARITHMS[grey[wider]], 4 * (flat - 0.8)], axis=-1)


def boxes(shape: tuple[int, ...], height: int, width: int) -> list[Box]:
    """Cover a page. The boxes at its right and lower edges are smaller."""
    lines, columns = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, (height, width), strict=True)
    )
    return list(product(lines, columns))


def _flat(grey: Grey, paper: Grey) -> HostArray:
    """Return float32 up to 1, which is bare paper."""
    return np.asarray((grey + _DARK) / (paper + _DARK))


def _closed(pixels: HostArray, side: int) -> HostArray:
    """Morphological closing: the greatest value in the square around each pixel, then the least.

    Doubling the span takes log(side) passes, each a SIMD loop: a tenth of scipy.ndimage's time.
    """
    for pick in (np.maximum, np.minimum):
        pixels = np.pad(pixels, side // 2, "edge")
        for _ in range(2):  # down, and then across
            span = 1
            while step := min(span, side - span):
                pixels, span = pick(pixels[step:], pixels[:-step]), span + step
            pixels = pixels.T
    return pixels
