"""`april-bp predict` for pages: a PNG file for each, and never in the place of another's file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from april_bp.core.errors import SettingError, StorageError
from april_bp.core.files import replacing
from april_bp.core.terminal import Bar, is_terminal
from april_bp.datasets.readers.images import ImageFile, image_files
from april_bp.tasks.clean.model import PageModel
from april_bp.tasks.clean.options import IMAGE_SUFFIXES

SOFTWARE = "april_bp predict"  # in each file, so that a later run knows what it may replace
COMPRESSION = 2  # zlib's usual 6 takes several times as long, for files a little smaller


def write_pages(
    model: PageModel,
    scans: Path,
    output: Path | None,
    *,
    backend: str = "auto",
    black_and_white: bool = False,
) -> None:
    """Check every header and every name first. Then hold one page at a time."""
    if output is None:
        raise SettingError("cleaned pages are written as PNG files; name a folder with --output")
    if ".." in output.parts:  # it may lead through a folder that is not made yet
        output = Path(os.path.realpath(output))
    pages = image_files(scans)
    places = places_for(pages, scans, output)
    _refuse_to_replace(places, pages)
    bar = Bar(len(pages), unit="page") if is_terminal() and len(pages) > 1 else None
    try:
        for done, (page, place) in enumerate(zip(pages, places, strict=True), start=1):
            _write(model, page, place, backend, black_and_white)
            if bar:
                bar.update(done)
    finally:
        if bar:
            bar.stop()
    print(f"wrote {places[0]}" if len(places) == 1 else f"wrote {len(places):,} pages to {output}")


def places_for(pages: Sequence[ImageFile], scans: Path, output: Path) -> list[Path]:
    suffix = "" if os.path.isdir(output) else output.suffix.lower()
    if suffix == ".png" and len(pages) == 1:
        return [output]
    if suffix in {*IMAGE_SUFFIXES, ".pdf", ".csv"}:
        names = f"a folder or {output.with_suffix('.png')}" if len(pages) == 1 else "a folder"
        raise SettingError(f"each page is written as a PNG file; for --output name {names}")
    if os.path.isdir(output) and output.samefile(scans):
        raise SettingError(f"writing to {output} would replace the scans; choose another folder")
    is_png = [page.path.suffix.lower() == ".png" and not page.number for page in pages]
    return [
        output / (page.path.name if keeps_name else f"{page.stem}.png")
        for page, keeps_name in zip(pages, is_png, strict=True)
    ]


def _refuse_to_replace(places: Sequence[Path], pages: Sequence[ImageFile]) -> None:
    inputs = {_identity(page.path) for page in pages}
    for place in filter(os.path.exists, places):
        if _identity(place) in inputs:
            raise SettingError(f"writing {place} would replace an input; choose another --output")
        if not _is_ours(place):
            raise StorageError(
                f"{place} exists, and is no page that was cleaned before; move it away, or choose "
                "another --output"
            )


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_ours(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError):
        if path.is_file():
            with PngImageFile(path) as image:
                return bool(image.info.get("Software") == SOFTWARE)
    return False


def _write(model: PageModel, page: ImageFile, place: Path, backend: str, two_tone: bool) -> None:
    scan, dpi = page.read()
    cleaned = model._cleaned(scan, backend, two_tone)
    image, texts = Image.fromarray(cleaned > 0 if two_tone else cleaned), PngInfo()
    texts.add_text("Software", SOFTWARE)
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"cannot make the folder {place.parent}: {error.strerror}") from error
    with replacing(place) as file:
        image.save(file, "PNG", dpi=dpi, pnginfo=texts, compress_level=COMPRESSION)
