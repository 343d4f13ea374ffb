"""report.html: one page that needs no other file and no network."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from statistics import median
from string import Template
from typing import TYPE_CHECKING, Any

from april_bp.backends.memory import HostArray
from april_bp.core import charts
from april_bp.core.page import document, picture
from april_bp.runs.setting_kinds import as_text
from april_bp.sweeps.jobs import describe
from april_bp.sweeps.results import Ranking
from april_bp.sweeps.trials import CURVES, FINISHED, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PAGE = Path(__file__).with_name("report.html")
MOST_ROWS = 2000  # a browser is slow with more; results.csv has them all
MOST_CURVES = 8
MOST_TICKS = 12
CROWDED_LETTERS = 20  # with more under an axis, its labels slant
COLUMNS = (
    "status",
    "validation_error",
    "validation_roc_auc",
    "validation_rmse",
    "validation_loss",
    "test_error",
    "test_loss",
    "train_loss",
    "best_epoch",
    "seconds_per_epoch",
    "execution",
    "reason",
    "warning",
)


def page(
    title: str,
    trials: Sequence[Trial],
    ranking: Ranking,
    varied: Sequence[str],
    curves: Mapping[str, HostArray],
) -> bytes:
    """`curves` holds those of the best trials, by id."""
    counts = Counter(trial.status for trial in trials)
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    shared = {
        name: value
        for name, value in trials[0].settings.items()
        if value is not None and all(trial.settings.get(name) == value for trial in trials)
    }
    charts = []
    if ranking.ranked:
        charts.append(
            _chart("Learning curves of the best trials", _curves(ranking, varied, curves))
        )
        charts += [_chart(f"By {_words(name)}", _against(name, ranking)) for name in varied]
    text = Template(PAGE.read_text(encoding="utf-8")).substitute(
        summary=escape(f"Trials: {summary}. {_verdict(ranking, varied)}"),
        shared=escape(describe(shared)),
        charts="\n".join(charts),
        table="\n".join(_table(trials, ranking, varied)),
    )
    return document(title, text, has_script=True)


def figure_text(name: str, value: Any) -> str:
    """Write a trial's finding for people to read."""
    if isinstance(value, float):
        return f"{value:.2%}" if name.endswith("_error") else f"{value:.4g}"
    return "" if value is None else str(value)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _label(trial: Trial, varied: Sequence[str]) -> str:
    return describe({name: trial.settings[name] for name in varied if name in trial.settings})


def _verdict(ranking: Ranking, varied: Sequence[str]) -> str:
    if not ranking.ranked:
        return "There is no best model."
    best, measure = ranking.ranked[0], ranking.measure
    seeds = ", averaged over the seeds," if ranking.has_seeds else ""
    score = figure_text(measure, ranking.mean[best.id])
    return f"The best {_words(measure)}{seeds} is {score}. The model kept: {_label(best, varied)}."


def _table(trials: Sequence[Trial], ranking: Ranking, varied: Sequence[str]) -> Iterator[str]:
    rows = [*ranking.ranked, *(trial for trial in trials if trial.status != FINISHED)][:MOST_ROWS]
    columns = [name for name in COLUMNS if any(getattr(row, name) is not None for row in rows)]
    means = [f"mean_{ranking.measure}"] * ranking.has_seeds
    if len(rows) < len(trials):
        yield f"<caption>The first {len(rows):,} trials; results.csv has them all.</caption>"
    yield "<thead><tr>"
    for name in ("rank", *varied, *means, *columns):
        yield f'<th scope="col"><button>{escape(_words(name))}</button></th>'
    yield "</tr></thead><tbody>"
    for row in rows:
        findings = {name: ranking.mean.get(row.id) for name in means}
        findings |= {name: getattr(row, name) for name in columns}
        cells = [_cell(ranking.rank.get(row.id), str(ranking.rank.get(row.id, "")))]
        for name in varied:
            value = row.settings.get(name)
            cells.append(_cell(value, as_text(value) if name in row.settings else ""))
        cells += [_cell(value, figure_text(name, value)) for name, value in findings.items()]
        yield f'<tr class="{escape(row.status)}">{"".join(cells)}</tr>'
    yield "</tbody>"


