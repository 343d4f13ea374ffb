"""Turns a grid, a list of configurations or random draws into points: settings that vary."""

import itertools
import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from april_bp.core import checks
from april_bp.core.errors import SettingError
from april_bp.runs import settings
from april_bp.runs.setting_kinds import as_text
from april_bp.runs.settings import Values
from april_bp.tasks import OPTIONS

Grid: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

MAX_TRIALS = 1_000_000
# These say where a trial runs and not what it is, so they are no part of its identity.
PLACEMENT = ("device", "wait_for_gpu")
RANGE = re.compile(r"\s*(log:)?(.+?)\.\.(.+)", re.IGNORECASE)
TRIES_FOR_EACH_DRAW = 100  # a narrow range has few distinct values


@dataclass(frozen=True)
class Range:
    """Written `low..high`, or `log:low..high` to be uniform in the logarithm."""

    low: float
    high: float
    is_log: bool

    def at(self, share: float) -> float:
        is_whole = isinstance(self.low, int)
        low, high = self.low, self.high + is_whole
        value = low * (high / low) ** share if self.is_log else low + (high - low) * share
        digits = 3 + int(math.log10(high / (high - low)))  # few enough to type again
        return min(max(int(value) if is_whole else float(f"{value:.{digits}g}"), low), self.high)


def points(grid: Grid, draws: int | None, seed: int) -> list[Values]:
    """Return each trial's checked values. `seed` decides the draws."""
    if draws is not None:
        draws = checks.whole_number("draws", draws, 1, MAX_TRIALS)
    if not isinstance(grid, Mapping):
        if draws is not None:
            raise SettingError("draws needs a grid of values, not a list of configurations")
        return _listed(grid)
    if not grid:
        raise SettingError("the grid is empty; name a setting and its values")
    axes = {swept_name(name): _axis(name, values) for name, values in grid.items()}
    lists = {name: axis for name, axis in axes.items() if isinstance(axis, list)}
    if draws is None and (ranges := [name for name in axes if name not in lists]):
        raise SettingError(f"{ranges[0]} is a range, so draws must say how many values to take")
    # Every draw runs with each listed seed, so that it can be ranked by their mean.
    seeds = [{"seed": value} for value in lists["seed"]] if "seed" in lists else [{}]
    size = math.prod(map(len, lists.values())) if len(lists) == len(axes) else math.inf
    if draws is not None and draws * len(seeds) < size:
        _check_size(draws * len(seeds))
        drawn = {name: axis for name, axis in axes.items() if name not in seeds[0]}
        return [point | each for point in _draw(drawn, draws, seed) for each in seeds]
    _check_size(int(size))
    return [dict(zip(lists, row, strict=True)) for row in itertools.product(*lists.values())]


def spelled(grid: Grid) -> object:
    """Return the texts of `--grid`. What has no such form is returned as it is."""
    if not isinstance(grid, Mapping):
        return grid
    axes = []
    for name, values in grid.items():
        if not (isinstance(values, str | range) or checks.is_list(values)):
            return grid
        if not isinstance(values, str):
            plain = [settings.checked({name: value})[name] for value in values]
            if any(isinstance(value, Mapping) for value in plain):
                return grid
            values = ",".join(map(as_text, plain))
        axes.append(f"{name.replace('_', '-')}={values}")
    return axes


def _listed(configurations: object) -> list[Values]:
    if not (
        isinstance(configurations, Sequence)
        and configurations
        and all(isinstance(each, Mapping) for each in configurations)
    ):
        raise SettingError(
            'a grid is a mapping such as {"bunch_size": [8, 32]}, or a list of configurations '
            f'such as [{{"bunch_size": 8}}], not {configurations!r:.100}'
        )
    _check_size(len(configurations))
    return [
        settings.checked({swept_name(name): value for name, value in each.items()})
        for each in configurations
    ]


def _check_size(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise SettingError(
            f"the grid has {trials:,} trials, and the limit is {MAX_TRIALS:,}; take fewer by draws"
        )


def swept_name(name: str) -> str:
    if name in PLACEMENT:
        raise SettingError(f"{name} cannot be swept; a sweep spreads over the free GPUs by itself")
    if name in OPTIONS and name not in settings.SETTINGS:
        raise SettingError(
            f"{name} cannot be swept, since the data is prepared once for all trials; run a sweep "
            "for each value"
        )
    return settings.known_name(name)


def _axis(name: str, values: Any) -> list[Any] | Range:
    if isinstance(values, str) and (match := RANGE.fullmatch(values)):
        return _range(name, match[2], match[3], is_log=bool(match[1]))
    if isinstance(values, str | Mapping) or not np.iterable(values):
        raise SettingError(f"the grid's {name} must be a list of values or a range, not {values!r}")
    listed = list(itertools.islice(values, MAX_TRIALS + 1))
    if not 0 < len(listed) <= MAX_TRIALS:
        raise SettingError(f"the grid's {name} must have from 1 to {MAX_TRIALS:,} values")
    plain = (settings.checked({name: value})[name] for value in listed)
    return list({repr(value): value for value in plain}.values())


def _range(name: str, *texts: str, is_log: bool) -> Range:
    ends: list[Any] = [settings.from_text(name, text) for text in texts]
    # A range of `hidden` is one of a single layer's width.
    low, high = (end[0] if isinstance(end, tuple) and len(end) == 1 else end for end in ends)
    if not (type(low) is type(high) and type(low) in (int, float) and low < high):
        raise SettingError(f"a range of {name} needs two numbers, the lower first: 0.1..0.5")
    if is_log and low == 0:
        raise SettingError(f"a log range of {name} must start above 0")
    return Range(low, high, is_log)


def _draw(axes: Mapping[str, list[Any] | Range], count: int, seed: int) -> list[Values]:
    """Draw distinct points. More draws begin with the same ones, so a sweep can grow."""
    # Python keeps random() the same across its releases, but not the other methods.
    streams = {name: random.Random(f"{seed} {name}") for name in axes}
    found: dict[str, Values] = {}
    for _ in range(TRIES_FOR_EACH_DRAW * count):
        point = {}
        for name, axis in axes.items():
            share = streams[name].random()
            point[name] = (
                axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]
            )
        found[repr(point)] = settings.checked(point)
        if len(found) == count:
            break
    return list(found.values())
