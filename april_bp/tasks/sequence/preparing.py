"""Turns a user's recordings into the folds of a bag, and chooses the net for them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets import Dataset
from april_bp.datasets.readers.recordings import Recordings, channel_key
from april_bp.datasets.readers.table import LISTED, counted, listing, quoted
from april_bp.datasets.splitting import PARTS
from april_bp.datasets.tables.preprocessing import Preprocessing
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
from april_bp.tasks.table.dealing import Deal
from april_bp.tasks.table.losses import ValueLoss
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
        report = SequenceReport._of(measures)
        if held_out and self.is_cross_validated:
            return report._with_folds(held_out, model._preprocessing.target, self.group)
        return report


def prepare(
    data: Any, options: SequenceOptions, settings: Mapping[str, Any], recipe_version: int
) -> PreparedRecordings:
    """Scaling and features are fitted on the training part, which the folds then divide."""
    wanted = Layout(options.ignore, options.seconds, next(iter(options.target), None))
    found, layout = read(data, wanted, options)
    group = groups.name_groups(found, options.group)
    if (loss := ValueLoss.of(settings)) != ValueLoss():
        found.task = "regression"
    classes, y = labels.find_target(found)
    _check(found, options)
    units = groups.group_numbers(found, group) if group else None
    deal = _deal(y, units, options, settings)
    train = deal.training_rows
    target: Classes | Values = classes or loss.fit([labels.NAME], y, train)
    y = target.encode(y) if isinstance(target, Values) else y

    series = [found.series[at] for at in train]
    scaling, lengths = Scaling.fit(series), sorted(map(len, series))
    front, whole, choice = choose_front(
        scaling.apply(series),
        y[train],
        train if units is None else units[train],
        target,
        options,
        settings,
    )
    encoder = Encoder(scaling, front, [lengths[0], lengths[len(lengths) // 2], lengths[-1]])

    notes = [*found.notes, *_description(found, y, target), *deal.notes]
    warnings = found.surprises + groups.about_mixing(found, [*deal.sides()], group)
    warnings += _about_rare_classes(found, y, units, target)

    def read_part(name: str) -> Dataset | None:
        if (given := getattr(options, name)) is None:
            return None
        other, _ = read(given, layout, replace(options, labels=None), encoder.steps[1], name)
        part = encoder.dataset(other, labels.read_answers(other, target))
        notes.extend(other.notes)
        warnings.extend(other.surprises + groups.about_overlap(found, other, group))
        return part

    def held_out(rows: HostArray) -> Dataset:
        return front.dataset(scaling.apply([found.series[at] for at in rows]), y[rows])

    splits, members, line = deal.sources(whole, held_out, [*map(read_part, PARTS[1:])])
    notes.append(line + f"; split by {group}" * bool(group))
    return PreparedRecordings(
        splits,
        loss.suited(recipe(whole, len(splits.train), target)),
        notes=[note for note in notes + choice if note not in warnings],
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


def _deal(
    y: HostArray, units: HostArray | None, options: SequenceOptions, settings: Mapping[str, Any]
) -> Deal:
    """A bag validates only if a setting needs that.

    Its folds measure it, and on a few dozen recordings the epoch that validates best is a worse
    choice than the last.
    """
    is_watched = settings.get("patience") or settings.get("metric", "loss") != "loss"
    validates = bool(is_watched or settings.get("is_swept"))
    is_too_few = validates and units is not None and len(np.unique(units)) <= len(PARTS)
    rows, folds = np.arange(len(y)), 1 if is_too_few else FOLDS
    return Deal(y, rows, units, options, settings, folds, validates=validates, unit="recording")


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


def _about_rare_classes(
    found: Recordings, y: HostArray, units: HostArray | None, target: Classes | Values
) -> list[str]:
    if isinstance(target, Values):
        return []
    counts = np.bincount(y if units is None else np.unique([y, units], axis=1)[0])
    if not (lone := [target.labels[at] for at in np.flatnonzero(counts == 1).tolist()]):
        return []
    unit, remedy = "recording", "if the labels are quantities, give them as floats"
    if units is not None:
        unit, remedy = "group", "bring more, or leave out --group"
    elif "onset" in found.facts:
        remedy = "--ignore leaves an annotation out"
    return [
        f"{found.source}: one {unit} is too few to learn and measure a class, and that is all "
        f"there is of {listing(lone)}; {remedy}"
    ]
