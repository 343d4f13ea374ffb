"""Starting, watching, stopping and comparing runs, in Chromium."""

import csv
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil

import april_bp as ab
from april_bp.core.files import holding
from april_bp.core.machine import usable_cores
from april_bp.runs.settings import SETTINGS
from april_bp.runs.status import JOURNAL, LOCK, STOP, Status, read_epochs, read_status, write_status
from experiments.harness.serving import serving
from tests import CHECKOUT, DATA
from tests.command_line import april_bp, start, write_customers
from tests.web.steps import (
    box_of,
    column,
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

ENDLESS = ("--hidden", 4, "--epochs", 10**7, "--threads", 1, "--quiet")


def test_a_newcomer_trains_digits_with_the_keyboard_and_tries_the_model(page, folder):
    button = page.get_by_role("button", name="Train on handwritten digits")
    expect(button).to_be_visible()
    for _ in range(6):  # past the name and the four links
        page.keyboard.press("Tab")
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    expect_state(page, "Finished")
    model = ab.load(folder / "runs/digits/model.safetensors")
    expect(figure(page, "Test error")).to_have_text(f"{model.report.error:.2%}")
    expect(page.locator(".u-legend").first).to_contain_text(f"{model.history[-1].train_loss:.4g}")

    follow(page, "Report")
    expect(page.frame_locator("iframe").get_by_text("On the test part")).to_be_visible()
    follow(page, "Use")
    press(page, "Take an example")
    expect(page.locator(".answer")).to_be_visible()
    inputs = [[float(value) for value in field(page, "Inputs").input_value().split()]]
    expect(page.locator(".answer")).to_have_text(str(model.predict(inputs)[0]))


def test_an_upload_is_corrected_and_trains_as_the_shown_command_does(
    page, folder, tmp_path, monkeypatch
):
    table = write_customers(tmp_path / "my $(table) 'a'.csv")
    table.write_text(table.read_text().replace("noise", "-<b>noise</b>"))
    follow(page, "Train")
    box_of(page, "Data").locator("input[multiple]").set_input_files(table)
    expect(column(page, 1)).to_have_text(["age", "plan", "-<b>noise</b>", "churned"])
    expect(column(page, 3).nth(1)).to_have_text("category: 'basic', 'gold'")
    expect(page.locator("aside")).to_contain_text("took 'churned' for the target")

    field(page, "Use -<b>noise</b> as").select_option("Leave out")
    field(page, "Target").select_option("age")
    field(page, "Task").select_option("regression")
    open_settings(page)
    fill(page, epochs=3, folds=2, threads=1, hidden=8)
    expect(column(page, 3).nth(2)).to_have_text("left out, as asked")
    expect(page.locator(".command code")).to_contain_text("--hidden 8")
    program, *arguments = shlex.split(page.locator(".command code").text_content())
    press(page, "Train")
    expect_state(page, "Finished")

    shutil.copytree(folder / "uploads", tmp_path / "uploads")
    monkeypatch.chdir(tmp_path)
    assert (program, april_bp(*arguments).status) == ("april-bp", 0)
    model = f"{arguments[-1]}/model.safetensors"
    assert (folder / model).read_bytes() == (tmp_path / model).read_bytes()
    assert ab.load(model).columns == ["plan", "churned"]


def test_mistakes_get_the_command_lines_message_beside_their_field(page, folder):
    def expect_message(label, *arguments):
        message = april_bp("train", *arguments).error().removeprefix("error: ")
        expect(box_of(page, label).locator(".problem")).to_have_text(message)

    write_customers(folder / "customers.csv")
    (folder / "ragged.csv").write_text("a,b,y\n1,2,p\n3,4\n5,6,q\n")
    follow(page, "Train")
    box_of(page, "Data").get_by_text("Browse…").click()
    page.get_by_role("button", name="ragged.csv").click()
    expect_message("Data", "ragged.csv")

    fill(page, data="customers.csv")
    page.get_by_role("button", name="--target").click()
    expect(field(page, "Target")).to_be_focused()
    open_settings(page)
    assert page.locator("details .field").count() > len(SETTINGS)
    fill(page, epochs="many")
    press(page, "Train")
    expect_message("Epochs", "customers.csv", "--epochs", "many")
    expect(field(page, "Epochs")).to_be_focused()
    page.reload()
    expect(field(page, "Epochs")).to_have_value("many")

    field(page, "Task").select_option("forecast")
    expect_message("Horizon", "customers.csv", "--task", "forecast")
    assert not (folder / "runs").exists()


def test_a_terminals_run_is_watched_stopped_resumed_and_its_crash_shown(page, folder, server):
    with start("train", "digits", *ENDLESS, "--out", folder / "deep/one") as process:
        try:
            follow(page, "deep/one")
            expect(figure(page, "Time left")).to_contain_text(re.compile(r"\d"))
            expect(figure(page, "Speed")).to_contain_text("rows/s")
            expect(figure(page, "Backend")).to_contain_text("native")
            epoch = page.locator(".u-legend .u-value").first
            expect(epoch).not_to_have_text(epoch.text_content())
            press(page, "Stop")
            assert process.wait(120) == 130
        finally:
            process.kill()
    expect_state(page, "Stopped")
    stopped_at = len(read_epochs(folder / "deep/one"))
    expect(epoch).to_have_text(f"{stopped_at:,}")

    press(page, "Resume")
    expect_state(page, "Running")
    expect(epoch).not_to_have_text(f"{stopped_at:,}")
    [run] = [each for each in psutil.Process(server.pid).children() if "--resume" in each.cmdline()]
    run.kill()
    expect(page.get_by_role("alert")).to_contain_text("ended by signal 9")
    epochs = read_epochs(folder / "deep/one")[:, 0].tolist()
    assert epochs == list(range(1, len(epochs) + 1))


def test_a_run_waits_for_cores_and_for_a_restarted_server(page, tmp_path):
    (tmp_path / "busy" / JOURNAL).mkdir(parents=True)
    write_status(tmp_path / "busy", Status(cores=usable_cores()))
    with holding(tmp_path / "busy" / LOCK), serving(tmp_path, cwd=CHECKOUT) as first:
        page.goto(f"{first.address}#/train")
        press(page, "digits")
        open_settings(page)
        fill(page, learning_rate="1e30")
        press(page, "Train")
        expect_state(page, "Queued")
        press(page, "Cancel")
        press(page, "Resume")
        expect(page.get_by_text("Waiting for a free core")).to_be_visible()
    expect(page.locator("#connection")).to_contain_text("does not answer")
    assert read_status(tmp_path / "runs/digits").state == "queued"

    with serving(tmp_path, int(first.origin.rpartition(":")[2]), cwd=CHECKOUT) as second:
        expect(page.locator("#connection")).to_contain_text("Open the new address")
        page.goto(second.address)
        expect(column(page, 3)).to_have_text(["Failed", "Failed"])
        follow(page, "runs/digits")
        expect(page.get_by_role("alert")).to_contain_text("diverged")
        open_run(page, "busy")
        expect(page.get_by_role("alert")).to_contain_text("ended without a word")


def test_runs_from_python_and_from_the_first_release_are_compared(page, folder):
    models = {
        name: ab.train("digits", out=name, epochs=epochs, hidden=8, threads=1, quiet=True)
        for name, epochs in {"<i>short": 2, "long": 4}.items()
    }
    shutil.copytree("long", "old", ignore=shutil.ignore_patterns(JOURNAL))
    shutil.copytree(DATA / "sweep-1", "grid")
    expect(column(page, 2)).to_have_count(4)
    page.get_by_label("Filter").fill("sweep")
    expect(column(page, 2)).to_have_text(["grid"])
    page.get_by_label("Filter").fill("")
    for name in models:
        field(page, f"Compare {name}").check()
    press(page, "Compare 2")
    differences = page.locator(".card", has_text="Settings that differ").locator("td")
    expect(differences).to_have_text(["Epochs", "2", "4"])
    page.get_by_label("Measure").select_option("validation_error")
    errors = [f"{100 * model.history[-1].validation_error:.4g}%" for model in models.values()]
    expect(page.locator(".u-legend .u-value")).to_have_text(["4", *errors])
    open_run(page, "old")
    expect(page.locator(".u-legend .u-value").last).to_have_text(errors[1])

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(18, 21, 27)")
    for name, shown in {"Details": ".button", "Runs": "table", "Sweep": ".axis"}.items():
        follow(page, name)
        expect(page.locator(shown).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_sweep_is_started_and_sorted(page, folder):
    follow(page, "Sweep")
    press(page, "digits")
    field(page, "Values").first.fill("0.1,fast")
    expect(box_of(page, "Settings to try").locator(".problem")).to_contain_text("not 'fast'")
    field(page, "Values").first.fill("0.0001,0.03")
    field(page, "Values").last.fill("4,16")
    open_settings(page)
    fill(page, epochs=2, workers=1)
    press(page, "Start the sweep")
    expect_state(page, "Finished")
    with (folder / "runs/digits-sweep/results.csv").open() as file:
        trials = sorted(csv.DictReader(file), key=lambda trial: trial["rank"])
    errors = [f"{float(trial['validation_error']):.2%}" for trial in trials]
    expect(column(page, 5)).to_have_text(errors)
    expect(figure(page, "Best validation error")).to_have_text(errors[0])
    press(page, "Hidden")
    expect(column(page, 3)).to_have_text(["4", "4", "16", "16"])
    press(page, "Hidden")
    expect(column(page, 3)).to_have_text(["16", "16", "4", "4"])
    press(page, "Change and run again")
    expect(field(page, "Values").last).to_have_value("4,16")


def test_a_sweep_from_python_is_ranked_as_it_goes_and_stopped_and_resumed(page, folder):
    grid, options = {"epochs": [1, 10**7]}, {"hidden": 4, "threads": 1, "workers": 2}
    with ThreadPoolExecutor() as thread:
        sweeping = thread.submit(ab.sweep, "digits", grid, out="grid", **options)
        try:
            follow(page, "grid")
            expect(column(page, 3)).to_have_text(["Finished", "Pending"])
            expect(figure(page, "Trials")).to_have_text("1 of 2")
            press(page, "Stop")
            assert isinstance(sweeping.exception(120), KeyboardInterrupt)
        finally:
            (folder / "grid" / STOP).touch()
    press(page, "Resume")
    expect_state(page, "Running")
    expect(figure(page, "Trials")).to_have_text("1 of 2")
    follow(page, "Details")
    expect(page.locator(".command code")).to_contain_text("--grid epochs=1,10000000 --workers 2")