def _cell(value: object, text: str) -> str:
    number = f' data-number="{value}"' if type(value) in (int, float) else ""
    return f"<td{number}>{escape(text)}</td>"


def _chart(title: str, figure: Figure) -> str:
    return picture(title, charts.png(figure))


def _curves(ranking: Ranking, varied: Sequence[str], curves: Mapping[str, HostArray]) -> Figure:
    best = [trial for trial in ranking.ranked[:MOST_CURVES] if trial.id in curves]
    measured = [name for name in CURVES if getattr(ranking.ranked[0], name) is not None]
    shown = list(dict.fromkeys([measured[0], measured[-1]]))
    figure, panels = charts.new_figure(len(shown), footer=0.19 * len(best) + 0.1)
    for axes, name in zip(panels, shown, strict=True):
        for trial in best:
            values = curves[trial.id][:, CURVES.index(name)].tolist()
            charts.draw_curve(
                axes, values, label=_label(trial, varied) or "defaults", linewidth=1.2
            )
        charts.label_measure(axes, name)
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="lower left",
        frameon=False,
        fontsize="small",
    )
    return figure


def _against(name: str, ranking: Ranking) -> Figure:
    """Plot each trial's measure and time against one setting, with a line through the medians."""
    trials = [trial for trial in ranking.ranked if name in trial.settings]
    labels = {as_text(trial.settings[name]) for trial in trials}
    is_crowded = len("".join(labels)) > CROWDED_LETTERS
    figure, panels = charts.new_figure(2, is_crowded * 0.05 * max(map(len, labels), default=0))
    for axes, measure in zip(panels, (ranking.measure, "seconds_per_epoch"), strict=True):
        measured = [trial for trial in trials if getattr(trial, measure) is not None]
        places, is_numeric = _lay_out(axes, [trial.settings[name] for trial in measured])
        heights: dict[float, list[float]] = {}
        for place, trial in zip(places, measured, strict=True):
            heights.setdefault(place, []).append(getattr(trial, measure))
        axes.plot(places, [getattr(trial, measure) for trial in measured], "o", alpha=0.45, ms=4)
        if len(heights) <= MOST_TICKS:
            line = [median(heights[place]) for place in sorted(heights)]
            style = "-" if is_numeric else "_"
            axes.plot(sorted(heights), line, style, color="C1", ms=18, mew=2)
        if is_crowded:
            for label in axes.get_xticklabels():
                label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
        axes.set_xlabel(_words(name))
        charts.label_measure(axes, measure)
    return figure


def _lay_out(axes: Axes, values: Sequence[Any]) -> tuple[list[float], bool]:
    """Set the x axis up for these values. Return their places, and whether they are numbers."""
    distinct = {as_text(value): value for value in values}
    is_numeric = bool(values) and all(type(value) in (int, float) for value in values)
    if is_numeric:
        places = {text: float(value) for text, value in distinct.items()}
        if min(values) > 0 and max(values) >= 10 * min(values):
            axes.set_xscale("log")
            charts.label_logarithms(axes.xaxis, max(values) / min(values))
    else:
        in_order = sorted(distinct, key=_natural)
        places = {text: float(place) for place, text in enumerate(in_order)}
        axes.margins(x=0.5 / max(1, len(places)))
    if len(places) <= MOST_TICKS or not is_numeric:
        ticks = list(places)[:: -(-len(places) // (3 * MOST_TICKS)) or 1]
        axes.set_xticks([places[text] for text in ticks], ticks, fontsize="small")
    return [places[as_text(value)] for value in values], is_numeric


def _natural(text: str) -> str:
    """Make 32x8 sort before 128x8."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)
