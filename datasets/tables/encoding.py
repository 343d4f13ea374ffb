"""Applies a model's preprocessing to a table: matches its columns, and makes the net's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.core.machine import require_memory

from ..arrays import are_not_ids, is_sparse
from ..dataset import Dataset
from ..readers.detection import open_table
from ..readers.options import ReadOptions
from ..readers.table import Table, counted, listing, numbered, quoted
from ..sparse import first_infinite
from . import target_columns
from .bins import Bins
from .columns import Columns, Texts, Wish
from .features import Category, EmbeddedCategory, Feature, Id, Number
from .kinds import as_dates, as_durations
from .preprocessing import Preprocessing
from .profiles import Profile
from .targets import Values

ASSEMBLED_AT_ONCE = 1 << 19  # values; a block of rows that stays in the cache
TARGET_WORDS = ("target", "label", "class", "y")


@dataclass(frozen=True)
class Encoded:
    """One column, ready for the net: (rows,) float32 values, or the int32 input that is 1.

    A sparse table has just one, whose values are its whole matrix.
    """

    values: HostArray
    width: int = 1
    further: Sequence[HostArray] = ()  # (rows, inputs) each

    @classmethod
    def of(cls, number: Number, values: HostArray) -> "Encoded":
        return cls(number.encode(values), further=number.further_inputs(values))

    @classmethod
    def of_category(cls, category: Category, hot: HostArray) -> "Encoded":
        if isinstance(category, EmbeddedCategory):
            return cls((category.first_id + hot).astype(np.float32))
        return cls(hot, category.width)


def assemble(
    encoded: Sequence[Encoded], rows: HostArray, features: Sequence[Feature] | None = None
) -> HostArray:
    """Return the (rows, inputs) float32 matrix of the given rows, with the `features`' bins."""
    if is_sparse(encoded[0].values):
        return encoded[0].values[rows]
    further, bins = [inputs for column in encoded for inputs in column.further], Bins.of(features)
    width = sum(column.width for column in encoded) + sum(inputs.shape[1] for inputs in further)
    width += len(bins.sources)
    require_memory(4 * len(rows) * width, f"a table of {len(rows):,} rows and {width:,} inputs")
    matrix = np.zeros((len(rows), width), np.float32)
    step = max(256, ASSEMBLED_AT_ONCE // width)
    for start in range(0, len(rows), step):
        block, chosen, at = matrix[start : start + step], rows[start : start + step], 0
        for column in encoded:
            values = column.values[chosen]
            if values.dtype == np.float32:
                block[:, at] = values
            else:
                hot = np.flatnonzero(values >= 0)
                block[hot, at + values[hot]] = 1
            at += column.width
        for inputs in further:
            block[:, at : at + inputs.shape[1]] = inputs[chosen]
            at += inputs.shape[1]
        bins.fill(block)
    return matrix


class Examples(NamedTuple):
    """All rows of a table, encoded. `answered` are those that have a target."""

    features: Sequence[Feature] | None
    encoded: Sequence[Encoded]
    y: HostArray
    weights: HostArray | None
    answered: HostArray

    def dataset(self, rows: HostArray) -> Dataset:
        weights = None if self.weights is None else self.weights[rows]
        return Dataset(assemble(self.encoded, rows, self.features), self.y[rows], weights)


def open_for(preprocessing: Preprocessing, data: Any, options: ReadOptions) -> Table:
    def stays_sparse(table: Table) -> bool:
        # A file's indices need not be a matrix's, which may have been shifted to start at 0.
        return preprocessing.reads_nonzeros and preprocessing.has_names >= table.has_names

    expected = preprocessing.columns if preprocessing.has_names else ()
    return open_table(data, options, expected, stays_sparse)


def read_inputs(
    preprocessing: Preprocessing,
    width: int,
    table: Table,
    options: ReadOptions,
    kept: Sequence[str] = (),
) -> HostArray:
    """Return a row of the net's `width` inputs for each of the table's records."""
    inputs, _ = _match(preprocessing, width, table, kept, needs_target=False)
    columns = Columns(table, _wishes(preprocessing, inputs), options, preprocessing.missing)
    encoded = _encode(preprocessing, width, columns, inputs)
    return assemble(encoded, np.arange(len(columns)), preprocessing.features)


def read_dataset(
    preprocessing: Preprocessing, width: int, table: Table, options: ReadOptions
) -> Dataset:
    """Return the inputs and encoded targets of the table's records that have a target."""
    examples, _ = read_examples(preprocessing, width, table, options)
    return examples.dataset(examples.answered)


def read_examples(
    preprocessing: Preprocessing,
    width: int,
    table: Table,
    options: ReadOptions,
    group: str | None = None,
    profiles: dict[str, Profile] | None = None,
) -> tuple[Examples, Columns]:
    """Rows are weighed if the table has training's column of weights. A `group` is left to take.

    `profiles` receives training's, joined with this table's numbers.
    """
    inputs, targets = _match(preprocessing, width, table, (), needs_target=True)
    wishes = _wishes(preprocessing, inputs) | target_columns.wishes(targets)
    if group in wishes:
        raise SettingError(f"the model reads the column {group!r}, so it cannot name the groups")
    if weight := preprocessing.weight and table.match(preprocessing.weight):
        wishes[weight] = "number"
    elif preprocessing.weight:
        table.note(f"it has no column {preprocessing.weight!r}, so its rows weigh the same")
    wishes |= {group: "text"} if group else {}
    columns = Columns(table, wishes, options, preprocessing.missing)
    written = [columns.peek(name) for name in targets]
    y = target_columns.read_answers(columns, targets, preprocessing.target)
    rows = target_columns.answered_rows(columns, y, written)
    y = preprocessing.target.encode(y) if isinstance(preprocessing.target, Values) else y
    weights = read_weights(columns, weight, rows) if weight else None
    encoded = _encode(preprocessing, width, columns, inputs, profiles)
    return Examples(preprocessing.features, encoded, y, weights, rows), columns


def read_weights(columns: Columns, name: str, answered: HostArray) -> HostArray:
    weights = columns.numbers(name, columns.take(name), " as the rows' weights")
    if (wrong := answered[~(weights[answered] >= 0)]).size:
        found = "missing" if np.isnan(weights[wrong[0]]) else f"{weights[wrong[0]]:g}"
        raise columns.error(int(wrong[0]), f"the weight {name!r} is {found}; it must be 0 or more")
    if not weights[answered].any():
        raise DataError(f"{columns.table.source}: the weight {name!r} is 0 in every row")
    return weights


def encode_unchanged(columns: Columns, name: str) -> Encoded:
    values = columns.numbers(name, columns.take(name))
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=False)
    if not np.isfinite(narrow).all():
        row = int(np.isfinite(narrow).argmin())
        problem = "has no value" if np.isnan(values[row]) else "is too large for float32"
        raise columns.error(row, f"{name!r} {problem}, and this model takes its inputs as they are")
    return Encoded(narrow)


