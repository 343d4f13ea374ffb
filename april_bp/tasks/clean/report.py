"""How near cleaned pages come to the clean ones, in figures and in a picture."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from april_bp.backends.memory import HostArray
from april_bp.datasets.readers.images import Grey
from april_bp.models.measures import Measures, aligned, written
from april_bp.tasks.clean.pages import Pair
from april_bp.tasks.clean.view import MID_GREY, View, boxes

Cleaner = Callable[[Grey], Grey]

LEVELS = np.arange(256)
COUNTED_AT_ONCE = 512  # the side of a box
FORMS = {"rmse": ".4f", "psnr": ".2f", "f_measure": ".4f"}
SHOWN_PAGES, SHOWN_SHAPE, GAP, CAPTION = 3, (320, 480), 8, 28


@dataclass(frozen=True)
class PageReport(Measures):
    """Measures over all pixels, on a scale of 0 to 1. Each baseline has the same three."""

    pages: int
    pixels: int
    rmse: float
    psnr: float | None  # in dB; None without any error
    f_measure: float | None  # of the ink; None without any
    unchanged: dict[str, float | None]
    threshold: dict[str, float | None]

    def _headline(self) -> dict[str, float]:
        return {"rmse": self.rmse}

    def __str__(self) -> str:
        rows = {"cleaned": vars(self), "unchanged": self.unchanged, "threshold": self.threshold}
        header = [f"{self.pages:,} page{'s' * (self.pages > 1)}", "RMSE", "PSNR, dB", "F-measure"]
        cells = [[row, *(written(rows[row][key], FORMS[key]) for key in FORMS)] for row in rows]
        return aligned([header, *cells])


def measure(pairs: Sequence[Pair], clean: Cleaner, view: View) -> PageReport:
    """Hold one page at a time. All measures follow from counts of (answer, truth) values."""
    cleaned, unchanged, threshold = np.zeros((3, 256, 256), np.int64)
    darker, lighter = (0, 255) if view.light_ink == view.light_clean_ink else (255, 0)
    for pair in pairs:
        scan, truth = pair.read()
        cleaned += _counts(clean(scan), truth)
        unchanged += (counts := _counts(scan, truth))
        cut = _otsu(counts.sum(axis=1))
        threshold[darker] += counts[:cut].sum(axis=0)
        threshold[lighter] += counts[cut:].sum(axis=0)
    ink = slice(MID_GREY, None) if view.light_clean_ink else slice(MID_GREY)
    baselines = (
        dict(zip(FORMS, _scores(each, ink), strict=True)) for each in (unchanged, threshold)
    )
    return PageReport(len(pairs), int(cleaned.sum()), *_scores(cleaned, ink), *baselines)


def before_and_after(pairs: Sequence[Pair], clean: Cleaner) -> bytes:
    """Draw a line of scan, answer and truth for the busiest part of each of the first pages."""
    lines = []
    for pair in pairs[:SHOWN_PAGES]:
        scan, truth = pair.read()
        parts = {truth[box].std() * truth[box].size: box for box in boxes(scan.shape, *SHOWN_SHAPE)}
        box = parts[max(parts)]
        lines.append([scan[box], clean(scan[box]), truth[box]])
    step = max(line[0].shape[1] for line in lines) + GAP
    tops = np.cumsum([CAPTION, *(len(line[0]) + GAP for line in lines)]).tolist()
    picture = Image.new("L", (GAP + 3 * step, tops[-1]), 225)
    for column, caption in enumerate(("Before", "After", "The clean page")):
        ImageDraw.Draw(picture).text((GAP + column * step, 5), caption, 0, font_size=16)
        for top, line in zip(tops, lines, strict=False):
            picture.paste(Image.fromarray(line[column]), (GAP + column * step, top))
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _counts(answer: Grey, truth: Grey) -> HostArray:
    """Return how often each (answer, truth) occurs, as (256, 256)."""
    counts = np.zeros(256 * 256, np.int64)
    for box in boxes(truth.shape, COUNTED_AT_ONCE, COUNTED_AT_ONCE):
        both = answer[box].astype(np.intp) << 8 | truth[box]
        counts += np.bincount(both.reshape(-1), minlength=len(counts))
    return counts.reshape(256, 256)


def _scores(counts: HostArray, ink: slice) -> tuple[float, float | None, float | None]:
    """F = 2 * precision * recall / (precision + recall) = 2 * found / (answered + true)."""
    squared = float(np.average(((LEVELS[:, None] - LEVELS) / 255) ** 2, weights=counts))
    either = int(counts[ink].sum() + counts[:, ink].sum())
    return (
        math.sqrt(squared),
        -10 * math.log10(squared) if squared else None,
        2 * int(counts[ink, ink].sum()) / either if either else None,
    )


def _otsu(histogram: HostArray) -> int:
    """Return the first value of the lighter class, for the greatest variance between the two."""
    shares = histogram / histogram.sum()
    below, sums = np.cumsum(shares), np.cumsum(shares * LEVELS)
    between = (sums[-1] * below - sums) ** 2 / np.maximum(below * (1 - below), 1e-12)
    return int(between.argmax()) + 1
