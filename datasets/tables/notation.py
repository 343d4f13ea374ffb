"""Numbers as people write them: 1,234.5 and 1.234,5, with a currency, or as a percentage."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from april_bp.backends.memory import HostArray

from ..readers.table import Cells

_GAPS = " \u00a0\u202f\u2009'\u2019"  # between thousands, in any country
_MONEY = "[$\u20ac\u00a3\u00a5\u20b9]|\\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)\\b"
_SIGN_OF = {"USD": "$", "EUR": "\u20ac", "GBP": "\u00a3", "JPY": "\u00a5", "INR": "\u20b9"}
_CURRENCY = f"[\\s\u00a0\u202f]*(?:{_MONEY}|%$)[\\s\u00a0\u202f]*"
_FULL_WIDTH = "[\uff0b-\uff19]"  # digits, signs and marks, as East Asian keyboards type them
_CODE = r"^0\d+$"


def _pattern(decimal: str) -> str:
    group = f"[{',' if decimal == '.' else '.'}{_GAPS}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"


def cleaned(cells: Cells, missing: Collection[str]) -> Cells:
    """Trim the texts, and turn the empty and the missing ones into nulls."""
    trimmed = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(trimmed, value_set=pa.array(["", *missing], pa.string()))
    return pc.if_else(is_missing, None, trimmed) if is_missing.true_count else trimmed


def parse_plain(cells: Cells) -> HostArray | None:
    """Return texts such as -1.5e3 as float64, or None if any is not a finite number like that."""
    with suppress(pa.ArrowInvalid):
        if np.isfinite(values := _floats(cells)).all():
            return values
    return None


def parse_numbers(cells: Cells, decimal: str) -> HostArray:
    """Return cleaned texts as float64, with NaN for nulls and for whatever is not a number."""
    if decimal == "." or not pc.match_substring(cells, ".").true_count:
        with suppress(pa.ArrowInvalid):
            return _floats(cells if decimal == "." else pc.replace_substring(cells, ",", "."))
    bare = _bare(cells)
    fits = pc.and_(pc.match_substring_regex(bare, _pattern(decimal)), _in_one_currency(cells))
    valid = pc.if_else(fits, bare, None)
    digits = pc.replace_substring_regex(valid, rf"^\+|[^-+0-9eE{decimal}]", "")
    is_percentage = pc.fill_null(pc.ends_with(cells, "%"), False).to_numpy(zero_copy_only=False)
    return _floats(pc.replace_substring(digits, ",", ".")) / np.where(is_percentage, 100, 1)


def decimal_evidence(cells: Cells) -> tuple[str | None, int | None]:
    """Return the decimal mark that cleaned texts prove, if any.

    If they prove none, also return the place of the first text that the mark would change.
    """
    if not pc.match_substring_regex(cells, "[.,]").true_count:
        return None, None
    bare = _bare(cells)
    point, comma = (pc.match_substring_regex(bare, _pattern(mark)) for mark in ".,")
    only_point, only_comma = (
        pc.and_not(*pair).true_count for pair in ((point, comma), (comma, point))
    )
    if only_point or only_comma:
        return "." if only_point >= only_comma else ",", None
    is_open = pc.and_(point, pc.match_substring_regex(bare, "[.,]"))
    return None, pc.index(is_open, True).as_py() if is_open.true_count else None


def has_codes(cells: Cells) -> bool:
    """Whether cleaned texts are digits alone, some with a leading zero, as postal codes are."""
    if not pc.starts_with(cells, "0").true_count or pc.ascii_is_decimal(cells).false_count:
        return False
    return bool(pc.match_substring_regex(cells, _CODE).true_count)


def symbol(cells: Cells) -> str:
    """Return the percent or currency sign of the first of some cleaned texts, if it has one."""
    first = (cells.drop_null() if cells.null_count else cells)[:1].to_pylist()
    return symbol_in(first[0]) if first else ""


def first_unmarked_percentage(cells: Cells, values: HostArray) -> int | None:
    """Return the place of a plain 12.5 among cleaned texts such as 12.5%. A plain 0.125 is none."""
    is_marked = pc.fill_null(pc.ends_with(cells, "%"), False).to_numpy(zero_copy_only=False)
    sizes = np.abs(values)
    unmarked = np.flatnonzero(sizes > np.nanmax(sizes[is_marked], initial=1))
    return int(unmarked[0]) if len(unmarked) else None


def symbol_in(text: str) -> str:
    found = re.search(f"{_MONEY}|%\\s*$", text)
    return _SIGN_OF.get(found[0], found[0].strip()) if found else ""


def _in_one_currency(cells: Cells) -> Cells:
    """Mark the texts that name no currency, or the first that was named. Others are not alike."""
    named = pc.struct_field(pc.extract_regex(cells, f"(?P<currency>{_MONEY})"), "currency")
    return pc.or_(pc.is_null(named), pc.is_in(named, value_set=named.drop_null()[:1]))


def _bare(cells: Cells) -> Cells:
    """Take off currency and percent signs, and write (12.5), 12.5- and a minus sign as -12.5."""
    if pc.match_substring_regex(cells, _FULL_WIDTH).true_count:
        cells = pc.utf8_normalize(cells, "NFKC")
    bare = pc.replace_substring_regex(pc.replace_substring(cells, "\u2212", "-"), _CURRENCY, "")
    return pc.replace_substring_regex(bare, r"^\((.*)\)$|^(\d.*)-$", r"-\1\2")


def _floats(cells: Any) -> HostArray:
    return np.asarray(pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False))
