"""The .ts files of the UEA and UCR archives: a header of @ lines, then a recording on each line."""

import re
from collections.abc import Iterator

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import FormatError

from .compression import inflated
from .file import DataFile
from .recordings import Recordings
from .table import counted, listing, name_key, quoted

COMMENTS = "#%"
HEAD = 1 << 17  # bytes, within which the header must begin
_TAG = re.compile(
    r"@(?:problemname|timestamps|missing|univariate|dimensions?|equallength|serieslength"
    r"|classlabel|targetlabel)\s",
    re.IGNORECASE,
)
_STAMPED = re.compile(r"\([^(),]*+,([^(),]*+)\)")  # (time,value); the time may hold colons


def is_ts(file: DataFile) -> bool:
    """The tags are ASCII, so this needs no encoding, and takes any file."""
    with inflated(file.path) as content:
        text = content.read(HEAD).replace(b"\0", b"").decode("ascii", "ignore")
    lines = (line for line in map(str.strip, text.splitlines()) if line and line[0] not in COMMENTS)
    return bool(_TAG.match(next(lines, "")))


def read_recordings(file: DataFile) -> Recordings:
    """Recordings may differ in length. Time stamps are dropped, and values keep their order."""
    with file.text() as text:
        numbered = enumerate(map(str.strip, text), start=1)
        lines = ((number, line) for number, line in numbered if line and line[0] not in COMMENTS)
        header = _read_header(file, lines)
        flags = {tag for tag, words in header.items() if words and words[0].lower() == "true"}
        classes = header["classlabel"][1:] if "classlabel" in flags else []
        labels: list[str] | None = [] if flags & {"classlabel", "targetlabel"} else None
        known = {"?", *map(name_key, classes)}
        series: list[HostArray] = []
        places = []
        for number, line in lines:
            channels = (_STAMPED.sub(r"\1", line) if "timestamps" in flags else line).split(":")
            if labels is not None:
                labels.append(label := channels.pop().strip())
                if not channels or "," in label:
                    raise file.error(number, "a recording must end in a colon and its label")
                if classes and name_key(label) not in known:
                    problem = f"{quoted(label)} is not among the classes {listing(classes)}"
                    raise file.error(number, problem)
            if series and len(channels) != series[0].shape[1]:
                found = counted(len(channels), "channel")
                raise file.error(number, f"{found}, but the first has {series[0].shape[1]}")
            series.append(_values(file, number, channels))
            places.append(f"line {number}")
    if not series:
        raise FormatError(f"{file.path} has no recordings after a line @data")
    if labels is None and "equallength" in flags and len(series[-1]) < len(series[0]):
        raise file.error(number, "the header promises equal lengths, so the file is cut short")
    task = "classification" if "classlabel" in flags else "regression"
    return Recordings(str(file.path), series, places, labels, task)


def _read_header(file: DataFile, lines: Iterator[tuple[int, str]]) -> dict[str, list[str]]:
    header = {}
    for number, line in lines:
        tag, *words = line.split()
        if tag.lower() == "@data":
            break
        if not tag.startswith("@"):
            raise file.error(number, "expected a line that starts with @, and @data after the last")
        header[tag[1:].lower()] = words
    return header


def _values(file: DataFile, line: int, channels: list[str]) -> HostArray:
    words = [channel.replace("?", "nan").split(",") for channel in channels]
    if len(set(map(len, words))) > 1:
        raise file.error(line, "its channels differ in length; fill the shorter ones with ?")
    try:
        return np.array(words, np.float64).T
    except ValueError as error:
        raise file.error(line, str(error)[:100]) from error
