"""Each task's own view of a model, in Chromium."""

import io
import shlex
import zipfile

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import april_bp as ab
from tests.browser import MARKUP
from tests.command_line import april_bp, write_customers
from tests.recording_files import rhythms, write_ts
from tests.sample_pages import write_pages
from tests.spiking.test_command import NEURONS, SYNAPSES
from tests.tasks.forecast.series import hourly
from tests.texts import write_texts
from tests.web.steps import (
    box_of,
    column,
    downloaded,
    expect,
    expect_state,
    field,
    figure,
    fill,
    follow,
    open_run,
    open_settings,
    press,
)


def trained(page, folder, data, **values):
    """Train briefly, wait for the model's page, and return the model."""
    open_settings(page)
    fill(page, **{"hidden": 8, "epochs": 3, "threads": 1, "folds": 1} | values)
    press(page, "Train")
    follow(page, "Use the model")
    return ab.load(folder / "runs" / data / "model.safetensors")


def test_a_table_answers_for_a_record_and_a_file_and_is_downloaded(page, folder, tmp_path):
    table = write_customers(tmp_path / "new é.csv")
    table.write_text(table.read_text().replace(";yes", ";=<img src=x>").replace("plan", "<u>plan"))
    model = ab.train(table, out="run", folds=1, hidden=8, epochs=30, threads=1, quiet=True)
    open_run(page, "run", "Use")
    record = {"age": "90", "<u>plan": "gold", "noise": MARKUP}
    for name, value in record.items():
        field(page, name).fill(value)
    press(page, "Answer")
    expect(box_of(page, "noise").locator(".problem")).to_contain_text("'</td><script>")
    field(page, "noise").fill("2,5")
    press(page, "Answer")
    expect(page.locator(".answer")).to_have_text("=<img src=x>")
    shares = model.predict_proba(record | {"noise": 2.5})[0]
    expect(page.locator(".bars .numeric").first).to_have_text(f"{shares.max():.1%}")

    box_of(page, "File").locator("input[multiple]").set_input_files(table)
    expect(field(page, "File")).to_have_value("uploads/new é.csv")
    press(page, "Predict")
    expect(column(page, 1)).to_have_count(100)
    page.get_by_text("Show more").evaluate("button => button.scrollIntoView()")
    expect(column(page, 1)).to_have_count(200)
    wanted = april_bp("predict", "run/model.safetensors", table).out.encode()
    assert b"'=<img" in wanted
    assert downloaded(page, "Download the answers") == ("new é.csv", wanted)
    stored = (folder / "run/model.safetensors").read_bytes()
    assert downloaded(page, "Download the model") == ("model.safetensors", stored)
    session = onnxruntime.InferenceSession(downloaded(page, "Download as ONNX")[1])
    inputs = {"numbers": np.array([[90, 2.5]]), "categories": np.array([["gold"]])}
    np.testing.assert_allclose(session.run(["probabilities"], inputs)[0][0], shares, atol=1e-5)
    assert page.locator("main img, main u, main script").count() == 0


def test_a_forecast_is_drawn_with_its_band(page, folder):
    with pd.ExcelWriter("weather.xlsx") as book:
        for sheet, steps in {"north": 250, "south": 300}.items():
            hourly(steps).to_excel(book, sheet_name=sheet, index=False)
    follow(page, "Train")
    fill(page, data="weather.xlsx")
    field(page, "Task").select_option("forecast")
    fill(page, horizon=6)
    expect(column(page, 3)).to_have_text(["time", "target"])
    model = trained(page, folder, "weather", sheet="south")
    press(page, "Forecast")
    last = [
        each[-1, 0] for each in (model.predict(hourly(300)), *model.predict_interval(hourly(300)))
    ]
    legend = page.locator(".u-legend .u-value")
    expect(legend.first).to_have_text("2024-01-13 17:00:00")
    expect(legend.nth(1)).to_have_text("–")  # noqa: RUF001
    np.testing.assert_allclose(list(map(float, legend.all_text_contents()[2:])), last, rtol=1e-3)
    press(page, "Download as ONNX")
    expect(page.locator(".error")).to_contain_text("cannot be written as ONNX")
    follow(page, "Curves")
    assert float(figure(page, "MAE").inner_text()) == pytest.approx(model.report.mae, rel=1e-3)