def encode_nonzeros(columns: Columns, width: int) -> Encoded:
    """Take a sparse table's inputs as they are. A file does not say how wide it is."""
    table, x = columns.table, columns.table.nonzeros
    if x.shape[1] != width and not table.has_names:
        raise DataError(f"{table.source} has {x.shape[1]:,} inputs, but the net takes {width:,}")
    if place := first_infinite(x):
        name = f"feature {place[1]}" if table.has_names else numbered(place[1])
        problem = f"{name!r} is {x[place]:g}, and sparse inputs must be finite in float32"
        raise columns.error(place[0], problem)
    x = x.astype(np.float32)
    if unseen := int(np.count_nonzero(x.indices >= width)):
        table.note(f"left out {counted(unseen, 'value')} of features above {width - 1}")
    x.resize(len(columns), width)
    return Encoded(x, width)


def _wishes(preprocessing: Preprocessing, inputs: list[str]) -> dict[str, Wish]:
    wishes: dict[str, Wish] = dict.fromkeys(inputs, "number")
    for feature, name in zip(preprocessing.features or (), inputs, strict=False):
        if isinstance(feature, Category) or (isinstance(feature, Number) and feature.is_date):
            wishes[name] = "text"
    return wishes


def _encode(
    preprocessing: Preprocessing,
    width: int,
    columns: Columns,
    inputs: list[str],
    joined: dict[str, Profile] | None = None,
) -> list[Encoded]:
    if columns.table.nonzeros is not None:
        return [encode_nonzeros(columns, width)]
    if preprocessing.features is None:
        return [encode_unchanged(columns, name) for name in inputs]
    pairs = zip(preprocessing.features, inputs, strict=True)
    profiles = preprocessing.profiles or {}
    return [
        _encode_feature(each, profiles.get(each.name), columns, name, joined)
        for each, name in pairs
    ]


