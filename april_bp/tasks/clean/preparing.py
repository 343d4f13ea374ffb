"""Splits pairs of pages, cuts the windows to train on, and chooses the net and its recipe."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.core.errors import DataError, SettingError
from april_bp.core.randomness import row_order
from april_bp.datasets import Splits
from april_bp.datasets.patches import Patches
from april_bp.datasets.readers.images import Grey, ImageFile
from april_bp.datasets.splitting import DEFAULT_SHARE, PARTS
from april_bp.models.held_out import HeldOut
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.nn.topology import parse_topology
from april_bp.tasks.base import Prepared
from april_bp.tasks.clean.model import PageModel
from april_bp.tasks.clean.options import MAX_WINDOW, CleanOptions
from april_bp.tasks.clean.pages import Pair, pairs_of
from april_bp.tasks.clean.report import PageReport, before_and_after, measure
from april_bp.tasks.clean.view import MID_GREY, PLANES, Box, View, boxes

TILE = 32  # the side of the squares that are drawn from the pages
MOST_PIXELS = {"train": 2_500_000, "validation": 400_000, "test": 400_000}
MOST_VALIDATION_PAGES = 8  # by default: the report cleans each one whole
MEASURED_PAGES = 12  # at most, to which the view is fitted
VISITS, MAX_EPOCHS = 30_000_000, 40  # windows in a whole run


@dataclass(frozen=True, kw_only=True)
class PreparedPages(Prepared):
    view: View
    judged: Sequence[Pair]  # the pages of the report
    title: str
    folders: set[Path]  # in which pages lie

    def check_out(self, folder: Path) -> None:
        if os.path.isdir(folder) and any(map(folder.samefile, self.folders)):
            raise SettingError(
                f"{folder} holds the pages, which the run's pictures would join or replace; "
                "choose another --out"
            )

    def model(self, net: MLP) -> Model:
        return PageModel(net, self.view)

    def review(self, model: Model, held_out: HeldOut | None) -> PageReport:
        return measure(self.judged, PageModel(model.net, self.view)._cleaned, self.view)

    def pictures(self, model: Model) -> dict[str, bytes]:
        clean = PageModel(model.net, self.view)._cleaned
        return {"before_and_after.png": before_and_after(self.judged, clean)}

    @property
    def report_title(self) -> str:
        return self.title


def prepare_pages(data: Any, options: CleanOptions, settings: Mapping[str, Any]) -> PreparedPages:
    parts = _split(data, options, seed := settings.get("seed", 0))
    measured = parts["train"][:: -(-len(parts["train"]) // MEASURED_PAGES)]
    view = View.suiting((pair.read() for pair in measured), options.window or _window_of(settings))
    sources = {name: _windows(parts[name], view, MOST_PIXELS[name], seed) for name in parts}
    train, judged = sources["train"], list(parts)[-1]
    has_ink = train.y.min() < MID_GREY / 255 <= train.y.max()
    no_ink = (
        f"the clean pages lie between {255 * train.y.min():.0f} and {255 * train.y.max():.0f} of "
        "255, so they show no black on white; is --target right?"
    )
    pages = [page for part in parts.values() for pair in part for page in (pair.scan, pair.clean)]
    return PreparedPages(
        Splits(**sources),
        _recipe(view, len(train)),
        notes=_notes(parts, view, len(train)),
        warnings=[] if has_ink else [no_ink],
        view=view,
        judged=parts[judged],
        title=f"On the {'training' if judged == 'train' else judged} pages",
        folders={page.path.parent for page in pages if isinstance(page, ImageFile)},
    )


def _window_of(settings: Mapping[str, Any]) -> int | None:
    """A net that is given whole, as a resumed run's is, tells its window."""
    inputs = parse_topology(settings["topology"]).inputs if "topology" in settings else 0
    side = isqrt(inputs // PLANES)
    return side if side % 2 and side <= MAX_WINDOW and side**2 * PLANES == inputs else None


def _recipe(view: View, rows: int) -> dict[str, Any]:
    """The net is as large as an A4 page in 5 s allows. experiments/pages.py measures it."""
    return {
        "topology": f"{view.inputs} inputs 64 silu 64 silu 32 silu 1 logistic",
        "optimizer": "adamw",
        "learning_rate": 0.005,
        "weight_decay": 0.03,
        "schedule": "cosine",
        "warmup": 0.2,
        "bunch_size": 256,
        "epochs": min(MAX_EPOCHS, VISITS // rows),
    }


def _split(data: Any, options: CleanOptions, seed: int) -> dict[str, list[Pair]]:
    """Return those of PARTS that have pages, in that order."""
    pairs = pairs_of(data, options.target)
    count, given = len(pairs), vars(options)
    usual = {"validation": min(DEFAULT_SHARE, MOST_VALIDATION_PAGES / count), "test": 0}
    left, parts = row_order(seed, 0, count).tolist(), {}
    for name in ("test", "validation"):
        if given[name] is not None:
            parts[name] = pairs_of(given[name], given[f"{name}_target"], name, f"{name}_target")
            continue
        asked = given[f"{name}_share"]
        share = usual[name] * (len(left) > 1) if asked is None else asked
        if (held := max(1, round(share * count)) if share else 0) >= len(left):
            raise DataError(
                f"a {name} share of {share:g} leaves none of the pages to train on; "
                f"lower --{name}-share, or bring more than {count}"
            )
        parts[name], left = [pairs[at] for at in sorted(left[:held])], left[held:]
    parts["train"] = [pairs[at] for at in sorted(left)]
    return {name: parts[name] for name in PARTS if parts[name]}


def _windows(pairs: Sequence[Pair], view: View, most: int, seed: int) -> Patches:
    """Draw the same share of tiles from every page, for `most` pixels at most.

    The tiles go one below the other, each with its margin. One page is held at a time.
    """
    counts = np.cumsum([0, *(len(boxes(pair.scan.shape, TILE, TILE)) for pair in pairs)])
    quotas = np.diff(counts * min(counts[-1], most // TILE**2) // counts[-1])
    side = TILE + view.window - 1
    image = np.zeros((quotas.sum() * side, side, PLANES), np.float32)
    corners = PLANES * np.arange(TILE * side, dtype=np.int64).reshape(TILE, side)
    offsets, targets = np.empty(len(image) * TILE, np.int64), np.empty(len(image) * TILE, np.uint8)
    top = rows = 0
    for number, (pair, quota) in enumerate(zip(pairs, quotas, strict=True)):
        scan, clean = pair.read()
        every = boxes(scan.shape, TILE, TILE)
        places = _drawn([every[at] for at in row_order(seed, 1 + number, len(every))], clean, quota)
        for box, tile in zip(places, view.tiles(scan, places), strict=True):
            image[top : top + len(tile), : tile.shape[1]] = tile
            (height, width), own = clean[box].shape, slice(rows, rows + clean[box].size)
            offsets[own] = (top * side * PLANES + corners[:height, :width]).reshape(-1)
            targets[own] = clean[box].reshape(-1)
            top, rows = top + len(tile), own.stop
    return Patches(image[:top], offsets[:rows], targets[:rows, None] / np.float32(255), view.window)


def _drawn(shuffled: list[Box], clean: Grey, quota: int) -> list[Box]:
    """Take the first boxes, but half of them with ink if there are so many: most paper is blank."""
    contrast = np.ptp(clean)
    is_inked = np.array([np.ptp(clean[box]) > contrast / 2 for box in shuffled])
    is_due = is_inked & (np.cumsum(is_inked) <= quota // 2)
    return [shuffled[at] for at in np.argsort(~is_due, kind="stable")[:quota]]


def _notes(parts: dict[str, list[Pair]], view: View, rows: int) -> list[str]:
    verbs = {"train": "train", "validation": "validate", "test": "test"}
    pixels = sum(prod(pair.scan.shape) for pair in parts["train"])
    drawn = f"all {rows:,}" if rows == pixels else f"{rows:,} of the {pixels:,}"
    return [
        "Pages: " + ", ".join(f"{len(parts[name]):,} to {verbs[name]}" for name in parts) + ".",
        f"The ink is {'light' if view.light_ink else 'dark'}, and the paper is found by closing "
        f"marks narrower than {view.reach} pixels.",
        f"The net sees {view.window} x {view.window} pixels around each of {drawn} to train on.",
    ]
