"""However a page was saved, it reads as the same upright grey values."""

import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import AppendingTiffWriter

from april_bp.core.errors import DataError, FormatError, StorageError, TooLargeError
from april_bp.datasets.readers.images import image_files

PAGE = np.add.outer(np.arange(0, 96, 4), np.arange(0, 160, 4)).astype(np.uint8)  # (24, 40)
GREY = Image.fromarray(PAGE)
WIDE = PAGE.astype(np.uint16) * 257
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 8: "ROTATE_270"}


def read(path):
    (page,) = image_files(path)
    return page.read()


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        *((f"a.{suffix}", GREY, {}) for suffix in ("png", "tif", "bmp", "pgm")),
        *(("a.png", GREY.convert(mode), {}) for mode in ("RGB", "RGBA", "LA", "P")),
        *((f"a.{suffix}", Image.fromarray(WIDE), {}) for suffix in ("png", "tif", "pgm")),
        ("big-endian.tif", Image.fromarray(WIDE.astype(">u2")), {}),
        ("0-is-white.tif", Image.fromarray(65535 - WIDE), {"tiffinfo": {262: 0}}),
        *(("8-bits-in-more.tif", GREY.convert(mode), {}) for mode in ("I", "I;16")),
        *((f"{16 - spare}-bits.png", Image.fromarray(WIDE >> spare), {}) for spare in (2, 4, 6)),
        (
            "0-is-white-floats.tif",
            Image.fromarray(1 - PAGE / np.float32(255)),
            {"tiffinfo": {262: 0}},
        ),
        ("floats.tif", Image.fromarray(PAGE / np.float32(255)), {}),
        ("a.tif", GREY.convert("CMYK"), {"compression": "tiff_lzw"}),
        ("misnamed.jpg", GREY, {"format": "PNG"}),
    ],
)
def test_every_way_of_saving_gives_the_same_page(name, image, options, tmp_path):
    image.save(tmp_path / name, **options)
    np.testing.assert_array_equal(read(tmp_path / name)[0], PAGE)


@pytest.mark.parametrize(("name", "options"), [("a.png", {}), ("a.tif", {"compression": "group4"})])
def test_one_bit_is_black_and_white(name, options, tmp_path):
    Image.fromarray(PAGE > 99).save(tmp_path / name, **options)
    np.testing.assert_array_equal(read(tmp_path / name)[0], 255 * (PAGE > 99))