def encode_ids(columns: Columns, name: str, count: int) -> Encoded:
    values = columns.numbers(name, columns.take(name))
    if (is_wrong := are_not_ids(values, count)).any():
        found = "empty" if np.isnan(value := values[is_wrong.argmax()]) else f"{value:.10g}"
        raise columns.error(
            int(is_wrong.argmax()),
            f"{name!r} is {found}, but the net takes ids: whole numbers from 0 to {count - 1}",
        )
    return Encoded(values.astype(np.float32))


def _encode_feature(
    feature: Feature,
    profile: Profile | None,
    columns: Columns,
    name: str,
    joined: dict[str, Profile] | None,
) -> Encoded:
    if isinstance(feature, Id):
        return encode_ids(columns, name, feature.count)
    if isinstance(feature, Category):
        return _encode_category(feature, columns, name)
    values = _read_numbers(feature, columns, name)
    if count := int(np.isnan(values).sum()):
        columns.table.note(
            f"{name!r}: filled {counted(count, 'missing value')} with training's median",
            is_surprise=True,
        )
    if profile:
        _compare(feature, profile, columns, name, values)
        if joined is not None:
            present = values[~np.isnan(values)]
            joined[feature.name] = profile.joined(present) if len(present) else profile
    return Encoded.of(feature, values)


def _read_numbers(number: Number, columns: Columns, name: str) -> HostArray:
    column = columns.take(name)
    if number.is_date and isinstance(column, Texts):
        return as_dates(columns, name, column, number.date_order).seconds
    if number.clock and isinstance(column, Texts):
        return as_durations(columns, name, column, number.clock).seconds
    advice = f" of {number.unit}" * bool(number.unit) + " in the model"
    return columns.numbers(name, column, advice, number.unit)


def _compare(
    number: Number, profile: Profile, columns: Columns, name: str, values: HostArray
) -> None:
    """Warn of values that are unlike training's in range, size, sign or notation."""
    shown = partial(_shown, number)
    if found := profile.difference(values, columns.symbols.get(name, ""), shown):
        row, how = found
        advice = "check its unit and sign, or train on such rows"
        if number.is_date:
            advice = "train on rows from that time"
        elif profile.symbol == "%":
            advice = "12.5% is read as 0.125, so write the % as training did"
        columns.table.note(
            f"{name!r} {how} ({columns.place(row)}: {shown(values[row])}), so the answers may be "
            f"wrong; {advice}, or train without it (--ignore)",
            is_surprise=True,
        )


def _shown(number: Number, value: float) -> str:
    return str(np.datetime64(int(value), "s"))[:10] if number.is_date else f"{value:.6g}"


