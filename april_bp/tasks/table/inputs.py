"""Fits a feature to each input column, and words what it took the column for."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.datasets.readers.table import counted, listing, numbered
from april_bp.datasets.recipes import FIRST_RECIPE
from april_bp.datasets.tables import evidence, kinds
from april_bp.datasets.tables.columns import Columns, Texts
from april_bp.datasets.tables.cycles import cycles_in
from april_bp.datasets.tables.encoding import Encoded, encode_unchanged
from april_bp.datasets.tables.features import (
    Category,
    EmbeddedCategory,
    Feature,
    Number,
    match_levels,
)
from april_bp.datasets.tables.kinds import Dates, Durations, Typed
from april_bp.datasets.tables.profiles import MARGIN, Profile
from april_bp.datasets.tables.targets import Classes, Flags, Target

MIN_SHARED_LINE = 8  # so many neighbouring columns with one verdict share a line of the notes
ROLES = {"group": "left out: it names the groups", "weight": "left out: it weighs the rows"}
ADVICE = "; mend it, or pass --missing with that text, or --categorical with the column"


class Fitter:
    """Takes the columns in turn. `y` holds the answers of all rows, and `rows` are to train on."""

    def __init__(
        self, columns: Columns, rows: HostArray, y: HostArray, roles: dict[str, str], recipe: int
    ) -> None:
        self._columns, self._rows, self._answers = columns, rows, y[rows]
        self._roles, self._recipe = roles, recipe
        self.verdicts = {name: ROLES.get(roles[name], "left out, as asked") for name in roles}
        self.profiles: dict[str, Profile] = {}
        self.spellings: dict[str, list[str]] = {}
        self.codes: dict[str, list[str]] = {}  # values that seem to stand for a gap
        self.timelines: dict[str, float] = {}  # times in order, with their share of steps that fall

    def fit(self, names: list[str], may_embed: bool) -> tuple[list[Feature], list[Encoded]]:
        self._may_embed, self._ids = may_embed, 0
        fitted = [pair for name in names if (pair := self._fit(name, is_alone=len(names) == 1))]
        if not fitted:
            reasons = "".join(f"; {name!r} is {self.verdicts[name]}" for name in names[:5])
            raise DataError(
                f"{self._columns.table.source} has no column to learn from beside the target"
                f"{reasons or '; if its cells are not parted as they should be, see --separator'}"
            )
        fitted.sort(key=lambda pair: not isinstance(pair[0], EmbeddedCategory))
        return [feature for feature, _ in fitted], [encoded for _, encoded in fitted]

    def fit_pixels(self, names: list[str]) -> tuple[list[Feature], list[Encoded]]:
        """Keep every column, and give all one scale, so that a value may move between them."""
        pixels = [encode_unchanged(self._columns, name).values for name in names]
        scale = max((float(np.abs(each[self._rows]).max()) for each in pixels), default=0) or 1.0
        numbers = [Number(name, 0.0, scale, 0.0) for name in names]
        self.verdicts |= dict.fromkeys(names, f"pixel, divided by {scale:g}")
        return [*numbers], list(map(Encoded.of, numbers, pixels))

    def lines(self, target: Target, is_guessed: bool) -> list[str]:
        """`is_guessed` says that the user named no task."""
        verdicts = self.verdicts | dict.fromkeys(target.columns, "target: regression (see --task)")
        if isinstance(target, Classes):
            about = f"target: classification into {len(target.labels)} classes"
            if len(target.columns) > 1:
                about += ", one column each"
            else:
                about += f": {listing(target.labels)}"
                if is_guessed and len(target.labels) > 2 and target.label_type != "text":
                    about += " (--task regression predicts a quantity)"
            verdicts |= dict.fromkeys(target.columns, about)
        elif isinstance(target, Flags):
            for name, labels in zip(target.columns, target.labels, strict=True):
                verdicts[name] = f"target: yes-or-no: {listing(labels)}"
        self.verdicts = verdicts
        return verdict_lines(self._columns.table.names, verdicts)

    def _fit(self, name: str, is_alone: bool) -> tuple[Feature, Encoded] | None:
        columns, role = self._columns, self._roles.get(name)
        written = columns.peek(name)
        column, unit = self._read(name, role)
        values = column.seconds if isinstance(column, Dates | Durations) else column
        is_missing = values.codes < 0 if isinstance(values, Texts) else np.isnan(values)
        if is_missing[self._rows].all():
            self.verdicts[name] = "left out: it is empty in the training rows"
            return None
        is_plain = role is None and not unit and values is column
        if is_plain and (isinstance(column, Texts) or not is_alone):
            is_index = columns.table.has_names and name == numbered(0)  # as pandas and R write one
            called = "index" if is_index else name
            if kinds.is_identifier(called, values, self._rows, self._answers, self._recipe):
                flag = "--categorical" if isinstance(values, Texts) else "--numeric"
                self.verdicts[name] = f"left out: it looks like an identifier ({flag} keeps it)"
                return None
        missing = int(is_missing.sum())
        if isinstance(values, Texts):
            assert isinstance(written, Texts)
            texts = values if role else kinds.with_one_spelling(columns, name, values)
            return self._fit_category(name, texts, written, missing)
        number = self._fit_number(name, column, values, unit)
        self.verdicts[name] = _verdict(number, missing)
        self._inspect(name, column, values)
        return number, Encoded.of(number, values)

    def _read(self, name: str, role: str | None) -> tuple[Typed, str]:
        """Return a column as what it is taken for, and its numbers' unit."""
        columns = self._columns
        if role == "categorical":
            return columns.take_texts(name).cleaned(columns.missing_texts), ""
        column = columns.take(name)
        unit = kinds.shared_unit(columns, column, role == "numeric", self._recipe)
        if role == "numeric" or unit:
            advice = "; mend it, or pass --missing with that text" if role else ADVICE
            return columns.numbers(name, column, advice, unit), unit
        return kinds.typed(columns, name, column, ADVICE, self._recipe), ""

    def _fit_number(self, name: str, column: Typed, values: HostArray, unit: str) -> Number:
        trained = values[self._rows]
        present = trained[is_present := ~np.isnan(trained)]
        profile = self.profiles[name] = Profile.of(present, self._columns.symbols.get(name, ""))
        number = Number.fit(name, present, unit)
        if isinstance(column, Dates):
            number = replace(number, is_date=True, date_order=column.order)
        elif isinstance(column, Durations):
            number = replace(number, clock=column.clock)
        if self._recipe == FIRST_RECIPE:
            return number
        if number.is_date:  # new dates always lie beyond training's, where the net knows nothing
            cycles = cycles_in(present, self._answers[is_present])
            number = replace(number, cycles=cycles, bounds=profile.widened(MARGIN))
        return replace(number, has_flag=True) if len(present) < len(self._rows) else number

    def _inspect(self, name: str, column: Typed, values: HostArray) -> None:
        if codes := evidence.missing_codes(values):
            self.codes[name] = [
                column.texts.text_at(int(np.argmax(values == code)))
                if isinstance(column, Dates | Durations)
                else spelled_number(values.dtype.type(code))
                for code in codes
            ]
        is_named = (kinds.TIME_WORDS - {"age"}).intersection(kinds.name_words(name)[-1:])
        is_time = isinstance(column, Dates) or is_named
        if is_time and evidence.is_ordered(values):
            self.timelines[name] = evidence.falling_share(values)

    def _fit_category(
        self, name: str, texts: Texts, written: Texts, missing: int
    ) -> tuple[Feature, Encoded]:
        embedded = self._may_embed and EmbeddedCategory.where_needed(
            name, texts, self._rows, self._ids
        )
        category = embedded or Category.fit(name, texts, self._rows)
        self._ids += embedded.id_count if embedded else 0
        hot, is_unknown = category.encode(texts)
        kind = "category, embedded" if embedded else "category"
        verdict = f"{kind}: {listing(category.levels) or 'present or not'}"
        if rare := len(np.unique(texts.codes[is_unknown])):
            fate = "pooled" if category.has_pool else "unseen in training"
            verdict += f"; {counted(rare, 'rare level')} {fate}"
        self.verdicts[name] = verdict + f"; {missing:,} missing" * bool(missing)
        if others := self._other_spellings(category, written):
            self.spellings[name] = others
        return category, Encoded.of_category(category, hot)

    def _other_spellings(self, category: Category, written: Texts) -> list[str]:
        """Return the cells that count as a level or a gap, but are not spelled as one."""
        plain = {"", *self._columns.missing_texts, *category.levels}
        cells = [cell for cell in written.levels.to_pylist() if cell not in plain]
        places = match_levels(category.levels, [cell.strip() for cell in cells])
        pairs = zip(cells, places, strict=True)
        return sorted(cell for cell, place in pairs if place >= 0 or cell.strip() in plain)


def verdict_lines(columns: list[str], verdicts: dict[str, str]) -> list[str]:
    """Lay out what each column was taken for."""
    lines = []
    for verdict, run in groupby(columns, lambda name: verdicts.get(name, "number")):
        names = [name if name.isprintable() else repr(name) for name in run]
        if len(names) >= MIN_SHARED_LINE:
            names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
        lines += [(name, verdict) for name in names]
    width = min(40, max(len(name) for name, _ in lines))
    return [f"  {name:<{width}}  {verdict}" for name, verdict in lines]


def spelled_number(value: object) -> str:
    return str(value).removesuffix(".0")


def _verdict(number: Number, missing: int) -> str:
    kind = f"number, in {number.unit}" if number.unit else "number"
    if number.is_date:
        kind = f"date, with its {', '.join(number.cycles)}" if number.cycles else "date"
    elif number.clock:
        kind = "time, in seconds" + " (12:30 is minutes and seconds)" * (number.clock == "m:s")
    median = "" if number.is_date else f" {number.fill:g}"
    filled = f"; {missing:,} missing, filled with the median{median}" * bool(missing)
    return kind + filled + " and flagged" * number.has_flag
