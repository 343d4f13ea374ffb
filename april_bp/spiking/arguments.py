"""Checks of the arrays that describe a network. Each returns an array, or names the bad entry."""

from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError

MAX_NEURONS = 2**30
MAX_SYNAPSES = 2**31 - 1
MAX_DELAY = 100_000
MAX_PERIOD = 2**31 - 1  # also for refractory periods
MAX_STEP = 2**53
LARGEST = 1e30  # of weights, gains and drives, so that no potential can overflow


class EntryError(DataError):
    """One entry of an array is wrong. Who read the array from a file can name its line."""

    name: str
    entry: int
    problem: str


def refuse_any(name: str, values: HostArray, is_wrong: HostArray, rule: str) -> None:
    if not is_wrong.any():
        return
    entry = int(is_wrong.argmax())
    value = float(values.reshape(-1)[entry])
    problem = f"is {'NaN' if np.isnan(value) else format(value, '.15g')}, but {rule}"
    error = EntryError(f"{name}[{entry}] {problem}" if values.ndim else f"{name} {problem}")
    error.name, error.entry, error.problem = name, entry, problem
    raise error


def numbers(name: str, given: Any) -> HostArray:
    """Accept one number or a list of them."""
    try:
        values = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a number or a list of numbers: {error}") from error
    if values.dtype.kind not in "iuf":
        raise DataError(f"{name} must hold numbers, not {values.dtype.name} values")
    if values.ndim > 1:
        raise DataError(f"{name} must be a number or a list of them, not shaped {values.shape}")
    refuse_any(name, values, np.ma.getmask(given) | np.False_, "it is masked")
    return values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values


def whole(name: str, given: Any, lowest: int, highest: int, noun: str = "it") -> HostArray:
    values = numbers(name, given)
    is_right = (values >= lowest) & (values <= highest)
    if values.dtype.kind == "f":
        is_right &= values == np.floor(values)
    rule = f"{noun} must be a whole number from {lowest:,} to {highest:,}"
    refuse_any(name, values, ~is_right, rule)
    return values.astype(np.int32 if highest < 2**31 else np.int64, copy=False)


def indices(name: str, given: Any, neurons: int) -> HostArray:
    return np.atleast_1d(whole(name, given, 0, neurons - 1, "a neuron's index"))


def future(name: str, given: Any, step: int) -> HostArray:
    return whole(name, given, step, MAX_STEP, "a step to come")


def real(name: str, given: Any, lowest: float = -LARGEST, highest: float = LARGEST) -> HostArray:
    values = numbers(name, given).astype(np.float64, copy=False)
    rule = f"it must be a number from {lowest:g} to {highest:g}"
    refuse_any(name, values, ~((values >= lowest) & (values <= highest)), rule)
    return values


def each(name: str, values: HostArray, count: int, counted: str) -> HostArray:
    """Repeat one number `count` times, or check that a list is that long."""
    if values.ndim and len(values) != count:
        raise DataError(
            f"{name} has length {len(values):,}, but {counted} {count:,}; they must be equal"
        )
    return np.broadcast_to(values, count)


def refuse_repeats(name: str, neurons: HostArray) -> None:
    is_repeat = np.ones(len(neurons), bool)
    is_repeat[np.unique(neurons, return_index=True)[1]] = False
    refuse_any(name, neurons, is_repeat, "that neuron is already listed")
