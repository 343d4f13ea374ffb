"""Cleaning pages: what is learned, the windows and tiles, the report, and the commands."""

import shutil
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage

import april_bp as ab
from april_bp.core.errors import DataError, DataWarning, SettingError
from april_bp.tasks import prepare
from april_bp.tasks.clean import model as model_module
from april_bp.tasks.clean import preparing
from april_bp.tasks.clean.pages import pairs_of
from april_bp.tasks.clean.report import measure
from april_bp.tasks.clean.view import View, _closed, boxes
from experiments.drawn_pages import pairs, save
from tests import DATA
from tests.command_line import april_bp, contents
from tests.sample_pages import write_pages
from tests.sweep_tools import weights

STORED = DATA / "page-model-v2.safetensors"
SCANS, TRUTHS = pairs(4, (50, 90))
QUICK = {"task": "clean", "epochs": 4, "threads": 1, "quiet": True}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_pages(tmp_path)


@pytest.fixture(scope="module")
def model():
    return ab.load(STORED)


def train(*flags):
    return april_bp("train", "noisy", "--task", "clean", "--target", "clean", "--quiet", *flags)


def laid_out(view, scan):
    """Return the (pixels, inputs) matrix that the product never makes."""
    (planes,) = view.tiles(scan, boxes(scan.shape, *scan.shape))
    return sliding_window_view(planes, (view.window, view.window, 2)).reshape(scan.size, -1)


def test_thin_print_is_cleaned_far_better_than_by_a_threshold():
    report = ab.train(pairs(5, (100, 160)), **QUICK).evaluate(pairs(3, (100, 160), seed=1))
    assert report.rmse < min(report.threshold["rmse"], report.unchanged["rmse"]) / 3
    assert report.f_measure > 0.85


def test_the_inside_of_a_thick_stroke_is_told_from_a_stain_of_the_same_grey():
    """No window of 9 x 9 grey values could: the strokes are 20 wide, and the stains 70."""

    def page(stroke, stain):
        scan, truth = np.full((2, 40, 200), 255, np.uint8)
        scan[:, stroke : stroke + 20] = scan[:, stain : stain + 70] = 120
        truth[:, stroke : stroke + 20] = 0
        return scan, truth

    model = ab.train(tuple(zip(page(10, 100), page(150, 30), strict=True)), **QUICK)
    scan, truth = page(120, 15)
    np.testing.assert_array_equal(model.predict(scan, black_and_white=True), truth)


@pytest.mark.parametrize(("negative", "mask"), [(True, False), (False, True), (True, True)])
def test_light_ink_is_found_on_either_side(negative, mask):
    scans, truths = (
        [255 - page if is_light else page for page in pages]
        for pages, is_light in ((SCANS, negative), (TRUTHS, mask))
    )
    ours, usual = (prepare(data, {"task": "clean"}) for data in ((scans, truths), (SCANS, TRUTHS)))
    assert ours.view == View(usual.view.window, usual.view.reach, negative, mask)
    np.testing.assert_array_equal(ours.splits.train.x, usual.splits.train.x)
    found = measure(pairs_of(scans, truths), lambda scan: scan, ours.view)
    wanted = measure(pairs_of(SCANS, TRUTHS), lambda scan: scan, usual.view)
    assert found.threshold == pytest.approx(wanted.threshold)


@pytest.mark.parametrize("side", [1, 3, 7, 35, 255])
def test_closing_is_scipy_s(side):
    wanted = ndimage.grey_closing(SCANS[0], side, mode="nearest")
    np.testing.assert_array_equal(_closed(SCANS[0], side), wanted)


def test_each_training_row_is_a_pixel_s_window_and_no_page_is_in_two_parts():
    truths = [np.where(page > 127, 255 - number, page) for number, page in enumerate(TRUTHS)]
    prepared = prepare((SCANS, truths), {"task": "clean", "test_share": 0.25, "window": 5})
    seen = []
    for part in vars(prepared.splits).values():
        own = [number for number in range(4) if 255 - number in np.rint(255 * part.y)]
        rows = [np.c_[laid_out(prepared.view, SCANS[n]), truths[n].ravel()] for n in own]
        found = np.c_[part.x, np.rint(255 * part.y)].astype(np.float32)
        assert sorted(map(bytes, found)) == sorted(map(bytes, np.concatenate(rows)))
        seen += own
    assert sorted(seen) == [0, 1, 2, 3]


