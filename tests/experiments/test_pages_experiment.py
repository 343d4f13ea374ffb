from experiments import drawn_pages, pages


def test_accuracy_is_measured_on_the_test_pages(tmp_path):
    for part, count in zip(pages.PARTS, (2, 3), strict=True):
        for kind, images in zip(
            ("noisy", "clean"), drawn_pages.pairs(count, (50, 90)), strict=True
        ):
            drawn_pages.save(tmp_path / part / kind, images)
    figures = pages.accuracy(tmp_path, tmp_path / "run", "--epochs", 5)
    assert figures["pages"] == 3
    assert 20 < figures["megabytes"] < 300
    shown = pages.tables({"machine": {"name": "Here"}, "print": figures})
    assert f"| Drawn print, unchanged | {figures['unchanged']['rmse']:.4f} |" in shown
    assert f"| `train`: Drawn print | {figures['seconds']:g} |" in shown
