"""Turns a machine's benchmark results into Markdown tables and plots."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .results import markdown_table, versions_line

if TYPE_CHECKING:  # every worker imports this module, and matplotlib would count as its memory
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Records: TypeAlias = dict[str, dict[str, Any]]  # of one case, by series

PLOTTED = ("mnist", "dense", "shapes", "wide", "twelve", "predict", "threads")
OURS, OURS_OTHERWISE, PEER = "#d9480f", "#f3b391", "#8d99a6"
PANELS_IN_A_ROW = 5


def figure_text(value: float, unit: str) -> str:
    if unit == "MB":
        return f"{value:,.0f} MB"
    scale, name = next(
        pair
        for pair in [(1, "s"), (1e-3, "ms"), (0, "\N{MICRO SIGN}s")]
        if value >= 0.9995 * pair[0]
    )
    scaled = value / (scale or 1e-6)
    return f"{scaled:.3g} {name}" if scaled < 999 else f"{scaled:,.0f} {name}"


def ratio_text(record: dict[str, Any], base: dict[str, Any]) -> str:
    """A dagger marks figures from different runs, which were not interleaved."""
    ratio = record["median"] / base["median"]
    mark = "" if record["run"] == base["run"] else "\N{DAGGER}"
    return f"{ratio:.{2 if ratio < 10 else 0}f}x{mark}"


def measured(records: Records) -> Records:
    return {name: record for name, record in records.items() if "median" in record}


def fastest_peer(records: Records) -> dict[str, Any] | None:
    peers = [record for record in measured(records).values() if record["library"] != "april_bp"]
    return min(peers, key=lambda record: record["median"], default=None)


def with_total(suite: dict[str, Any]) -> dict[str, Records]:
    """Add a case that sums the others, for each series that has them all."""
    cases, total = suite["cases"], {}
    for name in suite["series"]:
        records = [measured(case).get(name) for case in cases.values()]
        if all(records):
            total[name] = {
                "library": records[0]["library"],
                "median": sum(record["median"] for record in records),
                "run": [record["run"] for record in records],
            }
    return {**cases, f"all {len(cases)} bunch sizes": total}


def tabulated_cases(name: str, suite: dict[str, Any]) -> dict[str, Records]:
    return with_total(suite) if name == "twelve" else suite["cases"]


def suite_table(suite: dict[str, Any], cases: dict[str, Records]) -> str:
    """A row for each case. In brackets is each figure as a multiple of the first series'."""
    names = [name for name in suite["series"] if any(name in case for case in cases.values())]
    has_peers = any(map(fastest_peer, cases.values()))
    rows = [[suite["unit"], *names, *["best peer / ours"] * has_peers]]
    for case, records in cases.items():
        base, peer = measured(records).get(suite["series"][0]), fastest_peer(records)
        cells = [case]
        for record in map(records.get, names):
            if record is None or "failure" in record:
                cells.append("" if record is None else "did not run")
            else:
                ratio = f" ({ratio_text(record, base)})" if base and record is not base else ""
                cells.append(figure_text(record["median"], suite["unit"]) + ratio)
        lead = f"**{ratio_text(peer, base)}**" if base and peer else ""
        rows.append(cells + [lead] * has_peers)
    return markdown_table(rows)


def lead_table(results: dict[str, Any]) -> str:
    """A row for each suite that has peers, with the best one's figure over ours in each case."""
    rows = ["| Work | Lead |", "|---|---|"]
    for suite in results["suites"].values():
        leads = [
            f"{case}: **{ratio_text(peer, base)}**"
            for case, records in suite["cases"].items()
            if (base := measured(records).get(suite["series"][0]))
            and (peer := fastest_peer(records))
        ]
        rows += [f"| {suite['title']} | {'; '.join(leads)} |"] * bool(leads)
    return "\n".join(rows)