def test_of_many_pixels_a_part_is_drawn_which_has_the_ink(monkeypatch):
    monkeypatch.setitem(preparing.MOST_PIXELS, "train", 4 * 32**2)
    page = np.full((320, 320), 255, np.uint8)
    page[100:110, 100:110] = 0
    rows = prepare(([page] * 2, [page] * 2), {"task": "clean", "validation_share": 0}).splits.train
    assert (len(rows), (rows.y == 0).sum()) == (4 * 32**2, 200)


@pytest.mark.parametrize("shape", [(50, 90), (1, 1), (2, 41)])
def test_tiles_leave_no_seams(shape, model, backend, monkeypatch):
    scan = SCANS[0][: shape[0], : shape[1]]
    wanted = 255 * model.net.forward(laid_out(model._view, scan), "numpy").reshape(shape)
    monkeypatch.setattr(model_module, "TILE", (16, 40))
    np.testing.assert_allclose(model.predict(scan, backend=backend), wanted, atol=0.51)


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [True, False])
def test_a_gpu_trains_on_patches_as_numpy_does(fused):
    settings = QUICK | {"optimizer": "sgd", "learning_rate": 0.002, "epochs": 1}
    found = ab.train((SCANS, TRUTHS), backend="cupy", fused=fused, **settings)
    wanted = ab.train((SCANS, TRUTHS), backend="numpy", **settings)
    np.testing.assert_allclose(weights(found.net), weights(wanted.net), atol=2e-4)
    assert found.report.rmse == pytest.approx(wanted.report.rmse, rel=0.01)


def test_the_report_s_figures_follow_their_definitions(model):
    scans, truths = np.stack(SCANS), np.stack(TRUTHS)

    def scores(answers):
        rmse = np.sqrt(np.mean((answers / 255 - truths / 255) ** 2))
        found = ((answers < 128) & (truths < 128)).sum()
        precision, recall = found / (answers < 128).sum(), found / (truths < 128).sum()
        f_measure = 2 * precision * recall / (precision + recall)
        return pytest.approx({"rmse": rmse, "psnr": -20 * np.log10(rmse), "f_measure": f_measure})

    def otsu(page):
        def within(cut):
            return sum(side.var() * side.size for side in (page[page <= cut], page[page > cut]))

        return 255 * (page > min(np.unique(page)[:-1], key=within))

    report = model.evaluate(scans, truths).as_dict()
    assert (report.pop("pages"), report.pop("pixels")) == (4, scans.size)
    assert report.pop("unchanged") == scores(scans)
    assert report.pop("threshold") == scores(np.stack([otsu(page) for page in scans]))
    assert report == scores(model.predict(scans))


def test_blank_pages_have_no_psnr_or_f_measure_and_training_on_them_warns(model):
    blank = np.full((9, 9), 255, np.uint8)
    assert model.evaluate(blank, blank).unchanged == {"rmse": 0, "psnr": None, "f_measure": None}
    with pytest.warns(DataWarning, match="no black on white"):
        ab.train(blank, blank, **QUICK)


def test_arrays_of_every_type_give_the_same_page(model):
    scan, wanted = SCANS[0], model.predict(SCANS[0])
    colours, wide = np.dstack([scan] * 3), scan.astype(np.uint16) * 257
    unscaled = scan.astype(int), scan.astype(np.uint16)
    for same in (colours, scan[..., None], wide, *unscaled, Image.fromarray(colours)):
        np.testing.assert_array_equal(model.predict(same), wanted, strict=True)
    np.testing.assert_array_equal(model.predict(scan / 255), wanted / np.float32(255), strict=True)
    assert [page.shape for page in model.predict([scan, scan.T])] == [(50, 90), (90, 50)]
    for bad, cause in [
        (scan.astype(float), "between 0 for black and 1 for white"),
        (scan * np.nan, "nan"),
        (scan[0], "must be an array shaped"),
        (scan[:0], "no pixels"),
        ([], "no pages"),
    ]:
        with pytest.raises(DataError, match=cause):
            model.predict(bad)


