from PIL import Image

from experiments import drawn_pages, pages
from tests import DATA


def test_the_picture_has_a_scan_beside_its_cleaned_page(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PICTURE", tmp_path / "picture.png")
    pages.draw_picture(tmp_path, DATA / "page-model-v2.safetensors")
    with Image.open(pages.PICTURE) as picture:
        before, after = (picture.crop((left, 0, left + 420, 200)) for left in (0, 420))
        assert sum(after.histogram()[240:]) > 3 * sum(before.histogram()[240:])


def test_accuracy_is_measured_on_the_test_pages(tmp_path):
    for part, count in zip(pages.PARTS, (2, 3), strict=True):
        for kind, images in zip(
            ("noisy", "clean"), drawn_pages.pairs(count, (50, 90)), strict=True
        ):
            drawn_pages.save(tmp_path / part / kind, images)
    figures = pages.accuracy(tmp_path, tmp_path / "run", "--epochs", 5)
    assert figures["pages"] == 3
    assert 20 < figures["megabytes"] < 300
