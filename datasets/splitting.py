"""Deals a table's rows into a training, a validation and a test part."""

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError

DEFAULT_SHARE = 0.1
MIN_UNITS = 20  # with fewer rows or groups, nothing is held out unless it is asked for
PARTS = ("train", "validation", "test")
_SPLIT_STREAM = 100  # apart from the streams of the weights, row orders and noise


def split_rows(
    answers: HostArray,
    groups: HostArray | None,
    method: str,
    shares: tuple[float | None, float | None],
    seed: int,
) -> list[HostArray]:
    """Return the ascending rows of each of PARTS. A part with a share of 0 is empty.

    `answers` is (rows,) class numbers or (rows, columns) values. `shares` is validation's and
    test's. Units are dealt whole: a unit is a group, which has its first row's answer, or a row.
    """
    firsts, unit_of_row = _units(len(answers), groups)
    units = len(firsts)
    has_enough = len(answers) >= MIN_UNITS and units >= len(PARTS)
    wanted = [DEFAULT_SHARE * has_enough if share is None else share for share in shares]
    if sum(wanted) >= 1:
        raise SettingError(
            f"the validation and test shares add up to {sum(wanted):g}; keep them below 1"
        )
    if method == "stratified" and groups is not None and units < MIN_UNITS:
        method = "random"  # some of every stratum would leave too few groups to train on
    strata = _dealing_order(answers, firsts, method, seed)
    part_of_unit = np.zeros(units, np.int8)
    for stratum in strata:
        end = len(stratum)
        for part, share in enumerate(wanted, start=1):
            # Each part gets some of every stratum, as long as one unit is left to train on.
            count = min(max(1, round(share * len(stratum))), end - 1) if share else 0
            part_of_unit[stratum[end - count : end]] = part
            end -= count
        if method == "ordered":  # the test part comes last in time
            part_of_unit[stratum[end:]] = part_of_unit[stratum[end:]][::-1]
    parts = [np.flatnonzero(part_of_unit[unit_of_row] == part) for part in range(len(PARTS))]
    for name, asked, rows in zip(PARTS[1:], shares, parts[1:], strict=True):
        if asked and (not len(rows) or asked * len(answers) < 0.5):
            what = "rows" if groups is None else "groups"
            raise DataError(
                f"{units} {what} are too few to hold out a {name} share of {asked:g}; "
                f"pass --{name}-share 0, or bring more"
            )
    return parts


def fold_rows(
    answers: HostArray,
    groups: HostArray | None,
    method: str,
    folds: int,
    seed: int,
    validates: bool = True,
) -> list[list[HostArray]]:
    """Return the ascending rows of PARTS for each member of a bag. Each row is tested by one.

    A member that `validates` does so on a tenth of the rows at most, out of the next one's fold.
    """
    firsts, unit_of_row = _units(len(answers), groups)
    if len(firsts) < max(folds, (len(PARTS) + 1) * validates):
        what = "rows" if groups is None else "groups"
        raise DataError(f"{len(firsts)} {what} are too few for {folds} folds; pass fewer --folds")
    order = np.concatenate(_dealing_order(answers, firsts, method, seed))
    turn = np.empty_like(order)
    turn[order] = np.arange(len(order))
    round_of_row, fold_of_row = np.divmod(turn[unit_of_row], folds)
    may_validate = (round_of_row % -(-round(1 / DEFAULT_SHARE) // folds) == 0) & validates
    members = []
    for fold in range(folds):
        tests, watched = fold_of_row == fold, (fold_of_row == (fold + 1) % folds) & may_validate
        members.append([np.flatnonzero(each) for each in (~(tests | watched), watched, tests)])
    return members


def _units(rows: int, groups: HostArray | None) -> tuple[HostArray, HostArray]:
    """Return each unit's first row, and each row's unit."""
    if groups is None:
        return np.arange(rows), np.arange(rows)
    return np.unique(groups, return_index=True, return_inverse=True)[1:]


def _dealing_order(
    answers: HostArray, firsts: HostArray, method: str, seed: int
) -> list[HostArray]:
    if method == "ordered":
        return [np.argsort(firsts)]
    sequence = np.random.SeedSequence(seed, spawn_key=(_SPLIT_STREAM,))
    order = np.random.RandomState(np.random.PCG64(sequence)).permutation(len(firsts))
    return _strata(answers[firsts], order) if method == "stratified" else [order]


def _strata(answers: HostArray, order: HostArray) -> list[HostArray]:
    """Part the shuffled units by class, or into up to ten ranges of the first target."""
    if answers.ndim == 2:
        ranks = np.argsort(np.argsort(answers[:, 0], kind="stable"))
        answers = ranks * min(10, max(1, len(ranks) // 50)) // len(ranks)
    by_class = order[np.argsort(answers[order], kind="stable")]
    return np.split(by_class, np.flatnonzero(np.diff(answers[by_class])) + 1)
