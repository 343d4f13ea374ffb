"""Opens a user's recordings, and brings them to one set of channels and one rate."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, FormatError, SettingError
from april_bp.core.files import as_path
from april_bp.datasets.readers import edf, matrices, ts
from april_bp.datasets.readers.file import DataFile
from april_bp.datasets.readers.options import ReadOptions
from april_bp.datasets.readers.recordings import Recordings, channel_key, resampled
from april_bp.datasets.readers.table import LISTED, counted, listing
from april_bp.datasets.readers.trials import read_trials

ARRAYS = "the data"  # what messages call them
COARSER = 0.75  # of training's rate; recorders filter out most of what lies beyond this share
LARGEST_VALUE = np.float64(1e30)  # its square is still finite in float64, and itself in float32


@dataclass(frozen=True)
class Layout:
    """What a model's recordings are like. Before training, the first file settles what is None."""

    ignore: Sequence[str] = ()  # channels and annotations
    seconds: float | None = None  # cut at each annotation, if not its own duration
    target: str | None = None  # the fact that labels a recording, if not its own label
    channel_count: int | None = None
    channels: Sequence[str] | None = None
    rate: float | None = None
    axes: str | None = None


def holds_recordings(path: Path) -> bool:
    """Whether it is a .ts or EDF file, or named like EDF, or a folder of EDF files.

    Arrays could be a table.
    """
    if path.is_dir():
        return bool(edf.files_in(path))
    file = DataFile(path)
    return path.is_file() and bool(edf.NAME.search(path.name) or edf.is_edf(file) or ts.is_ts(file))


def read(
    data: Any,
    layout: Layout,
    options: ReadOptions,
    usual_steps: int | None = None,
    role: str = "train",
) -> tuple[Recordings, Layout]:
    """Read a file, a folder of EDF files, a list of files, or arrays. No value is left missing.

    An EDF file without annotations is cut into `usual_steps`. `role` picks x_test, say, in an NPZ.
    """
    parts, skipped = [], []
    for item in items_of(data):
        part = _open(item, layout, options, usual_steps, role)
        if not part.series:
            skipped.append(part)
            continue
        if options.rate and part.rate and options.rate != part.rate:
            raise DataError(f"{part.source} says it has {part.rate:g} Hz; leave out --rate")
        part.rate = part.rate or options.rate
        if layout.channel_count is None:
            _leave_out(part, layout.ignore)
            first = part.channel_count, part.channels, part.rate, part.axes
            layout = Layout(layout.ignore, layout.seconds, layout.target, *first)
        if layout.target and "onset" in part.facts:
            part.labels = list(part.facts[part.find(layout.target)])
        _match_channels(part, layout)
        _fill_gaps(part)
        _match_rate(part, layout.rate)
        parts.append(part)
    if not parts:
        raise DataError(f"{skipped[0].source} has no recording to cut: --ignore leaves out each")
    parts += skipped
    return (parts[0] if len(parts) == 1 else _joined(data, parts)), layout


def items_of(data: Any) -> list[Any]:
    if isinstance(data, str | os.PathLike):
        if not os.path.isdir(path := as_path(data)):
            return [path]
        if files := edf.files_in(path):
            return files
        raise DataError(f"{path} holds no EDF or BDF file")
    is_list = isinstance(data, list | tuple) and data
    if is_list and all(isinstance(each, str | os.PathLike) for each in data):
        return [item for each in data for item in items_of(each)]
    return [data]


def _open(
    data: Any, layout: Layout, options: ReadOptions, usual_steps: int | None, role: str
) -> Recordings:
    known = layout.target, layout.channel_count, layout.axes, role
    if not isinstance(data, Path):
        if hasattr(data, "columns"):
            raise DataError("recordings go in as a 3-D array or a list of 2-D ones, not as a frame")
        if isinstance(data, tuple) and len(data) == 2:
            data = dict(zip("xy", data, strict=True))
        return read_trials(
            ARRAYS, data if isinstance(data, Mapping) else {"x": data}, options, *known
        )
    file = DataFile(data, options)
    if options.labels and not matrices.is_array_file(file):
        raise SettingError(f"labels goes with an NPY file, and {data} is none")
    if edf.is_edf(file):
        if layout.target:
            return edf.read_edf(file, layout.ignore, None, layout.seconds or math.inf, False)
        piece = usual_steps / layout.rate if usual_steps and layout.rate else None
        return edf.read_edf(file, layout.ignore, layout.seconds, piece)
    if matrices.is_npz(file):
        return read_trials(str(data), matrices.npz_arrays(data), options, *known)
    if matrices.is_array_file(file):
        paths = {"x": data} | ({"y": as_path(options.labels)} if options.labels else {})
        arrays = {name: matrices.read_array(path)[0] for name, path in paths.items()}
        return read_trials(str(data), arrays, options, *known)
    if ts.is_ts(file):
        if layout.target and usual_steps is None:
            raise DataError(f"{data} ends each line in its label; leave out --target")
        return ts.read_recordings(file)
    cause = "not a .ts, EDF, BDF, NPZ or NPY file" if file.start else "empty"
    raise FormatError(f"{data} holds no recordings: it is {cause}")


