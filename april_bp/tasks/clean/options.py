"""What a user can say about how to train on pages."""

# ruff: noqa: RUF009  (`option` makes a dataclass field)

from dataclasses import dataclass
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.datasets.readers.options import option

MAX_WINDOW = 31
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pbm", ".pgm", ".ppm"}


@dataclass(frozen=True, kw_only=True)
class CleanOptions:
    target: Any = option("The clean pages, under the names of the scans.")
    validation: Any = option("Scans that choose the best epoch.")
    validation_target: Any = option("The clean pages of the scans in --validation.")
    test: Any = option("Scans that measure the finished model.")
    test_target: Any = option("The clean pages of the scans in --test.")
    validation_share: float | None = option("The share of pages held out to validate: 0.1.")
    test_share: float | None = option("The share of pages held out to test: 0.")
    window: int | None = option("The side of the square that the net sees around a pixel.")

    def __post_init__(self) -> None:
        if self.window is not None:
            checked_window(self.window)
        for part in ("validation", "test"):
            scans, share = getattr(self, part), getattr(self, f"{part}_share")
            if scans is None and getattr(self, f"{part}_target") is not None:
                raise SettingError(f"{part}_target names clean pages; give their scans as {part}")
            if share is not None:
                checks.real_number(f"{part}_share", share, below=1)
                if scans is not None:
                    raise SettingError(f"give {part} or {part}_share, not both")


def checked_window(window: object) -> int:
    if (side := checks.whole_number("window", window, 1, MAX_WINDOW)) % 2 == 0:
        raise SettingError(f"window must be odd, so that a pixel lies at its centre, not {side}")
    return side
