"""Words the warnings about a table that trains, but to a result that would mislead."""

from collections.abc import Mapping, Sequence

from april_bp.backends.memory import HostArray
from april_bp.datasets.readers.table import LISTED, listing
from april_bp.datasets.tables.evidence import has_alike_neighbours


def about_codes(codes: Mapping[str, Sequence[str]]) -> list[str]:
    """`codes` holds each column's values that seem to stand for a gap. Columns share a warning."""
    holders: dict[str, list[str]] = {}
    for name in codes:
        for code in codes[name]:
            holders.setdefault(code, []).append(name)
    return [
        f"{code} recurs in {listing(names)}, far from the other values, and is taken as it stands; "
        f"if it marks a missing value, pass --missing {repr(code) if ' ' in code else code}"
        for code, names in list(holders.items())[:LISTED]
    ]


def about_time_order(timelines: Mapping[str, float], answers: HostArray) -> list[str]:
    """Warn of a random split of rows in time order, if a row's neighbours give its answer away."""
    if not timelines or not has_alike_neighbours(answers):
        return []
    name = min(timelines, key=timelines.__getitem__)
    first = "sort them with the oldest row first, and " * (timelines[name] > 0)
    return [
        f"the rows are in the order of {name!r} and neighbours have similar targets, so rows held "
        f"out at random score better than later ones will; {first}pass --split ordered"
    ]


def about_reversed_time(timelines: Mapping[str, float]) -> list[str]:
    """Warn of an ordered split if the rows, as in many downloads, start with the newest."""
    if not timelines or min(timelines.values()) < 0.5:
        return []
    return [
        f"{next(iter(timelines))!r} falls from row to row, so --split ordered holds out the oldest "
        "rows; to judge the model on later ones, sort them with the oldest row first"
    ]
