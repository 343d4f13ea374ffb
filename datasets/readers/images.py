"""Reads image files, and folders of them, as upright grey pages."""

import os
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from april_bp.backends.memory import HostArray
from april_bp.core.errors import AprilError, DataError, FormatError, StorageError, TooLargeError
from april_bp.core.files import reading

Grey = NDArray[np.uint8]  # (height, width), from 0 for black to 255 for white
Dpi = tuple[float, float]  # across and down

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM")
MAX_PIXELS, MAX_SIDE = 80_000_000, 65_535  # A3 at 600 dpi has 70 million
LIMITS = f"the limit is {MAX_PIXELS:,} pixels, and {MAX_SIDE:,} on a side"
SYSTEM_FILES = ("thumbs.db", "desktop.ini", "icon\r")
UNITS_IN_AN_INCH = {2: 1, 3: 2.54}  # by the tag ResolutionUnit
Tag = ExifTags.Base


@dataclass(frozen=True)
class ImageFile:
    """A page in a file whose header was found good. Its pixels are read on each request."""

    path: Path
    shape: tuple[int, int]  # (height, width), perhaps still to be turned
    frame: int = 0
    number: int | None = None  # from 1, in a TIFF file of several pages

    @property
    def stem(self) -> str:
        return self.path.stem + (f"-{self.number:04}" if self.number else "")

    @property
    def name(self) -> str:
        """What it is paired by. Systems differ in how they spell an accent."""
        return unicodedata.normalize("NFC", self.stem)

    def __str__(self) -> str:
        return f"page {self.number} of {self.path}" if self.number else str(self.path)

    def read(self) -> tuple[Grey, Dpi | None]:
        with _opened(self.path) as image:
            image.seek(self.frame)
            dpi = _dpi(image)
            return upright_grey(image, str(self)), dpi


def image_files(path: Path) -> list[ImageFile]:
    """List the pages of a file, or of a folder's files in the order of their names."""
    if not os.path.isdir(path):
        return _pages_in(path)
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    files = [path / name for name in names if name[0] != "." and name.lower() not in SYSTEM_FILES]
    pages = [page for file in files if not os.path.isdir(file) for page in _pages_in(file)]
    if not pages:
        raise DataError(f"{path} holds no images" + "; folders in it are not read" * bool(files))
    return list(by_name(pages).values())


def by_name(pages: list[ImageFile]) -> dict[str, ImageFile]:
    named: dict[str, ImageFile] = {}
    for page in pages:
        if (first := named.setdefault(page.name, page)) is not page:
            raise DataError(f"{first} and {page} are both the page {page.name!r}; rename one")
    return named


def check_size(shape: tuple[int, ...], what: str) -> None:
    height, width = shape[:2]
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise TooLargeError(f"{what} has {width:,} x {height:,} pixels; {LIMITS}")
    if not height * width:
        raise DataError(f"{what} has no pixels")


def upright_grey(image: Image.Image, what: str, may_change: bool = True) -> Grey:
    """Turn it as its EXIF tag says, and lay it on white paper."""
    tags = image.getexif() if isinstance(image, TiffImageFile) else Image.Exif()
    zero_is_white = tags.get(Tag.PhotometricInterpretation) == 0
    if tags.get(Tag.PlanarConfiguration) == 2 and _is_deep_and_raw(tags):
        raise FormatError(
            f"{what} keeps its 16-bit colours in separate planes, which can be read only if they "
            "are compressed; save it interleaved, or with LZW or ZIP"
        )
    image = image if may_change else image.copy()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        grey = in_bytes(np.asarray(image), what)
        return 255 - grey if zero_is_white else grey
    signed_bits = tags.get(Tag.BitsPerSample) if tags.get(Tag.SampleFormat) == 2 else None
    if image.mode.startswith("I") or signed_bits == 8:  # which `convert` would clip or misread
        values = np.asarray(image).view(np.int8) if signed_bits == 8 else np.asarray(image)
        upward = 65535 - values if zero_is_white else values
        white = _white(upward)
        if signed_bits in (8, 16):
            if values.min() < 0:  # black may then be 0, or the least value
                raise FormatError(
                    f"{what} has signed {signed_bits}-bit pixels, some of them negative, so its "
                    "black is unknown; save it with unsigned pixels"
                )
            white = min(white, 2 ** (signed_bits - 1) - 1)
        grey = in_bytes(upward, what, white)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return grey
    if image.has_transparency_data:
        image, layer = Image.new("L", image.size, 255), image.convert("RGBA")
        image.paste(layer.convert("L"), mask=layer)
    return np.asarray(image.getchannel("L") if image.mode == "LAB" else image.convert("L"))


