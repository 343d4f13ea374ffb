"""Charts, drawn without pyplot: they need no screen and leave the caller's figures alone."""

from __future__ import annotations

import io
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

PANEL_INCHES = (5.0, 3.6)
MARKED_POINTS = 30  # at most; a longer curve is a bare line


def preload() -> None:
    """Spend now the half second that the first chart would."""
    import_module("matplotlib.figure")


def new_figure(panels: int, footer: float = 0.0) -> tuple[Figure, list[Axes]]:
    """Make a row of empty panels, with `footer` inches of room below them."""
    from matplotlib.figure import Figure

    width, height = PANEL_INCHES[0] * panels, PANEL_INCHES[1] + footer
    figure = Figure(figsize=(width, height))
    # Margins are set by hand: a layout engine would draw everything twice more.
    figure.subplots_adjust(
        left=0.85 / width,
        right=1 - 0.2 / width,
        bottom=(0.55 + footer) / height,
        top=1 - 0.15 / height,
        wspace=0.25,
    )
    row = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in row:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def draw_curve(axes: Axes, values: Sequence[float | None], **style: Any) -> None:
    """Draw one value for each epoch."""
    marker = "." if len(values) <= MARKED_POINTS else None
    points = [float("nan") if value is None else value for value in values]
    axes.plot(range(1, len(values) + 1), points, marker=marker, **style)
    axes.set_xlabel("epoch")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def label_measure(axes: Axes, measure: str) -> None:
    """Title the y axis after a measure such as "validation_error". Errors read as percentages."""
    axes.set_ylabel(measure.replace("_", " "))
    low, high = axes.dataLim.intervaly
    if low > 0 and high > 20 * low:
        axes.set_yscale("log")
        label_logarithms(axes.yaxis, high / low)
    if measure.endswith("error"):
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")


def label_logarithms(axis: Axis, ratio: float) -> None:
    """Give plain numbers to a logarithmic axis whose ends are `ratio` apart."""
    from matplotlib.ticker import LogLocator, NullLocator

    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 500 else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")
