"""Writes a task's answers as CSV, to a file or to standard output."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import SettingError
from april_bp.core.files import csv_bytes, replacing
from april_bp.core.terminal import spreadsheet_text, tell
from april_bp.datasets.readers.compression import SUFFIXES, deflating

OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".json", ".npy", ".npz", ".tsv", ".zip"}
WRITTEN_AT_ONCE = 1 << 18  # cells


def check_csv_name(output: Path | None) -> None:
    if output and output.suffix.lower() in SUFFIXES:
        output = output.with_suffix("")
    if output and output.suffix.lower() in OTHER_FORMATS:
        raise SettingError(f"predictions are written as CSV; name {output.with_suffix('.csv')}")


def as_texts(texts: Sequence[str]) -> HostArray:
    """Make a column of a user's texts, which no spreadsheet will run."""
    return np.array([spreadsheet_text(text) for text in texts], object)


def write_csv(columns: dict[str, HostArray], notes: Sequence[str], output: Path | None) -> None:
    """The `notes` go to standard error."""
    for line in notes:
        tell(line)
    write_bytes(_parts(columns), output)


def write_bytes(parts: Iterable[bytes], output: Path | None) -> None:
    """A file is compressed if its suffix says so."""
    if output is None:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    else:
        with replacing(output) as file, deflating(file, output.suffix) as written:
            written.writelines(parts)


def _parts(columns: dict[str, HostArray]) -> Iterator[bytes]:
    yield csv_bytes([map(spreadsheet_text, columns)], "\n")
    rows, step = len(next(iter(columns.values()))), max(1, WRITTEN_AT_ONCE // len(columns))
    for start in range(0, rows, step):
        cells = (_cells(column[start : start + step]) for column in columns.values())
        yield csv_bytes(zip(*cells, strict=True), "\n")


def _cells(column: HostArray) -> list[Any]:
    """A float32 gets the fewest digits that read back as itself; so does a float64, from csv."""
    return list((column.astype(str) if column.dtype == np.float32 else column).tolist())
