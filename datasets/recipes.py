"""The versions of the rules by which data is prepared. A run or a sweep keeps its first one.

1: as release 0.1.0 read a table.
2: bins, flags for missing numbers, calendar inputs, embedded categories, durations, and other rules
   for identifiers, dates, texts among numbers, and labels.

A change to what a table's rows become needs a new version, and must leave the earlier ones alone.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.core.errors import FormatError

FIRST_RECIPE = 1  # what a file that names none was made with
NEWEST_RECIPE = 2


def recipe_entry(version: int) -> dict[str, int]:
    """Return what a checkpoint or a sweep's marker holds of it."""
    return {} if version == FIRST_RECIPE else {"recipe_version": version}


def recipe_of(stored: Mapping[str, Any], path: Path) -> int:
    version = stored.get("recipe_version", FIRST_RECIPE)
    if type(version) is not int or version < FIRST_RECIPE:
        raise FormatError(f"{path} is damaged: its recipe_version is {version!r}")
    if version > NEWEST_RECIPE:
        raise FormatError(
            f"{path} follows recipe {version}, but this april_bp knows recipes up to "
            f"{NEWEST_RECIPE}; upgrade april_bp"
        )
    return version


def unquoted(text: str) -> str:
    """Models of version 1 hold names and levels with Weka's quotes still around them."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] == "'" else text
