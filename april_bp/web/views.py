"""What a task's own view draws beside the answers for a file."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from april_bp.backends import registry
from april_bp.backends.memory import HostArray
from april_bp.datasets.readers.images import ImageFile, image_files
from april_bp.models.intervals import COVERAGE
from april_bp.tasks.clean.writing import places_for
from april_bp.tasks.forecast.model import ForecastModel
from april_bp.tasks.sequence.model import SequenceModel

Flags: TypeAlias = Mapping[str, Any]

MOST_FORECASTS, MOST_RECORDINGS, MOST_CHANNELS, MOST_PAGES = 50, 24, 8, 8
TRACE_POINTS, PAGE_SIDE = 400, 1600


def _forecasts(model: ForecastModel, flags: Flags, reading: Flags) -> dict[str, Any]:
    """Each target of each series: its last values, and the steps ahead with their band."""
    windows, table = model._read(flags["file"], reading)
    origins = model._last_origins(windows, table)
    count, origins = len(origins) * windows.targets, origins[:MOST_FORECASTS]
    coverage, framing, grid = flags["coverage"] or COVERAGE, model._framing, windows.grid
    found = model._forecasts(windows, origins, coverage, registry.fastest_cpu_backend())
    steps = range(1 - min(model.window, max(48, 4 * model.horizon)), model.horizon + 1)
    curves = []
    for at, row in enumerate(windows.rows(origins)[:MOST_FORECASTS]):
        origin, target = divmod(row, windows.targets)
        middle, lower, upper = map(_listed, found[:, at // windows.targets, :, target])
        curves.append(
            {
                "name": framing.schema.targets[target] + grid.called(grid.series[origin]),
                "times": grid.times_from(framing.frequency, np.array([origin]), steps),
                "past": _listed(windows.history(np.array([row]), steps.start)[0]),
                "forecast": middle,
                "lower": lower,
                "upper": upper,
            }
        )
    return {"curves": curves, "coverage": coverage, "count": count}


def _recordings(model: SequenceModel, flags: Flags, reading: Flags) -> dict[str, Any]:
    found = model._read(flags["file"], reading)
    labels = found.labels or [None] * len(found.series)
    shown = zip(found.series[:MOST_RECORDINGS], found.places, labels, strict=False)
    recordings = [
        {
            "place": place,
            "label": label if label is None else str(label),
            "traces": [_listed(_envelope(trace)) for trace in series.T[:MOST_CHANNELS]],
        }
        for series, place, label in shown
    ]
    channels = (found.channels or [])[:MOST_CHANNELS]
    return {"recordings": recordings, "channels": channels, "count": len(found.series)}


def _envelope(trace: HostArray) -> HostArray:
    """Shorten a long trace to the least and greatest of each piece, which keeps its spikes."""
    if len(trace) <= TRACE_POINTS:
        return trace
    starts = np.linspace(0, len(trace), TRACE_POINTS // 2, endpoint=False).astype(int)
    return np.column_stack(
        [pick.reduceat(trace, starts) for pick in (np.minimum, np.maximum)]
    ).ravel()


def _pages(model: object, flags: Flags, reading: Flags) -> dict[str, Any]:
    scans = image_files(flags["file"])
    places = places_for(scans, flags["file"], flags["output"])
    pages = [
        {"name": scan.stem, "before": _picture(scan), "after": _picture(image_files(place)[0])}
        for scan, place in zip(scans[:MOST_PAGES], places, strict=False)
    ]
    return {"pages": pages, "count": len(scans)}


def _picture(page: ImageFile) -> str:
    """A browser cannot show a TIFF file, and need not have all its pixels."""
    image, buffer = Image.fromarray(page.read()[0]), io.BytesIO()
    image.thumbnail((PAGE_SIDE, PAGE_SIDE))
    image.save(buffer, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _listed(values: HostArray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]


VIEWS: dict[str, Callable[[Any, Flags, Flags], dict[str, Any]]] = {
    "forecast": _forecasts,
    "sequence": _recordings,
    "clean": _pages,
}
