"""Recordings that are arrays: in an NPZ or NPY file, or in memory."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import checks
from april_bp.core.errors import DataError
from april_bp.datasets.arrays import as_numbers, on_host

from .matrices import INPUT_KEYS, TARGET_KEYS, as_array, find_array
from .options import AXES, ReadOptions, plain_axes
from .recordings import Recordings
from .table import listing

STEPS_FIRST, CHANNELS_FIRST = AXES
CHANNEL_KEYS = ("channels", "channel_names", "ch_names")
RATE_KEYS = ("rate", "sampling_rate", "sample_rate", "sfreq", "fs")
SHARED_KEYS = (*CHANNEL_KEYS, *RATE_KEYS, "axes")  # which hold for every part of a file
PARTS = ("train", "validation", "valid", "val", "test")


def read_trials(
    source: str,
    arrays: Mapping[str, Any],
    options: ReadOptions,
    target: str | None = None,
    channel_count: int | None = None,
    usual_axes: str | None = None,
    role: str = "train",
) -> Recordings:
    """Read `x` with whichever of `y`, `channels`, `rate`, `axes` and `lengths` lie beside it.

    Any other array with a value for each recording, such as `subject`, is kept as a fact.
    `target` names the one that holds the labels, if not `y`.
    `channel_count` and `usual_axes` are training's, and help to tell the order of the axes.
    Of several parts, such as x_train and x_test, the `role` or else `options.sheet` picks one.
    """
    inputs = _inputs_by_part(arrays)
    part = _chosen_part(inputs, options.sheet, role)
    left = _of_part(arrays, part, is_alone=len(inputs) == 1 and part in inputs)

    def take(*names: str) -> Any:
        key = find_array(left, names, None)
        return None if key is None else left.pop(key)

    if part != "train" and not find_array(arrays, INPUT_KEYS, part):
        raise DataError(f"{source} has no x_{part}; it holds {listing([*map(str, arrays)])}")
    if (x := left.popitem()[1] if len(left) == 1 else take(*INPUT_KEYS)) is None:
        names = listing([*map(str, arrays)]) or "nothing"
        raise DataError(f"{source} holds {names}; name the recordings x and their labels y")
    if isinstance(x, list | tuple) and x and all(hasattr(each, "columns") for each in x):
        x, left["channels"] = _from_frames(source, x)
        options = replace(options, axes=STEPS_FIRST)
    stated = take("axes")
    axes = options.axes or (None if stated is None else plain_axes(as_texts(np.asarray(stated))))
    matrices = _matrices(source, x, axes or usual_axes or STEPS_FIRST)
    labels = take(*([target.lower()] if target else TARGET_KEYS))
    found = Recordings(source, [], [f"recording {at + 1}" for at in range(len(matrices))])
    if len(inputs) > 1 and part in inputs and not options.sheet and not role.startswith(part):
        found.note(f"read {inputs[part]!r}, of {listing([*inputs.values()])} (see --sheet)")
    if labels is not None:
        labels = one_for_each(source, "y", labels, len(matrices))
        found.labels = labels.tolist()
        found.task = None if labels.dtype.kind == "f" else "classification"
    if (channels := take(*CHANNEL_KEYS)) is not None:
        found.channels = as_texts(as_array(channels, "channels"))
        channel_count = len(found.channels)
    if (rate := take(*RATE_KEYS)) is not None:
        rate = _single(source, "rate", rate)
        found.rate = checks.real_number(f"the rate in {source}", rate, positive=True)
    if matrices[0].ndim == 1:
        found.series = [values[:, None] for values in matrices]
    else:
        found.axes = axes or _find_axes(found, matrices, channel_count, usual_axes)
        found.series = [each if _steps_come_first(found.axes) else each.T for each in matrices]
    if (lengths := take("lengths")) is not None:
        _shorten(found, one_for_each(source, "lengths", lengths, len(matrices)))
    _check_channels(found)
    for name, values in left.items():
        if (fact := as_array(values, name)).shape in ((len(matrices),), (len(matrices), 1)):
            found.facts[name] = as_texts(fact)
        else:
            found.unfit[name] = fact.shape
    return found


def as_texts(values: HostArray) -> list[str]:
    """A missing value is an empty text, and 7.0 is 7."""
    return [*map(_as_text, values.ravel().tolist())]


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _inputs_by_part(arrays: Mapping[str, Any]) -> dict[str, str]:
    """Return the name of each part's recordings. A plain x is the training part's."""
    names = {part: find_array(arrays, INPUT_KEYS, part) for part in PARTS}
    names["train"] = find_array(arrays, INPUT_KEYS, None)
    return {part: name for part, name in names.items() if name}


def _chosen_part(inputs: Mapping[str, str], sheet: str | None, role: str) -> str:
    own = [part for part in inputs if role != "train" and role.startswith(part)]
    asked = [str(sheet).lower()] if sheet else []
    return [*own, *asked, *inputs, "train"][0]


def _of_part(arrays: Mapping[str, Any], part: str, is_alone: bool) -> dict[str, Any]:
    """Call x_test x, for the part test, and leave out the arrays of other parts.

    An array that names no part is the training part's, unless the file has only one.
    """
    any_part = "|".join(map(re.escape, (*PARTS, part)))
    pattern = re.compile(f"^({any_part})_|_({any_part})$", re.IGNORECASE)
    own, plain = {}, {}
    for key, values in arrays.items():
        if mark := pattern.search(name := str(key)):
            if mark[0].strip("_").lower() == part:
                own[pattern.sub("", name)] = values
        elif part == "train" or is_alone or name.lower() in SHARED_KEYS:
            plain[name] = values
    return own | {name: values for name, values in plain.items() if name not in own}


def _from_frames(source: str, frames: Sequence[Any]) -> tuple[list[Any], list[str] | None]:
    """Return their values in the order of the first one's columns, and its names if it has any."""
    names = list(frames[0].columns)
    for at, frame in enumerate(frames):
        if set(frame.columns) != set(names):
            raise DataError(f"{source}, recording {at + 1}: its columns are not the first one's")
    is_named = names != list(range(len(names)))
    return [frame[names] for frame in frames], [*map(str, names)] if is_named else None