def _encode_category(feature: Category, columns: Columns, name: str) -> Encoded:
    texts = columns.take_texts(name).cleaned(columns.missing_texts)
    hot, is_unknown = feature.encode(texts)
    if is_unknown.any():
        row = int(is_unknown.argmax())
        fate = "pooled with the rare ones" if feature.has_pool else "read as no category"
        columns.table.note(
            f"{name!r}: {counted(int(is_unknown.sum()), 'row')} with a category unseen"
            f"{' or rare' if feature.has_pool else ''} in training, such as "
            f"{quoted(texts.text_at(row))} ({columns.place(row)}); {fate}",
            is_surprise=True,
        )
    if count := int((texts.codes < 0).sum()):
        is_new = not feature.has_missing
        fate = ", though training had none; read as no category" * is_new
        columns.table.note(f"{name!r}: {counted(count, 'missing value')}{fate}", is_surprise=is_new)
    return Encoded.of_category(feature, hot)


def _match(
    preprocessing: Preprocessing, width: int, table: Table, kept: Sequence[str], needs_target: bool
) -> tuple[list[str], list[str]]:
    """Return the table's own names of the model's input columns, and of its target columns."""
    if table.nonzeros is not None:
        return [], table.targets
    if preprocessing.features is None:
        inputs, targets = _match_unchanged(width, table, kept, needs_target)
    else:
        used = [feature.name for feature in preprocessing.features]
        wanted = list(preprocessing.target.columns)
        if preprocessing.has_names and table.has_names:
            found = {name: table.match(name) for name in used + wanted}
        else:
            found = _match_by_place(preprocessing, used, table, kept)
        targets = [match for name in wanted if (match := found.get(name))] or table.targets
        required = used + wanted if needs_target and not table.targets else used
        table.refuse_absent([name for name in required if not found.get(name)])
        inputs = [str(found[name]) for name in used]
        if len({*inputs, *targets}) < len(inputs + targets):
            raise DataError(f"{table.source}: spell the names as in training: {listing(used)}")
    if needs_target and not targets:
        raise DataError(f"{table.source} has inputs but no targets; for IDX or NPY, see --labels")
    return inputs, targets


def _match_by_place(
    preprocessing: Preprocessing, used: list[str], table: Table, kept: Sequence[str]
) -> dict[str, str | None]:
    """Without names, a table must be laid out as training's, or that without unused columns."""
    everything = list(preprocessing.columns)
    inputs = [name for name in everything if name not in preprocessing.target.columns]
    used = sorted(used, key={name: at for at, name in enumerate(everything)}.__getitem__)
    offered = [name for name in table.names if name not in table.targets]
    layouts = [inputs, used] if table.targets else [everything, inputs, used]
    for names in (offered, [name for name in offered if name not in kept]):
        for layout in layouts:
            if len(layout) == len(names):
                if table.has_names or preprocessing.has_names:
                    table.note("its columns are matched to training's by their places")
                return dict(zip(layout, names, strict=True))
    hint = f"; give it a header with the names {listing(used)}" if preprocessing.has_names else ""
    if len(offered) == 1 and not table.is_text:
        hint = "; a single record goes in a list: [record]"
    raise DataError(
        f"{table.source} has {counted(len(offered), 'column')}, but the model was trained on "
        f"{len(inputs)} beside the target{hint}"
    )


def _match_unchanged(
    width: int, table: Table, kept: Sequence[str], needs_target: bool
) -> tuple[list[str], list[str]]:
    names, targets = table.names, table.targets
    if not targets and len(names) > width:
        targets = [found for word in TARGET_WORDS if (found := table.match(word))][:1]
        if needs_target and not targets:
            targets = names[width:]
            table.note(f"took {listing(targets)} for the target")
    inputs = [name for name in names if name not in targets]
    if len(inputs) > width:
        inputs = [name for name in inputs if name not in kept]
    if len(inputs) != width:
        raise DataError(
            f"{table.source} has {counted(len(inputs), 'input column')}, but the net takes {width}"
        )
    return inputs, targets
