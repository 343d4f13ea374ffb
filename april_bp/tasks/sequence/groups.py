"""Keeps the recordings of a subject together, and warns where a split does not."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.readers.matrices import as_array
from april_bp.datasets.readers.recordings import Recordings
from april_bp.datasets.readers.table import counted, name_key, quoted
from april_bp.datasets.readers.trials import as_texts, one_for_each

_SUBJECT = re.compile(r"(sub|subj|subject|participant|patient|person|speaker|user)s?(ids?)?|groups")


def name_groups(found: Recordings, group: Any) -> str | None:
    """Return the fact that `group` names. Values for each recording become a fact."""
    if group is None:
        return None
    if isinstance(group, str):
        return found.find(group)
    values = one_for_each(found.source, "group", as_array(group, "group"), len(found.series))
    found.facts["group"] = as_texts(values)
    return "group"


def group_numbers(found: Recordings, name: str) -> HostArray:
    values = _keys(found, name)
    if "" in values:
        raise found.error(values.index(""), f"its {name} is unknown, so it fits in no group")
    levels, numbers = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        raise DataError(
            f"{found.source}: every recording has the {name} {quoted(found.facts[name][0])}, so "
            "none can be held out; leave out --group"
        )
    return numbers


def about_mixing(
    found: Recordings, splits: Sequence[tuple[HostArray, HostArray]], group: str | None
) -> list[str]:
    """Warn of subjects that lie on both sides of a pair of training and held-out rows."""
    for name in _subject_facts(found, group):
        values = np.array(_keys(found, name))
        everyone = set(values.tolist()) - {""}
        mixed = {each for a, b in splits for each in np.intersect1d(values[a], values[b]).tolist()}
        if len(everyone) > 1 and (count := len(mixed & everyone)):
            return [
                f"{found.source}: {count:,} of the {len(everyone):,} values of {name!r} are both "
                "trained and measured on, so the result is likely to be better than on new "
                f"subjects; pass --group {name if name.isidentifier() else repr(name)}"
            ]
    return []


def about_overlap(found: Recordings, other: Recordings, group: str | None) -> list[str]:
    """Warn of recordings or subjects that a validation or test file shares with training."""
    trained = set(map(_fingerprint, found.series))
    if count := sum(_fingerprint(each) in trained for each in other.series if _varies(each)):
        return [
            f"{other.source} shares {counted(count, 'recording')} with {found.source}, which is "
            "trained on, so its result is likely to be better than on new ones"
        ]
    for name in [group] if group else _subject_facts(found, group):
        ours, theirs = (set(_keys(each, name)) - {""} for each in (found, other))
        if (group or len(ours) > 1) and (count := len(ours & theirs)):
            return [
                f"{other.source} shares {counted(count, 'value')} of {name!r} with {found.source}, "
                "so its result is likely to be better than on new subjects"
            ]
    return []


def _fingerprint(series: HostArray) -> int:
    return hash(series.astype(np.float32).tobytes())


def _varies(series: HostArray) -> bool:
    """Flat recordings are equal without being copies."""
    return bool((series != series[0]).any())


def _keys(found: Recordings, name: str) -> list[str]:
    """Letter case and spaces at the ends do not make another subject."""
    return [value.strip().casefold() for value in found.facts.get(name, ())]


def _subject_facts(found: Recordings, group: str | None) -> list[str]:
    """Where EDF files do not tell their patients apart, a file is the best guess at one."""
    names = [name for name in found.facts if _SUBJECT.fullmatch(name_key(name))]
    if "onset" in found.facts and not group:
        subjects, files = set(_keys(found, "subject")) or {""}, found.facts["file"]
        # One subject's sessions may be mixed, unless it is enough to tell which file it is.
        is_file_a_label = len(set(zip(files, found.labels or (), strict=False))) == len(set(files))
        names += ["file"] * ("" in subjects or (len(subjects) == 1 and is_file_a_label))
    # Where the task is to tell who it is, the subjects must be mixed.
    return [name for name in names if found.facts[name] != [*map(str, found.labels or ())]]