def test_the_stored_model_answers_as_it_did(model):
    ramp = np.add.outer(np.arange(0, 120, 30), np.arange(0, 135, 9)).astype(np.uint8)
    ramp[:, 7] //= 3
    assert model.predict(ramp)[2, 4:11] == pytest.approx([232, 239, 229, 3, 228, 251, 252], abs=1)


def test_a_run_has_its_report_and_picture_and_evaluate_agrees(folder):
    flags = ("--test", "scans", "--test-target", "truths", "--epochs", 2, "--folds", 2)
    report = train(*flags, "--out", "run", "--json").json()["test_report"]
    again = april_bp("evaluate", "run/model.safetensors", "scans", "--target", "truths", "--json")
    assert report == again.json() == ab.load("run/model.safetensors").report.as_dict()
    with Image.open("run/before_and_after.png") as picture:
        scan = np.asarray(picture)[28:78, 8:98]
    with Image.open("scans/1.png") as first:
        np.testing.assert_array_equal(scan, first)
    assert "Before and after" in (folder / "run" / "report.html").read_text()


def test_a_resumed_run_equals_a_whole_one_and_refuses_other_pages(folder):
    flags = ("--schedule-epochs", 3, "--window", 5, "--threads", 1)
    train(*flags, "--epochs", 3, "--out", "whole", "--json").json()
    train(*flags, "--epochs", 1, "--out", "parts", "--json").json()
    train("--epochs", 3, "--out", "parts", "--resume", "--json").json()
    whole, parts = (contents(folder / run)["model.safetensors"] for run in ("whole", "parts"))
    assert whole == parts
    shutil.copy("scans/2.png", "noisy/2.png")
    assert "data" in train("--epochs", 4, "--out", "parts", "--resume").error()


def test_a_sweep_keeps_a_model_of_pages_and_a_folder_of_images_needs_no_task(folder):
    grid = {"learning_rate": [1e-6, 0.005]}
    results = ab.sweep("noisy", grid, target="clean", epochs=2, workers=1, out="grid")
    assert results.best.settings["learning_rate"] == 0.005
    assert ab.load("grid/model.safetensors").predict("scans/1.png").shape == (50, 90)


def test_listed_files_are_paired_by_name_if_they_can_be_and_else_in_order(folder, model):
    wanted = model.evaluate("noisy", "clean")
    backwards = sorted((folder / "clean").iterdir(), reverse=True)
    assert model.evaluate(iter(sorted((folder / "noisy").iterdir())), backwards) == wanted
    renamed = [path.rename(path.with_stem(f"{path.stem}_gt")) for path in backwards]
    assert model.evaluate([f"noisy/{n}.png" for n in (4, 3, 2, 1)], renamed) == wanted


def test_one_image_needs_no_task(folder):
    assert ab.train("noisy/1.png", "clean", epochs=1, quiet=True).report.pages == 1


def test_no_run_is_written_among_its_pages(folder):
    for name in ("noisy", "clean"):
        shutil.copy(f"{name}/1.png", f"{name}/curves.png")
    before = contents(folder / "noisy"), contents(folder / "clean")
    assert "holds the pages" in train("--out", folder / "noisy", "--overwrite").error()
    with pytest.raises(SettingError, match="holds the pages"):
        ab.sweep("noisy", {"seed": [1]}, target="clean", out="clean")
    assert before == (contents(folder / "noisy"), contents(folder / "clean"))


def test_predict_keeps_names_sizes_and_resolution(folder, model):
    Image.fromarray(SCANS[0].T).convert("RGB").save("scans/photo.v2.tif", dpi=(300, 150))
    assert april_bp("predict", STORED, "scans", "--output", "a/b").status == 0
    assert set(contents(folder / "a/b")) == {"1.png", "2.png", "3.png", "4.png", "photo.v2.png"}
    with Image.open("a/b/photo.v2.png") as page:
        np.testing.assert_array_equal(page, model.predict(SCANS[0].T))
        assert page.info["dpi"] == pytest.approx((300, 150), abs=0.02)
    for output in ("a/b", "a/b/photo.v2.png"):  # it may replace its own pages
        april_bp("predict", STORED, "scans/photo.v2.tif", "--output", output, "--black-and-white")
        with Image.open("a/b/photo.v2.png") as page:
            np.testing.assert_array_equal(page, model.predict(SCANS[0].T) >= 128, strict=True)
        (folder / "a/b/photo.v2.png").unlink()