def _leave_out(found: Recordings, ignore: Sequence[str]) -> None:
    ignored = set(map(channel_key, ignore))
    kept = [at for at, name in enumerate(found.channels or ()) if channel_key(name) not in ignored]
    if found.channels and not kept:
        raise DataError(f"{found.source}: --ignore leaves no channel")
    if found.channels:
        found.ignored |= ignored & set(map(channel_key, found.channels))
        _select(found, kept)


def _match_channels(found: Recordings, layout: Layout) -> None:
    """Match by name where both sides have names, and else by position."""
    if found.channels is None or layout.channels is None:
        if found.channel_count != layout.channel_count:
            order = f" (as --axes {found.axes})" if found.axes else ""
            raise DataError(
                f"{found.source} has {counted(found.channel_count, 'channel')}{order}, but "
                f"training's recordings have {layout.channel_count}"
                + "; a single recording goes in a list"
                * (found.source == ARRAYS and not order)
            )
        if layout.channels:
            found.note(f"its channels have no names, so they count as {listing(layout.channels)}")
        return
    if found.channels == list(layout.channels):
        return
    keys, wanted = ([*map(channel_key, names)] for names in (found.channels, layout.channels))
    counts, wanted_counts = Counter(keys), Counter(wanted)
    pairs = list(zip(layout.channels, wanted, strict=True))
    if missing := [name for name, key in pairs if not counts[key]]:
        raise DataError(
            f"{found.source} lacks the channel{'s' * (len(missing) > 1)} {listing(missing)}, which "
            f"training's recordings have; its channels are {listing(found.channels)}"
        )
    if twice := [name for name, key in pairs if max(counts[key], wanted_counts[key]) > 1]:
        raise DataError(f"{found.source}: several channels are named {twice[0]!r}; rename them")
    _select(found, [keys.index(key) for key in wanted])


def _select(found: Recordings, kept: list[int]) -> None:
    names = found.channels or []
    if others := sorted(set(range(len(names))) - set(kept)):
        found.note(
            f"left out the channel{'s' * (len(others) > 1)} {listing([names[at] for at in others])}"
        )
    if kept != list(range(len(names))):
        found.series = [series[:, kept] for series in found.series]
        found.channels = [names[at] for at in kept]


def _fill_gaps(found: Recordings) -> None:
    """Empty steps at the end are padding. Other gaps get a straight line between their edges."""
    filled = 0
    for at, series in enumerate(found.series):
        if (np.abs(series) > LARGEST_VALUE).any():
            raise found.error(at, f"it holds an infinity, or a value above {LARGEST_VALUE:g}")
        if not (is_missing := np.isnan(series)).any():
            continue
        for channel in np.flatnonzero(is_missing.all(axis=0))[:1]:
            name = repr(found.channels[channel]) if found.channels else channel + 1
            raise found.error(at, f"the channel {name} has no value")
        steps = np.flatnonzero(~is_missing.all(axis=1))[-1] + 1
        found.series[at] = np.stack(list(map(_interpolated, series[:steps].T)), axis=1)
        filled += int(is_missing[:steps].sum())
    if filled:
        found.note(f"filled {counted(filled, 'missing value')} from their neighbours in time")


def _interpolated(values: HostArray) -> HostArray:
    present = np.flatnonzero(~np.isnan(values))
    return np.asarray(np.interp(np.arange(len(values)), present, values[present]))


def _match_rate(found: Recordings, rate: float | None) -> None:
    if found.rate and rate and found.rate != rate:
        found.series = [resampled(series, found.rate, rate) for series in found.series]
        is_coarser = found.rate < COARSER * rate
        lost = f"; it holds nothing above {found.rate / 2:g} Hz, so the answers may be poor"
        found.note(
            f"resampled from {found.rate:g} Hz to training's {rate:g} Hz{lost * is_coarser}",
            is_surprise=is_coarser,
        )
        found.rate = rate
    elif rate and not found.rate:
        found.note(f"it gives no rate, so it is taken to have training's {rate:g} Hz (see --rate)")
    elif found.rate and not rate:
        found.note(
            f"its {found.rate:g} Hz are taken for training's rate, which is unknown (see --rate)",
            is_surprise=True,
        )


def _joined(data: Any, parts: list[Recordings]) -> Recordings:
    source = str(data) if isinstance(data, str | os.PathLike) else "the files"
    whole = replace(parts[0], source=source, series=[], places=[], facts={}, notes=[], surprises=[])
    labels: list[Any] = []
    for part in parts:
        whole.series += part.series
        whole.places += [f"{part.source}, {place}" for place in part.places]
        whole.notes += part.notes
        whole.surprises += part.surprises
        whole.ignored |= part.ignored
        labels += part.labels or [None] * len(part.series)
        part.facts.setdefault("file", [part.source] * len(part.series))
    for name in dict.fromkeys(name for part in parts for name in part.facts):
        whole.facts[name] = [
            value for part in parts for value in part.facts.get(name, [""] * len(part.series))
        ]
    if (more := len(whole.notes) - LISTED) > 0:
        whole.notes[LISTED:] = [f"{source}: and {counted(more, 'more note')} on single files"]
    whole.labels = labels if any(part.labels for part in parts) else None
    return whole
