"""Turns what a user gives into pages, and pairs the scans with their clean pages."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.core.files import as_path
from april_bp.datasets.arrays import as_numbers, on_host
from april_bp.datasets.readers import images
from april_bp.datasets.readers.images import Grey, ImageFile

MOST_NAMED = 5  # pages without a partner


@dataclass(frozen=True)
class ImageInMemory:
    image: HostArray | Image.Image
    shape: tuple[int, ...]
    what: str

    def __str__(self) -> str:
        return self.what

    def read(self) -> tuple[Grey, None]:
        if isinstance(self.image, Image.Image):
            with images.decoding(self.what):  # Pillow reads a file's pixels on first use
                return images.upright_grey(self.image, self.what, may_change=False), None
        values = images.in_bytes(self.image, self.what)
        if values.ndim == 3 and values.shape[2] > 1:
            return images.upright_grey(Image.fromarray(values), self.what), None
        return values.reshape(self.shape), None


Page = ImageFile | ImageInMemory


@dataclass(frozen=True)
class Pair:
    scan: Page
    clean: Page

    def __post_init__(self) -> None:
        if sorted(self.scan.shape) != sorted(self.clean.shape):  # either may still be turned
            raise self._mismatch(self.scan.shape, self.clean.shape)

    def read(self) -> tuple[Grey, Grey]:
        scan, clean = self.scan.read()[0], self.clean.read()[0]
        if scan.shape != clean.shape:
            raise self._mismatch(scan.shape, clean.shape)
        return scan, clean

    def _mismatch(self, scan: tuple[int, ...], clean: tuple[int, ...]) -> DataError:
        return DataError(
            f"{self.scan} is {scan[1]} x {scan[0]} pixels, but {self.clean} is "
            f"{clean[1]} x {clean[0]}; a pair must have the same size"
        )


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_several(data: Any) -> bool:
    """Whether it is a folder, a list or a stack of arrays. A last axis of up to 4 holds colours."""
    if is_path(data):
        return os.path.isdir(as_path(data))
    shape: tuple[int, ...] = getattr(data, "shape", ())
    is_stack = len(shape) == 4 or (len(shape) == 3 and shape[2] > 4)
    return is_stack or isinstance(data, list | tuple | Iterator)


def pages_of(data: Any, what: str) -> list[Page]:
    if is_path(data):
        return [*images.image_files(as_path(data))]
    if not is_several(data):
        return [_in_memory(data, what)]
    pages = [page for at, each in enumerate(data) for page in pages_of(each, f"{what}[{at}]")]
    if not pages:
        raise DataError(f"{what} holds no pages")
    return pages


def pairs_of(scans: Any, clean: Any, what: str = "data", clean_what: str = "target") -> list[Pair]:
    """Pair folders, and files of the same names, by name, and any others in order.

    Without `clean`, `scans` is (scans, clean).
    """
    if clean is None:
        if not (isinstance(scans, tuple) and len(scans) == 2):
            flag = "--" + clean_what.replace("_", "-")
            raise SettingError(f"the scans need their clean pages; name those with {flag}")
        scans, clean = scans
    ours, theirs = pages_of(scans, what), pages_of(clean, clean_what)
    if _has_folder(scans) or _has_folder(clean) or _have_the_same_names(ours, theirs):
        theirs = _partners(ours, theirs, may_be_more=not is_several(scans))
    if len(ours) != len(theirs):
        raise DataError(f"{what} has {len(ours)} pages, but {clean_what} has {len(theirs)}")
    return list(map(Pair, ours, theirs))


def _has_folder(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_has_folder, data))
    return is_path(data) and is_several(data)


def _have_the_same_names(scans: list[Page], clean: list[Page]) -> bool:
    """Two listings of folders need not be in the same order."""
    ours, theirs = (
        {page.name for page in pages if isinstance(page, ImageFile)} for pages in (scans, clean)
    )
    return ours == theirs and len(ours) == len(scans) == len(clean)


def _partners(scans: list[Page], clean: list[Page], may_be_more: bool) -> list[Page]:
    ours, theirs = _by_name(scans), _by_name(clean)
    lone = {
        "clean page": [page for name, page in ours.items() if name not in theirs],
        "scan": [page for name, page in theirs.items() if name not in ours and not may_be_more],
    }
    if lacks := [f"no {kind} for {_listed(pages)}" for kind, pages in lone.items() if pages]:
        raise DataError(f"pages are paired by name, but there is {', and '.join(lacks)}")
    return [theirs[name] for name in ours]


def _by_name(pages: list[Page]) -> dict[str, ImageFile]:
    files = [page for page in pages if isinstance(page, ImageFile)]
    if len(files) < len(pages):
        raise DataError("a folder's pages are paired by name, so their partners must be files too")
    return images.by_name(files)


def _listed(pages: list[ImageFile]) -> str:
    more = len(pages) - MOST_NAMED
    return ", ".join(map(str, pages[:MOST_NAMED])) + f" and {more:,} more" * (more > 0)


def _in_memory(image: Any, what: str) -> ImageInMemory:
    if isinstance(image, Image.Image):
        shape = image.height, image.width
    else:
        image = on_host(as_numbers(image, what))
        if image.ndim not in (2, 3) or np.prod(image.shape[2:]) not in range(1, 5):
            raise DataError(
                f"{what} must be an array shaped (height, width) or (height, width, colours), "
                f"not {image.shape}"
            )
        shape = image.shape[:2]
    images.check_size(shape, what)
    return ImageInMemory(image, shape, what)