def _steps_come_first(axes: str) -> bool:
    return axes.index("steps") < axes.index("channels")


def _matrices(source: str, x: Any, axes: str) -> list[HostArray]:
    """A list may hold recordings of unequal length."""
    is_list = isinstance(x, list | tuple) or getattr(x, "dtype", None) == np.dtype(object)
    whole = x if is_list else np.atleast_1d(on_host(as_numbers(x, f"x in {source}")))
    if not is_list and whole.ndim == len(order := axes.split(",")):
        whole = np.moveaxis(whole, order.index("recordings"), 0)
    matrices = [on_host(as_numbers(each, f"x in {source}")) for each in whole]
    if {each.ndim for each in matrices} not in ({1}, {2}):
        shape = (len(matrices), *(matrices[0].shape if matrices else ()))
        raise DataError(
            f"{source}: x must be shaped (recordings, steps, channels), (recordings, channels, "
            f"steps) or (recordings, steps), not {shape}"
        )
    for at, matrix in enumerate(matrices):
        if not matrix.size:
            raise DataError(f"{source}, recording {at + 1}: it is empty, shaped {matrix.shape}")
    return matrices


def one_for_each(source: str, name: str, given: Any, count: int) -> HostArray:
    values = as_array(given, name)
    if values.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{source} has {count:,} recordings, so {name} must be shaped ({count},), "
            f"not {values.shape}" + "; --axes says along which axis they lie" * (values.ndim == 1)
        )
    return np.array(as_texts(values)) if values.dtype.kind == "S" else values.ravel()


def _single(source: str, name: str, given: Any) -> Any:
    values = set(as_array(given, name).ravel().tolist())
    if len(values) != 1:
        raise DataError(f"{source}: {name} must be one number; bring a file for each")
    return values.pop()


def _find_axes(
    found: Recordings, matrices: Sequence[HostArray], channels: int | None, usual: str | None
) -> str:
    """The channels' axis has one size throughout, which is their count if that is known."""
    sizes = {
        STEPS_FIRST: {each.shape[1] for each in matrices},
        CHANNELS_FIRST: {len(each) for each in matrices},
    }
    counts = {axes: min(each) for axes, each in sizes.items() if len(each) == 1}
    fitting = [axes for axes in counts if counts[axes] == channels] or list(counts)
    if usual and (len(fitting) != 1 or _steps_come_first(usual) == (fitting == [STEPS_FIRST])):
        return usual
    if len(fitting) < 2:
        return (fitting or [STEPS_FIRST])[0]
    if counts[STEPS_FIRST] == counts[CHANNELS_FIRST]:
        raise DataError(
            f"{found.source}: a recording is shaped {matrices[0].shape}, so either axis could be "
            f"time; pass --axes {STEPS_FIRST} or --axes {CHANNELS_FIRST}"
        )
    axes = min(counts, key=counts.__getitem__)
    found.note(f"took the longer axis for time, as in --axes {axes}")
    return axes


def _shorten(found: Recordings, lengths: HostArray) -> None:
    for at, length in enumerate(as_numbers(lengths, "lengths").tolist()):
        if not (1 <= length <= len(found.series[at]) and length % 1 == 0):
            most = len(found.series[at])
            raise found.error(at, f"its length must be from 1 to {most:,} steps, not {length}")
        found.series[at] = found.series[at][: int(length)]


def _check_channels(found: Recordings) -> None:
    count = found.channel_count
    for at, series in enumerate(found.series):
        if series.shape[1] != count:
            raise found.error(at, f"{series.shape[1]} channels, but the first has {count}")
    if found.channels is not None and len(found.channels) != count:
        raise DataError(
            f"{found.source} names {len(found.channels)} channels, but x has {count} "
            f"if its axes are {found.axes}"
        )
