"""Draws pairs of pages, stained and clean, for the tests, the manual and experiments/pages.py."""

import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

Picture = NDArray[np.float32]  # (height, width), from 0 for black to 1 for white
Shape = tuple[int, int]

WORDS = """a the of and to in on with from each every page paper ink stain coffee fold letter word
line margin window pixel scanner archive library quickly slowly old faded yellow brown wrinkled
reads writes keeps finds removes learns judges copies before after between 1897 42 Valencia"""


def printed(shape: Shape, random: Generator, scale: float = 1) -> Picture:
    """Thin print, with strokes of one or two pixels at a `scale` of 1."""
    size = scale * random.uniform(14, 22)
    page = Image.new("L", shape[::-1], 255)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    words = " ".join(random.choice(WORDS.split(), int(shape[0] * shape[1] / size**2)))
    lines = textwrap.wrap(words.capitalize(), int(1.9 * shape[1] / size))
    for top, line in zip(np.arange(size / 3, shape[0] - size, 1.4 * size), lines, strict=False):
        pen.text((size / 2, top), line, 0, font)
    return np.asarray(page, np.float32) / 255


def handwritten(shape: Shape, random: Generator, scale: float = 1) -> Picture:
    """Lines of loops, with strokes of 6 to 22 pixels at a `scale` of 1."""
    width = scale * random.uniform(6, 22)
    page = Image.new("L", shape[::-1], 255)
    pen, turns = ImageDraw.Draw(page), np.arange(0, 3 * shape[1] / width, 0.1)
    for middle in np.arange(4 * width, shape[0], 9 * width):
        heights, lifts = ndimage.gaussian_filter1d(random.normal(size=(2, len(turns))), 20) * 8
        x = width * (0.7 * turns + 1.3 * np.cos(turns))
        y = middle + width * (1.8 + heights) * np.sin(turns)
        for place in np.column_stack([x, y])[lifts < 0.8]:
            pen.ellipse([*(place - width / 2), *(place + width / 2)], 0)
    return np.asarray(page, np.float32) / 255


def stained(clean: Picture, random: Generator, scale: float = 1, fading: float = 0.2) -> Picture:
    """Add uneven light, wide stains with dark rims, grain and blur. Ink fades up to `fading`."""

    def clouds(size: float) -> Picture:
        knots = random.normal(size=[int(side / size / scale) + 3 for side in clean.shape])
        smooth = Image.fromarray(knots.astype(np.float32))
        return np.asarray(smooth.resize(clean.shape[::-1], Image.Resampling.BICUBIC))

    paper = random.uniform(0.7, 0.95) + 0.05 * clouds(200) + 0.015 * clouds(5)
    for _ in range(2):
        depth = clouds(130) + 0.06 * clouds(15) - 0.6
        paper *= 1 - random.uniform(0.2, 0.45) * (depth > 0) * (1 + 0.3 * np.exp(-15 * abs(depth)))
    ink = fading * np.clip(random.uniform(0.3, 1) + 0.15 * clouds(40), 0, 1)
    page = ndimage.gaussian_filter(paper * (ink + (1 - ink) * clean), 0.5 * scale)
    return np.clip(page + random.normal(0, 0.015, clean.shape), 0, 1).astype(np.float32)


def pairs(
    count: int,
    shape: Shape,
    write: Callable[[Shape, Generator, float], Picture] = printed,
    scale: float = 1,
    seed: int = 0,
) -> tuple[list[NDArray[np.uint8]], list[NDArray[np.uint8]]]:
    """Return the stained pages and the clean ones. A pen's ink fades more than print does."""
    random = np.random.default_rng(seed)
    clean = [write(shape, random, scale) for _ in range(count)]
    noisy = [stained(page, random, scale, 0.2 if write is printed else 0.6) for page in clean]
    return [_in_bytes(page) for page in noisy], [_in_bytes(page) for page in clean]


def save(folder: Path, pages: list[NDArray[np.uint8]]) -> Path:
    folder.mkdir(parents=True)
    for number, page in enumerate(pages, start=1):
        Image.fromarray(page).save(folder / f"{number}.png")
    return folder


def _in_bytes(page: Picture) -> NDArray[np.uint8]:
    return np.asarray(np.rint(255 * page), np.uint8)