def tables(results: dict[str, Any]) -> str:
    machine = results["machine"]
    parts = [
        f"# {machine['name']}",
        f"Processor: {machine['processor']}. Versions: {versions_line(machine)}.",
        "Figures are medians. In brackets is each one's multiple of the first column. "
        "A dagger marks a ratio of figures from different runs.",
    ]
    return "\n\n".join(parts + suite_sections(results, "##")) + "\n"


def suite_sections(results: dict[str, Any], heading: str) -> list[str]:
    parts = []
    for name, suite in results["suites"].items():
        cases = tabulated_cases(name, suite)
        parts += [f"{heading} {suite['title']}", suite_table(suite, cases)]
        failures = {
            f"- {series}: `{' '.join(record['failure'].replace('`', '').split())}`"
            for records in cases.values()
            for series, record in records.items()
            if "failure" in record
        }
        parts += ["\n".join(sorted(failures))] * bool(failures)
    return parts


def _panel(axes: Axes, suite: dict[str, Any], names: list[str], case: str) -> None:
    records = measured(suite["cases"][case])
    base, peer = records.get(suite["series"][0]), fastest_peer(records)
    *faster, slowest = sorted(record["median"] for record in records.values()) or [1]
    # A bar that would dwarf all others is cut short, and hatched to say so.
    longest = 1.2 * faster[-1] if len(faster) > 2 and slowest > 4 * faster[-1] else slowest
    for place, name in enumerate(names):
        if record := records.get(name):
            is_ours = record["library"] == "april_bp"
            color = OURS if record is base else OURS_OTHERWISE if is_ours else PEER
            length = min(record["median"], longest)
            cut = {"hatch": "//", "edgecolor": "white"} if length < record["median"] else {}
            bar = axes.barh(place, length, height=0.7, color=color, **cut)
            weight = "bold" if record is base else "normal"
            text = figure_text(record["median"], suite["unit"])
            axes.bar_label(bar, [text], padding=3, fontsize=9, fontweight=weight)
    lead = f"\n{ratio_text(peer, base)} the best peer's speed" if base and peer else ""
    axes.set_title(case + lead, fontsize=10, loc="left")
    axes.set_xlim(0, 1.45 * longest)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def plot(suite: dict[str, Any], machine: str) -> Figure | None:
    """Draw a panel of bars for each case, each from zero on a scale of its own."""
    from matplotlib.figure import Figure

    cases = suite["cases"]
    found = {name: record for case in cases.values() for name, record in measured(case).items()}
    if not (names := [name for name in suite["series"] if name in found]):
        return None
    rows = -(-len(cases) // PANELS_IN_A_ROW)
    columns = -(-len(cases) // rows)
    size = (max(6.5, 2 + 2.3 * columns), 0.7 + rows * (0.6 + 0.3 * len(names)))
    figure = Figure(figsize=size, layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes, case in zip(panels, cases, strict=False):
        _panel(axes, suite, names, case)
    for axes in panels[len(cases) :]:
        axes.set_visible(False)
    labels = [f"april_bp {n}" if found[n]["library"] == "april_bp" else n for n in names]
    panels[0].set_yticks(range(len(names)), labels)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    title = textwrap.fill(suite["title"], int(size[0] * 10))
    subtitle = f"Time for {suite['unit'].split(' ', 1)[-1]} on {machine}; shorter is faster"
    figure.suptitle(f"{title}\n{subtitle}", x=0.01, ha="left", fontsize=11)
    return figure


def write_report(results: dict[str, Any], stem: Path) -> list[Path]:
    """Write STEM.md and STEM-SUITE.png, and return their paths."""
    written = [stem.with_name(f"{stem.name}.md")]
    written[0].write_text(tables(results), encoding="utf-8")
    for name, suite in results["suites"].items():
        if name in PLOTTED and (figure := plot(suite, results["machine"]["name"])):
            written.append(stem.with_name(f"{stem.name}-{name}.png"))
            figure.savefig(written[-1], dpi=120)
    return written
