"""Small drawn pages, for the tests of cleaning and the manual's examples."""

from experiments import drawn_pages


def write_pages(folder, count=4, shape=(50, 90)):
    """Write noisy/ and clean/ to train on, and other pages as scans/ and truths/."""
    for seed, names in enumerate([("noisy", "clean"), ("scans", "truths")]):
        for name, pages in zip(names, drawn_pages.pairs(count, shape, seed=seed), strict=True):
            drawn_pages.save(folder / name, pages)
    return folder
