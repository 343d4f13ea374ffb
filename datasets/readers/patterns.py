"""FANN training data and SNNS pattern files: a header with counts, and then a stream of words."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from april_bp.core.errors import FormatError
from april_bp.core.machine import require_memory

from .file import DataFile
from .matrices import matrix_table
from .table import Table, check_width, counted, quoted

FANN_SUFFIXES = {".train", ".test", ".fann"}
SNNS_SIGNATURE = re.compile(r"\s*SNNS\s+pattern\s+definition\s+file", re.IGNORECASE)
SNNS_COUNT = re.compile(r"\s*No\.\s*of\s+([a-z][a-z ]*):\s*([0-9]{1,18})\s*", re.IGNORECASE)
SNNS_REFUSED = {
    "variable": "variable dimensions",
    "maximum": "variable dimensions",
    "remap": "remap functions",
}
COUNT = re.compile("[0-9]{1,18}")

Words = Iterator[tuple[int, str]]  # each with its line


def is_snns(file: DataFile) -> bool:
    return any(map(SNNS_SIGNATURE.match, file.first_lines(1, "#")))


def is_fann(file: DataFile) -> bool:
    """FANN has no signature, so its three counts must be backed by the name or the content."""
    suffixes = {suffix.lower() for suffix in file.path.suffixes}
    with file.text() as text:
        words = _words(enumerate(text, start=1))
        start = list(islice(words, 3))
        if file.options.separator or sum(bool(COUNT.fullmatch(word)) for _, word in start) < 3:
            return False
        if suffixes & FANN_SUFFIXES or suffixes & {".csv", ".tsv"}:
            return not suffixes & {".csv", ".tsv"}
        patterns, inputs, outputs = (int(word) for _, word in start)
        return 0 < patterns * (inputs + outputs) == sum(1 for _ in words)


def read_fann(file: DataFile) -> Table:
    with file.text() as text:
        words = _words(enumerate(text, start=1))
        patterns, inputs, outputs = (int(word) for _, word in islice(words, 3))
        return _read_patterns(file, words, patterns, inputs, outputs, has_classes=False)


def read_snns(file: DataFile) -> Table:
    counts: dict[str, int] = {}
    with file.text() as text:
        lines = _without_comments(text)
        body: list[tuple[int, str]] = []
        for number, line in islice(lines, 1, None):
            lowered = line.lower()
            if found := SNNS_COUNT.fullmatch(line):
                counts[" ".join(found[1].lower().split())] = int(found[2])
            elif not lowered.lstrip().startswith(("generated", "class", "no.", *SNNS_REFUSED)):
                body.append((number, line))
                break
            for word, feature in SNNS_REFUSED.items():
                if word in lowered and not (found and int(found[2]) == 0):
                    raise file.error(number, f"{feature} are not supported")
            if not found and lowered.lstrip().startswith("no."):
                raise file.error(number, "expected 'No. of ... : N'")
        for required in ("patterns", "input units"):
            if required not in counts:
                raise FormatError(f"{file.path}: its header lacks the line 'No. of {required}'")
        sizes = counts["patterns"], counts["input units"], counts.get("output units", 0)
        return _read_patterns(file, _words(chain(body, lines)), *sizes, bool(counts.get("classes")))


def _read_patterns(
    file: DataFile, words: Words, patterns: int, inputs: int, outputs: int, has_classes: bool
) -> Table:
    source, width = str(file.path), inputs + outputs
    promise = f"{counted(patterns, 'pattern')} of {counted(width, 'number')}"
    if not patterns or not inputs:
        raise FormatError(f"{source} is empty: its header declares no patterns or no inputs")
    if patterns * width > file.size.characters:
        raise FormatError(f"{source} is cut short: its header promises {promise}")
    check_width(source, width)
    require_memory(8 * patterns * width, source)
    values, classes = np.empty((patterns, width)), []
    for row in range(patterns):
        pattern = list(islice(words, width + has_classes))
        if len(pattern) < width + has_classes:
            raise FormatError(
                f"{source} is cut short: its header promises {promise}, but it ends in "
                f"pattern {row + 1}"
            )
        values[row] = [_number(file, line, word) for line, word in pattern[:width]]
        classes += [word for _, word in pattern[width:]]
    if rest := next(words, None):
        raise file.error(rest[0], f"more follows the header's {promise}")
    targets = values[:, inputs:] if outputs else np.array(classes) if has_classes else None
    table = matrix_table(source, values[:, :inputs], targets)
    table.unit = "pattern"
    if outputs and has_classes:
        table.note("the outputs are the target, and the class names are left out")
    return table


def _number(file: DataFile, line: int, word: str) -> float:
    try:
        return float(word.replace("_", " "))  # Python alone takes 1_0 for a number
    except ValueError:
        raise file.error(line, f"{quoted(word)} is not a number") from None


def _without_comments(text: Iterable[str]) -> Iterator[tuple[int, str]]:
    lines = enumerate((line.partition("#")[0] for line in text), start=1)
    return ((number, line) for number, line in lines if line.strip())


def _words(lines: Iterable[tuple[int, str]]) -> Words:
    return ((number, word) for number, line in lines for word in line.split())