def test_what_is_transparent_lies_on_white(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(np.dstack([0 * PAGE] * 3 + [255 - PAGE])).save(path)
    np.testing.assert_array_equal(read(path)[0], PAGE)
    for image, key in ((GREY, 8), (GREY.convert("P"), 8), (Image.fromarray(WIDE), 8 * 257)):
        image.save(path, transparency=key)
        np.testing.assert_array_equal(read(path)[0], np.where(PAGE == 8, 255, PAGE))


@pytest.mark.parametrize("orientation", TURNS)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_page_and_its_resolution_are_turned_upright(name, orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = GREY.transpose(Image.Transpose[TURNS[orientation]])
    stored.save(tmp_path / name, exif=exif, dpi=(200, 100), quality=None if "tif" in name else 98)
    page, dpi = read(tmp_path / name)
    np.testing.assert_allclose(page, PAGE.astype(int), atol=2)
    assert dpi == pytest.approx((100, 200) if orientation > 4 else (200, 100), abs=0.01)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_no_resolution_is_made_up(name, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 1
    for options in ({}, {"exif": exif}):
        GREY.save(tmp_path / name, **options)
        assert read(tmp_path / name)[1] is None


def test_a_camera_s_resolution_is_kept(tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.XResolution: 240, ExifTags.Base.ResolutionUnit: 2})
    GREY.save(tmp_path / "a.jpg", exif=exif)
    assert read(tmp_path / "a.jpg")[1] == (240, 240)
    exif = Image.Exif()
    exif.update({ExifTags.Base.XResolution: 240, ExifTags.Base.YResolution: 120})
    GREY.save(tmp_path / "a.jpg", exif=exif)
    assert read(tmp_path / "a.jpg")[1] == (240, 120)


def test_each_page_of_a_tiff_file_has_its_own_resolution(tmp_path):
    with AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for unit in (3, 1):  # centimetres, and none
            GREY.save(file, "TIFF", resolution=100, resolution_unit=unit)
            file.newFrame()
    assert [page.read()[1] for page in image_files(tmp_path)] == [(254, 254), None]


def test_a_folder_has_its_files_pages_without_what_systems_put_there(tmp_path):
    others = [Image.fromarray(PAGE.T), Image.fromarray(255 - PAGE)]
    GREY.save(tmp_path / "book.tif", save_all=True, append_images=others)
    GREY.save(tmp_path / unicodedata.normalize("NFD", "café.v2.PNG"))
    for name in (".DS_Store", "._book.tif", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"?")
    (tmp_path / "cleaned").mkdir()
    pages = image_files(tmp_path)
    assert [page.name for page in pages] == ["book-0001", "book-0002", "book-0003", "café.v2"]
    for page, wanted in zip(pages, (PAGE, PAGE.T, 255 - PAGE, PAGE), strict=True):
        np.testing.assert_array_equal(page.read()[0], wanted)


@pytest.mark.parametrize("size", [(9000, 9000), (10_000, 10_000), (60_000, 60_000), (70_000, 1)])
def test_the_header_alone_shows_that_an_image_is_too_large(size, tmp_path):
    GREY.save(path := tmp_path / "huge.png")
    header = b"IHDR" + struct.pack(">II", *size) + path.read_bytes()[24:29]
    before, after = path.read_bytes()[:12], path.read_bytes()[33:]
    path.write_bytes(before + header + struct.pack(">I", zlib.crc32(header)) + after)
    with pytest.raises(TooLargeError, match=r"huge\.png.*limit is 80,000,000"):
        image_files(tmp_path)


def test_bad_files_and_folders_are_named(tmp_path):
    with pytest.raises(StorageError, match=r"cannot read .*absent"):
        image_files(tmp_path / "absent")
    with pytest.raises(DataError, match="holds no images"):
        image_files(tmp_path)
    GREY.save(tmp_path / "a.png")
    GREY.save(tmp_path / "a.tif")
    with pytest.raises(DataError, match=r"a\.png and .*a\.tif are both"):
        image_files(tmp_path)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(FormatError, match=r"a\.png is cut short"):
        read(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("no picture")
    with pytest.raises(FormatError, match=r"b\.png is not an image"):
        image_files(tmp_path)
    os.mkfifo(tmp_path / "a.pipe")
    with pytest.raises(FormatError, match=r"a\.pipe is a pipe"):
        image_files(tmp_path)


def save_signed(values, path):
    stored = Image.fromarray(values.astype(np.int16).view(np.uint16))
    stored.save(path, tiffinfo={ExifTags.Base.SampleFormat: 2})
    return path


@pytest.mark.parametrize("spare", [1, 4, 8])
def test_signed_16_bit_pixels_give_the_same_page(spare, tmp_path):
    np.testing.assert_array_equal(read(save_signed(WIDE >> spare, tmp_path / "a.tif"))[0], PAGE)


def test_signed_8_bit_pixels_have_their_white_at_127(tmp_path):
    def saved(*values):
        stored = Image.fromarray(np.array([values], np.int8).view(np.uint8))
        stored.save(tmp_path / "a.tif", tiffinfo={ExifTags.Base.SampleFormat: 2})
        return tmp_path / "a.tif"

    assert read(saved(0, 32, 127))[0].tolist() == [[0, 64, 255]]
    with pytest.raises(FormatError, match="signed 8-bit pixels, some of them negative"):
        read(saved(-128, 0, 127))


def test_negative_pixels_are_refused_as_signed(tmp_path):
    with pytest.raises(FormatError, match="signed 16-bit pixels, some of them negative"):
        read(save_signed(WIDE.astype(int) - 32768, tmp_path / "a.tif"))


def test_uncompressed_planes_of_16_bit_colour_are_refused_and_not_scrambled(tmp_path):
    GREY.convert("RGB").save(path := tmp_path / "a.tif")
    planes = struct.pack("<HHIH", ExifTags.Base.PlanarConfiguration, 3, 1, 1)
    content = path.read_bytes().replace(planes, planes[:-2] + b"\2\0")
    path.write_bytes(
        content.replace(struct.pack("<3H", 8, 8, 8), struct.pack("<3H", 16, 16, 16), 1)
    )
    with pytest.raises(FormatError, match="separate planes"):
        read(path)
