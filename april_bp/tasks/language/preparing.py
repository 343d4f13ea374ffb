"""From a text to the contexts to train on, with their vocabulary and their baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from april_bp.core.errors import DataError, SettingError
from april_bp.datasets import Splits
from april_bp.datasets.splitting import MIN_UNITS, PARTS, split_rows
from april_bp.models.held_out import HeldOut
from april_bp.models.measures import Measures
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.nn.topology import parse_topology
from april_bp.tasks.base import Prepared
from april_bp.tasks.language.model import LanguageModel, check_net
from april_bp.tasks.language.ngrams import KneserNey
from april_bp.tasks.language.options import MIN_COUNT, ORDER, WIDTH, LanguageOptions
from april_bp.tasks.language.recipe import recipe
from april_bp.tasks.language.text import (
    MANY_UNKNOWN,
    UNKNOWN,
    Sentences,
    Text,
    Vocabulary,
    about_unknown,
)

HELD_OUT_TOKENS, HELD_OUT_SHARE = 20_000, 0.1  # for each part, whichever is less
BASELINE_ORDER = 3


@dataclass(frozen=True, kw_only=True)
class PreparedText(Prepared):
    vocabulary: Vocabulary
    baseline: KneserNey

    def model(self, net: MLP) -> Model:
        return LanguageModel(net, self.vocabulary, self.baseline)

    def review(self, model: Model, held_out: HeldOut | None) -> Measures | None:
        part = self.splits.test or self.splits.validation
        return model.evaluate(part) if part else None

    @property
    def report_title(self) -> str:
        return f"On the {'test' if self.splits.test else 'validation'} part"


def prepare_text(data: Any, options: LanguageOptions, settings: Mapping[str, Any]) -> PreparedText:
    topology = parse_topology(settings["topology"]) if "topology" in settings else None
    order = options.order or (topology.inputs + 1 if topology else ORDER)
    if topology and topology.tied and options.embedding not in (None, topology.tied.width):
        raise SettingError(f"embedding is {options.embedding}, but the net is {str(topology)!r}")
    min_count = options.min_count or MIN_COUNT
    texts = [Text(data, options.encoding)]
    vocabulary, whole = Vocabulary.counted(texts[0].filled_lines(), min_count)
    if len(vocabulary) == 2:
        raise DataError(
            f"{texts[0].name}: no word occurs {min_count} times; bring more text, with spaces "
            "between its words, or lower --min-count"
        )
    if topology:
        check_net(topology, len(vocabulary))

    parts, of_others = _split(whole, options, settings.get("seed", 0)), []
    for name in PARTS[1:]:
        if (given := getattr(options, name)) is not None:
            texts.append(Text(given, options.encoding, f"the {name} text"))
            (parts[name],) = vocabulary.encoded(texts[-1].filled_lines())
            count = int(np.sum(parts[name].words == vocabulary.unknown))
            of_others += about_unknown(texts[-1].name, count / max(1, len(parts[name].words)))
    splits = Splits(**{name: vocabulary.contexts(part, order) for name, part in parts.items()})

    unknown = float(np.mean(whole.words == vocabulary.unknown))
    sizes = ", ".join(f"{name} {parts[name].tokens:,}" for name in PARTS if name in parts)
    notes = [
        *(note for text in texts for note in text.notes),
        f"vocabulary: {len(vocabulary):,} words; {unknown:.2%} of the text's are {UNKNOWN}, "
        f"by --min-count {min_count}",
        f"tokens: {sizes}",
    ]
    warning = (
        f"{unknown:.0%} of the words are {UNKNOWN}, which flatters the perplexity; bring more "
        "text, set its punctuation apart, or lower --min-count"
    )
    return PreparedText(
        splits,
        recipe(len(splits.train), len(vocabulary), order, options.embedding or WIDTH),
        notes=notes,
        warnings=[warning] if unknown > MANY_UNKNOWN else of_others,
        vocabulary=vocabulary,
        baseline=KneserNey.counted(
            splits.train, min(order, BASELINE_ORDER), len(vocabulary), vocabulary.end
        ),
    )


def _split(whole: Sentences, options: LanguageOptions, seed: int) -> dict[str, Sentences]:
    """Hold sentences out at random. Who brings a validation text has split the text already."""
    if options.validation is not None or len(whole.counts) < MIN_UNITS:
        return {"train": whole}
    share = min(HELD_OUT_SHARE, max(HELD_OUT_TOKENS / whole.tokens, 1 / len(whole.counts)))
    shares = share, share if options.test is None else 0.0
    rows = split_rows(whole.counts, None, "random", shares, seed)
    return {name: whole.take(own) for name, own in zip(PARTS, rows, strict=True) if len(own)}