def test_recordings_are_drawn_with_their_labels(page, folder):
    x, y = rhythms(12)
    write_ts(folder / "trials.ts", x, y)
    follow(page, "Train")
    fill(page, data="trials.ts")
    expect(field(page, "Seconds")).to_be_attached()
    model = trained(page, folder, "trials", epochs=20)
    press(page, "Classify")
    expect(page.locator(".recordings b")).to_have_text(list(model.predict("trials.ts")))
    expect(page.locator("figcaption > :last-child")).to_have_text(
        [f"labelled {each}" for each in y]
    )
    expect(page.locator(".recordings polyline")).to_have_count(2 * len(x))


def test_uploaded_folders_of_pages_are_shown_before_and_after(page, folder, tmp_path):
    write_pages(tmp_path, count=3)
    follow(page, "Train")
    for label, name in {"Data": "noisy", "Target": "clean"}.items():
        box_of(page, label).locator("[webkitdirectory]").set_input_files(tmp_path / name)
        expect(field(page, label)).to_have_value(f"uploads/{name}")
    model = trained(page, folder, "noisy", epochs=1)
    press(page, "Clean")
    page.get_by_role("combobox", name="Page").select_option(label="2")
    after = page.get_by_alt_text("After: 2")
    expect(after).to_have_js_property("naturalWidth", 90)
    assert after.get_attribute("src") != page.get_by_alt_text("Before: 2").get_attribute("src")
    name, content = downloaded(page, "Download the answers")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert (name, archive.namelist()) == ("noisy.zip", ["1.png", "2.png", "3.png"])
        cleaned = np.asarray(Image.open(archive.open("2.png")))
    np.testing.assert_array_equal(cleaned, model.predict(tmp_path / "noisy/2.png"))


def test_a_sentence_gets_its_score_and_next_words(page, folder):
    write_texts(folder)
    follow(page, "Train")
    fill(page, data="corpus.txt")
    field(page, "Task").select_option("language")
    expect(field(page, "Order")).to_be_attached()
    model = trained(page, folder, "corpus")
    fill(page, sentence="the zebra")
    score = figure(page, "Log10 probability")
    expect(score).to_contain_text(f"{model.predict(['the zebra'])[0]:.4g}")
    expect(page.get_by_text("Not in the vocabulary: zebra")).to_be_visible()
    words = model.classes[np.argsort(-model.predict_proba(["the zebra"])[0])]
    word = next(word for word in words if word != "</s>")
    expect(page.locator(".bars button").first).to_have_text(word)
    press(page, word)
    expect(field(page, "Sentence")).to_have_value(f"the zebra {word}")

    fill(page, file="list.nbest")
    press(page, "Score")
    rescored = downloaded(page, "Download the answers")[1]
    shown = shlex.split(page.locator(".command code").text_content())
    assert april_bp(*shown[1:-2]).out.encode() == rescored


def test_a_simulation_shows_its_raster(page, folder):
    (folder / "synapses.csv").write_text(SYNAPSES)
    (folder / "neurons.csv").write_text(NEURONS.replace("1,1,3", "high,1,3"))
    follow(page, "Simulate")
    fill(page, synapses="synapses.csv", neurons="neurons.csv", steps=9)
    expect(box_of(page, "Neurons").locator(".problem")).to_contain_text("'high' is not a number")
    (folder / "neurons.csv").write_text(NEURONS)
    open_settings(page)
    fill(page, watch=3)
    expect(box_of(page, "Watch").locator(".problem")).to_contain_text("from 0 to 2")
    fill(page, watch=2)
    press(page, "Simulate")
    expect_state(page, "Finished")
    expect(figure(page, "Spikes")).to_have_text("5")
    expect(page.get_by_alt_text("Raster")).to_have_js_property("naturalWidth", 550)
    press(page, "Simulate further")
    expect(page.locator("aside")).to_contain_text("3 neurons, at step 9")