def test_predict_replaces_no_input_and_no_stranger_s_file(folder):
    april_bp("predict", STORED, "scans", "--output", "ours")
    (folder / "link").symlink_to("ours")
    (folder / "twins").mkdir()
    (folder / "twins/4.png").hardlink_to("ours/1.png")
    before = [contents(folder / name) for name in ("scans", "clean", "ours", "twins")]
    for scans, output, cause in [
        ("scans", "scans", "would replace"),
        ("ours", "link", "would replace"),
        ("ours", "absent/../ours", "would replace"),
        ("ours/1.png", "ours", "would replace an input"),
        ("ours", "twins", "would replace an input"),
        ("scans", "clean", "clean/1.png exists"),
        ("scans", "one.png", "name a folder"),
        ("scans/1.png", "one.jpg", "one.png"),
        ("scans", "clean/1.png/inside", "cannot make the folder"),
    ]:
        assert cause in april_bp("predict", STORED, scans, "--output", output).error()
    assert before == [contents(folder / name) for name in ("scans", "clean", "ours", "twins")]


def test_memory_does_not_grow_with_the_pages_that_are_cleaned(tmp_path):
    peaks = []
    for run, count in enumerate((1, 1, 12)):  # the first run imports
        scans = save(tmp_path / str(run), [np.tile(SCANS[0], (8, 5))] * count)
        tracemalloc.start()
        assert april_bp("predict", STORED, scans, "--output", scans / "out").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 3 * 400 * 450


def test_bad_pairs_are_named_before_anything_is_written(folder):
    Image.fromarray(TRUTHS[0].T).save("clean/1.png")
    assert "noisy/1.png is 90 x 50 pixels, but clean/1.png is 50 x 90" in train().error()
    Image.fromarray(TRUTHS[0][1:]).save("clean/1.png")
    assert "clean/1.png is 90 x 49" in train().error()
    (folder / "clean/2.png").rename("clean/9.png")
    assert "no clean page for noisy/2.png, and no scan for clean/9.png" in train().error()
    (folder / "noisy/notes.txt").write_text("Scanned in May")
    assert "notes.txt is not an image" in train("--out", "run").error()
    assert "notes.txt is not" in april_bp("predict", STORED, "noisy", "--output", "run").error()
    assert not (folder / "run").exists()


def test_what_does_not_apply_is_refused(folder, model):
    table_model = DATA / "table-model-v1.safetensors"
    for outcome, cause in [
        (april_bp("train", "noisy", "--task", "clean"), "--target"),
        (train("--test", "scans"), "--test-target"),
        (train("--window", 4), "odd"),
        (train("--start-from", table_model), "start_from is for tables, and not for pages"),
        (april_bp("evaluate", STORED, "noisy", "--importance"), "importance is for tables"),
        (april_bp("evaluate", table_model, "a.csv", "--target", "y"), "target is for pages"),
        (train("--validation-share", 0.9), "leaves none"),
        (train("--topology", "81 inputs 1 logistic"), "a window has 98"),
        (april_bp("evaluate", STORED, "noisy"), "--target"),
        (april_bp("predict", STORED, "scans"), "--output"),
        (april_bp("predict", STORED, "scans", "--output", "o", "--keep", "id"), "keep"),
        (april_bp("predict", table_model, "a.csv", "--black-and-white"), "is for pages"),
        (april_bp("export", STORED, "a.onnx"), "cannot be written as ONNX"),
    ]:
        assert cause in outcome.error()
    with pytest.raises(SettingError, match="call predict"):
        model.transform(SCANS[0])


def test_a_pillow_image_is_read_as_its_file_is(model, tmp_path):
    negative = Image.fromarray(65535 - SCANS[0].astype(np.uint16) * 257)
    negative.save(path := tmp_path / "a.tif", tiffinfo={262: 0})
    with Image.open(path) as image:
        np.testing.assert_array_equal(model.predict(image), model.predict(SCANS[0]))
    Image.fromarray(SCANS[0]).save(path, "PNG")
    path.write_bytes(path.read_bytes()[:200])
    with Image.open(path) as image, pytest.raises(ab.AprilError, match="data is cut short"):
        model.predict(image)