def in_bytes(values: HostArray, what: str, white: int | None = None) -> Grey:
    """Scale to 255 from `white`: by default 1 for floats and booleans, and 255 but for uint16."""
    if values.dtype == np.uint8:
        return values
    is_share = values.dtype.kind in "fb"
    white = white or (1 if is_share else _white(values) if values.dtype.str[1:] == "u2" else 255)
    least, most = float(values.min()), float(values.max())
    slack = 1 if is_share else 0  # added noise may overshoot
    if not -slack <= least <= most <= white + slack:
        raise DataError(
            f"{what} holds values from {least:g} to {most:g}, but its pixels of type "
            f"{values.dtype} must lie between 0 for black and {white} for white"
        )
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _is_deep_and_raw(tags: Image.Exif) -> bool:
    """Pillow's decoder for uncompressed planes takes each for 8 bits, and scrambles deeper ones."""
    bits = np.ravel(tags.get(Tag.BitsPerSample, 1))
    return bool(len(bits) > 1 and bits.max() > 8 and tags.get(Tag.Compression, 1) == 1)


def _white(values: HostArray) -> int:
    """Cameras and converters store fewer bits in 16, unscaled. Such a page is not a black one."""
    most = values.max()
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if most < 2**bits), 65535)


def _pages_in(path: Path) -> list[ImageFile]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise FormatError(f"{path} is a pipe or a device, and no image file")
    with _opened(path) as image:
        # Further frames of other formats, and a TIFF's reduced ones, are previews.
        frames = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        shapes = {
            at: (frame.height, frame.width)
            for at, frame in enumerate(frames)
            if not (at and frame.getexif().get(Tag.NewSubfileType, 0) & 1)
        }
    pages = [
        ImageFile(path, shapes[frame], frame, number if len(shapes) > 1 else None)
        for number, frame in enumerate(shapes, start=1)
    ]
    for page in pages:
        check_size(page.shape, str(page))
    return pages


def _dpi(image: Image.Image) -> Dpi | None:
    """Return the upright image's resolution.

    Pillow's own answer for none is 72 in JPEG, and in TIFF 1 or that of the page before.
    """
    exif, stated = image.getexif(), image.info.get("dpi", (0, 0))
    if isinstance(image, TiffImageFile | JpegImageFile) and not image.info.get("jfif_unit"):
        units = UNITS_IN_AN_INCH.get(exif.get(Tag.ResolutionUnit, 2), 0)
        dots = exif.get(Tag.XResolution, 0)
        both = dots, exif.get(Tag.YResolution, dots)
        stated = [units * float(each) if isinstance(each, Real) else 0 for each in both]
    across, down = map(float, stated)
    if not (1 < across < 1e6 and 1 < down < 1e6):
        return None
    is_on_its_side = exif.get(Tag.Orientation) in (5, 6, 7, 8)
    return (down, across) if is_on_its_side else (across, down)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with reading(path) as file, decoding(path), Image.open(file, formats=FORMATS) as image:
        yield image


@contextmanager
def decoding(what: Path | str) -> Iterator[None]:
    """Name the page in Pillow's errors. Its warnings are of odd tags, or of sizes we refuse."""
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except AprilError:
            raise
        except Image.DecompressionBombError as error:
            raise TooLargeError(f"{what} has too many pixels; {LIMITS}") from error
        except UnidentifiedImageError:
            raise FormatError(
                f"{what} is not an image in PNG, JPEG, TIFF, BMP or PNM; convert it or move it away"
            ) from None
        except Exception as error:  # its decoders raise errors of nearly every class
            raise FormatError(f"{what} is cut short or damaged: {error}") from error
