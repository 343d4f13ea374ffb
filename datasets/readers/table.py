"""Table: what every reader makes of a file or a frame. Named columns, read a batch at a time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeAlias

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.recipes import unquoted

Cells: TypeAlias = Any  # a pyarrow.Array: one column of a batch, as text or with a type of its own

MAX_COLUMNS = 100_000
CELLS_PER_BATCH = 1 << 18
LISTED = 12  # items, in a message


class Batch(NamedTuple):
    columns: Sequence[Cells]
    places: HostArray  # (rows,): each row's line or row number in the source, from 1

    def only(self, is_kept: HostArray) -> "Batch":
        if is_kept.all():
            return self
        return Batch([column.filter(is_kept) for column in self.columns], self.places[is_kept])


@dataclass
class Table:
    source: str  # what messages call it
    names: list[str]
    max_rows: int
    batches: Callable[[], Iterator[Batch]]
    unit: str = "row"  # what a batch's places count
    has_names: bool = True  # False where the names only number the columns
    targets: list[str] = field(default_factory=list)  # where the format itself marks them
    usual_decimal: str | None = "."  # how 1.234 is read when nothing else in the table tells
    is_text: bool = False  # True where the source gives no types, so that 1 may be a number
    is_scaled: bool = False  # pixels, which need no preprocessing
    # Sparse inputs as a CSR matrix, beside the targets; and the same table with a column for each.
    nonzeros: Any = None
    widened: Callable[[], "Table"] | None = None
    index_names: list[str] = field(default_factory=list)  # each joins `names` once it is asked for
    totals_place: int | None = None  # of a last row of sums, once it is found
    notes: list[str] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)  # the notes that also deserve a warning

    def __post_init__(self) -> None:
        check_width(self.source, len(self.names))
        self.names = [
            " ".join(name.split()) or numbered(index) for index, name in enumerate(self.names)
        ]
        for name, count in Counter(self.names).most_common(1):
            if count > 1:
                raise DataError(f"{self.source} has {count} columns named {name!r}; rename them")
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(name_key(name), []).append(name)

    @property
    def has_totals(self) -> bool:
        return self.totals_place is not None

    def match(self, name: str) -> str | None:
        """Find a column by name. Spaces and letter case matter only where they tell two apart."""
        key = name_key(name)
        if key not in self._spellings:
            for index in (index for index in self.index_names if name_key(index) == key):
                self.names.append(index)
                self._spellings[key] = [index]
        similar = self._spellings.get(key, [])
        return name if name in similar else similar[0] if len(similar) == 1 else None

    def find(self, name: str) -> str:
        """Find the column that a user gave by name or by number."""
        if found := self.match(name):
            return found
        if is_position(name, len(self.names)):
            return self.names[int(name) - 1]
        similar = get_close_matches(name, self.names, n=1) if self.has_names else []
        hint = f" (did you mean {similar[0]!r}?)" if similar else ""
        known = (
            f"its columns are {listing(self.names)}"
            if self.has_names
            else f"it has no header, so give a number from 1 to {len(self.names)}"
        )
        raise DataError(f"{self.source} has no column {name!r}{hint}; {known}")

    def refuse_absent(self, absent: Sequence[str]) -> None:
        """Stop if a model needs any columns that were not found."""
        if absent:
            raise DataError(
                f"{self.source} lacks the {'column' if len(absent) == 1 else 'columns'} "
                f"{listing(absent)}, which the model needs; it has {listing(self.names)}"
            )

    def skip_totals(self, place: int) -> None:
        """Have the reader of a text file or a sheet leave the row at `place` out from now on."""
        self.totals_place = place
        self.note(f"skipped {self.unit} {place} as a row of totals", is_surprise=True)

    def note(self, text: str, is_surprise: bool = False) -> None:
        if (line := f"{self.source}: {text}") not in self.notes:
            self.notes.append(line)
            self.surprises += [line] * is_surprise


def check_width(source: str, columns: int) -> None:
    if not columns:
        raise DataError(f"{source} has no columns")
    if columns > MAX_COLUMNS:
        raise DataError(f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def numbered(index: int) -> str:
    return f"column {index + 1}"


def is_position(name: str, columns: int) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", name)) and 1 <= int(name) <= columns


def name_key(name: str) -> str:
    name = unquoted(name)
    return re.sub(r"^#|[\s_\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def quoted(text: str) -> str:
    """Quote a user's text for a message: short, and without control characters."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listing(texts: Sequence[str]) -> str:
    rest = f" and {len(texts) - LISTED:,} more" if len(texts) > LISTED else ""
    return ", ".join(map(quoted, texts[:LISTED])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
