"""Durations and times of day as people and programs write them, turned into seconds."""

import re
from collections.abc import Sequence

import numpy as np

from april_bp.backends.memory import HostArray

CLOCKS = ("h:m", "m:s")  # what 12:30 may stand for
_AMOUNT = r"\d{1,9}(?:[.,]\d+)?"
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,9})(?: ?d(?:ays?)?,? \+?|[-.](?=\d\d:\d\d:))|(?P<sign>[-+]))?"
    r"(?P<first>\d{1,9}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?",
    re.ASCII,
)
_UNITS = {
    "w(?:eeks?)?": 604_800,
    "d(?:ays?)?": 86_400,
    "h(?:ours?|rs?)?": 3600,
    "m(?:in(?:ute)?s?)?": 60,
    "s(?:ec(?:ond)?s?)?": 1,
    "ms": 0.001,
}
_SPELLED = re.compile("".join(f"(?:({_AMOUNT}) ?{unit},? ?)?" for unit in _UNITS), re.ASCII)
_ISO = re.compile(r"p((?:[\d.,]+[wd])*)(?:t(.+))?")  # before the T, an M would be months


def parse_durations(texts: Sequence[str], clock: str) -> HostArray:
    """Return float64 seconds, with NaN for what is none: 1:23:45, 2:30 pm, 1h 23m, PT1H23M."""
    return np.array([_seconds(text.lower(), clock) for text in texts], np.float64)


def usual_clock(texts: Sequence[str]) -> str:
    """12:30 is hours and minutes, unless the column's other texts show minutes and seconds."""
    clocks = [found for text in texts if (found := _CLOCK.fullmatch(text.lower()))]
    short = [found for found in clocks if not found["third"]]
    has_minutes = any(found["fraction"] or int(found["first"]) > 24 for found in short)
    return "m:s" if has_minutes else "h:m"


def _seconds(text: str, clock: str) -> float:
    if found := _CLOCK.fullmatch(text):
        return _on_the_clock(found, clock)
    if found := _ISO.fullmatch(text):
        text = found[1] + (found[2] or "")
    if not text or not (found := _SPELLED.fullmatch(text)):
        return np.nan
    amounts = zip(found.groups("0"), _UNITS.values(), strict=True)
    return sum(float(amount.replace(",", ".")) * seconds for amount, seconds in amounts)


def _on_the_clock(found: re.Match[str], clock: str) -> float:
    first, second = int(found["first"]), int(found["second"])
    fraction = float((found["fraction"] or "0").replace(",", "."))
    if found["half"]:
        first = first % 12 + 12 * (found["half"] == "p")
    if found["third"] or found["half"] or found["days"] or (clock == "h:m" and not fraction):
        seconds = 3600 * first + 60 * second + int(found["third"] or 0) + fraction
    else:
        seconds = 60 * first + second + fraction
    return 86_400 * int(found["days"] or 0) + (-seconds if found["sign"] == "-" else seconds)
