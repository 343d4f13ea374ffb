"""Turns a user's recordings into the folds of a bag, and chooses the net for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets import Dataset, Splits
from april_bp.datasets.readers.recordings import Recordings, channel_key
from april_bp.datasets.readers.table import LISTED, counted, listing, quoted
from april_bp.datasets.splitting import PARTS, fold_rows, split_rows
from april_bp.datasets.subset import Subset
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.target_columns import fit_values
from april_bp.datasets.tables.targets import Classes, Values
from april_bp.models.held_out import HeldOut
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.sequence import groups, labels
from april_bp.tasks.sequence.choice import choose_front
from april_bp.tasks.sequence.encoding import Encoder, Scaling, span
from april_bp.tasks.sequence.model import SequenceModel
from april_bp.tasks.sequence.options import SequenceOptions
from april_bp.tasks.sequence.reading import Layout, read
from april_bp.tasks.sequence.recipe import recipe
from april_bp.tasks.sequence.report import SequenceReport
from april_bp.tasks.table.review import PreparedTable

FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class PreparedRecordings(PreparedTable):
    """Thresholds and intervals are fitted as a table's are."""

    preprocessing: Preprocessing
    layout: Layout
    encoder: Encoder
    group: str | None

    def model(self, net: MLP) -> Model:
        return SequenceModel(net, self.preprocessing, self.layout, self.encoder)

    def review(self, model: Model, held_out: HeldOut | None) -> SequenceReport | None:
        if (measures := super().review(model, held_out)) is None:
            return None
        report = SequenceReport.of(measures)
        if held_out and self.is_cross_validated:
            return report.with_folds(held_out, model._preprocessing.target, self.group)
        return report


def prepare(
    data: Any, options: SequenceOptions, settings: Mapping[str, Any], recipe_version: int
) -> PreparedRecordings:
    """Scaling and features are fitted on the training part, which the folds then divide."""
    wanted = Layout(options.ignore, options.seconds, next(iter(options.target), None))
    found, layout = read(data, wanted, options)
    group = groups.name_groups(found, options.group)
    classes, y = labels.find_target(found)
    _check(found, options)
    units = groups.group_numbers(found, group) if group else np.arange(len(y))
    (train, *held), folds = _split(y, units if group else None, options, settings)
    target: Classes | Values = classes or fit_values([labels.NAME], y[train])
    y = target.encode(y) if isinstance(target, Values) else y

    series = [found.series[at] for at in train]
    scaling, lengths = Scaling.fit(series), sorted(map(len, series))
    front, whole, choice = choose_front(
        scaling.apply(series), y[train], units[train], target, options, settings
    )
    encoder = Encoder(scaling, front, [lengths[0], lengths[len(lengths) // 2], lengths[-1]])

    notes = [*found.notes, *_description(found, y, target)]
    sides = [(train, np.concatenate(held)), *((train[a], train[b]) for a, b in folds)]
    warnings = groups.about_mixing(found, sides, group) + _about_rare_classes(found, y, target)
    parts: list[Dataset | None] = []
    for name, given, rows in zip(PARTS[1:], (options.validation, options.test), held, strict=True):
        if given is None:
            some = scaling.apply([found.series[at] for at in rows])
            parts.append(front.dataset(some, y[rows]) if some else None)
            continue
        other, _ = read(given, layout, replace(options, labels=None), encoder.steps[1], name)
        parts.append(encoder.dataset(other, labels.read_answers(other, target)))
        notes += other.notes
        warnings += groups.about_overlap(found, other, group)
    splits = Splits(whole, *parts)
    members = [Splits(Subset(whole, a), splits.validation, Subset(whole, b)) for a, b in folds]
    sizes = (f"{name}: {len(part):,}" for name, part in vars(splits).items() if part)
    notes.append(", ".join(sizes) + f"; {len(folds)} folds by {group or 'recording'}" * bool(folds))
    return PreparedRecordings(
        splits,
        recipe(whole, len((members or [splits])[0].train), target),
        notes=notes + choice,
        warnings=warnings,
        recipe_version=recipe_version,
        members=members,
        preprocessing=Preprocessing(target),
        threshold=options.threshold,
        layout=layout,
        encoder=encoder,
        group=group,
    )


def _check(found: Recordings, options: SequenceOptions) -> None:
    for name in options.ignore:
        if channel_key(name) not in found.ignored:
            raise DataError(f"{found.source} has no channel or annotation {quoted(name)} to ignore")
    if options.seconds and "onset" not in found.facts:
        raise DataError(f"--seconds cuts EDF files, but {found.source} is already cut")
    if max(map(len, found.series)) < 2:
        raise DataError(
            f"{found.source}: recordings of one step are too short; train on them as a table"
        )
    if len(found.series) < 2:
        raise DataError(f"{found.source}: one recording is too few to learn from")


def _split(
    y: HostArray, units: HostArray | None, options: SequenceOptions, settings: Mapping[str, Any]
) -> tuple[list[HostArray], Sequence[tuple[HostArray, HostArray]]]:
    """Return the rows of PARTS, and each member's training and test rows within the first.

    A bag holds nothing out unless it is asked to. Its folds measure it, and on a few dozen
    recordings the epoch that validates best is a worse choice than the last.
    """
    method, seed = options.split or "stratified", settings.get("seed", 0)
    count = settings.get("folds", 1 if method == "ordered" else None)
    is_watched = settings.get("patience") or settings.get("metric", "loss") != "loss"
    is_watched = is_watched or settings.get("is_swept")
    shares: list[float | None] = []
    for name, is_needed in (("validation", count == 1 or is_watched), ("test", count == 1)):
        share = getattr(options, f"{name}_share")
        is_held = getattr(options, name) is None and (is_needed or share is not None)
        shares.append(share if is_held else 0)
    parts = split_rows(y, units, method, (shares[0], shares[1]), seed)
    y, units = y[parts[0]], None if units is None else units[parts[0]]
    count = count or min(FOLDS, len(y if units is None else np.unique(units)))
    folds = fold_rows(y, units, method, count, seed, validates=False) if count > 1 else []
    return parts, [(train, test) for train, _, test in folds]


def _description(found: Recordings, y: HostArray, target: Classes | Values) -> list[str]:
    lengths, rate = list(map(len, found.series)), f" at {found.rate:g} Hz" if found.rate else ""
    lines = [
        f"{found.source}: {counted(len(y), 'recording')} of {span(min(lengths), max(lengths))} "
        f"and {counted(found.channel_count, 'channel')}{rate}"
    ]
    lines += [f"  channels: {listing(found.channels)}"] if found.channels else []
    if isinstance(target, Values):
        return [*lines, f"  labels: a quantity, with the mean {np.mean(target.decode(y)):.4g}"]
    counts = zip(target.labels[:LISTED], np.bincount(y).tolist(), strict=False)
    shown = ", ".join(f"{quoted(label)} ({count:,})" for label, count in counts)
    return [*lines, f"  {len(target.labels)} classes: {shown}" + ", ..." * (int(y.max()) >= LISTED)]


def _about_rare_classes(found: Recordings, y: HostArray, target: Classes | Values) -> list[str]:
    if isinstance(target, Values) or not (lone := np.flatnonzero(np.bincount(y) == 1)).size:
        return []
    remedy = "--ignore leaves an annotation out" if "onset" in found.facts else None
    return [
        f"{found.source}: one recording is too few to learn and measure a class, and that is all "
        f"there is of {listing([target.labels[at] for at in lone.tolist()])}; "
        + (remedy or "if the labels are quantities, give them as floats")
    ]
