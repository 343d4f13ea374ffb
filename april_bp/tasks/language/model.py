"""LanguageModel: a net with its vocabulary, which scores sentences; and its report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, SettingError
from april_bp.core.files import PathLike
from april_bp.core.machine import require_memory
from april_bp.datasets.source import Source
from april_bp.models.measures import Measures, aligned
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.nn.topology import Topology
from april_bp.nn.word_scores import WordScorer
from april_bp.tasks.language.ngrams import KneserNey, distinct, grams_of
from april_bp.tasks.language.text import END, UNKNOWN, Text, Vocabulary, about_unknown

TOKENS_AT_ONCE = 1 << 21  # within which a context is computed once
CONTEXTS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class LanguageReport(Measures):
    sentences: int
    tokens: int  # the words, and an end mark for each sentence
    unknown_share: float  # of the words
    loss: float
    perplexity: float
    baseline: str
    baseline_perplexity: float
    notes: Sequence[str] = ()

    def _headline(self) -> dict[str, float]:
        return {"perplexity": self.perplexity}

    def __str__(self) -> str:
        table = [
            ["", "perplexity"],
            ["the net", f"{self.perplexity:.2f}"],
            [self.baseline, f"{self.baseline_perplexity:.2f}"],
        ]
        return (
            f"{self.sentences:,} sentences, {self.tokens:,} tokens; {self.unknown_share:.2%} of "
            f"the words are unknown\n{aligned(table)}"
        )


class LanguageModel(Model):
    """Its methods take a text file's path or a list of sentences, and the keyword `encoding`."""

    _task, _report_type = "language", LanguageReport

    def __init__(self, net: MLP, vocabulary: Vocabulary, baseline: KneserNey) -> None:
        super().__init__(net)
        check_net(net._topology, len(vocabulary))
        self._vocabulary, self._baseline = vocabulary, baseline
        self._order = net._topology.inputs + 1

    @classmethod
    def _restored(cls, net: MLP, stored: Mapping[str, Any]) -> Self:
        words = stored["words"].tobytes().decode(errors="surrogatepass").split("\n")
        grams, counts = stored["grams"], stored["gram_counts"]
        if len(set(words)) < len(words) or not {UNKNOWN, END} <= set(words):
            raise ValueError("its vocabulary repeats a word, or lacks a mark")
        if not (
            grams.ndim == 2
            and 0 < grams.shape[1] <= net._topology.inputs + 1
            and counts.shape == grams.shape[:1]
            and grams.dtype.kind == counts.dtype.kind == "u"
            and grams.max() < len(words)
            and counts.min() > 0
        ):
            raise ValueError("its counts do not fit its net")
        vocabulary = Vocabulary(words)
        return cls(net, vocabulary, KneserNey(grams, counts, len(words), vocabulary.end))

    def _stored(self) -> dict[str, Any]:
        words = "\n".join(self._vocabulary.words).encode(errors="surrogatepass")
        grams, counts = self._baseline.grams, self._baseline.counts
        return {"words": np.frombuffer(words, np.uint8), "grams": grams, "gram_counts": counts}

    @property
    def classes(self) -> HostArray:
        """The vocabulary, with <unk> and </s>, from the commonest word down."""
        return np.array(self._vocabulary.words, object)

    def predict(self, data: Any, *, backend: str = "auto", **reading: Any) -> HostArray:
        """Return each sentence's log10 probability, with that of its end."""
        return self._scores(open_text(data, reading), backend)[0]

    def predict_proba(self, data: Any, *, backend: str = "auto", **reading: Any) -> HostArray:
        """Return (rows, classes): the distribution of the word after each start of a sentence."""
        grams = self._grams(open_text(data, reading))
        contexts, words = grams[grams[:, -1] == self._vocabulary.end, :-1], len(self._vocabulary)
        require_memory(4 * len(contexts) * words, f"{len(contexts):,} rows of {words:,} words")
        return self.net.forward(contexts, backend)

    def evaluate(
        self, data: Any, *, data_dir: PathLike | None = None, backend: str = "auto", **reading: Any
    ) -> LanguageReport:
        """Measure the perplexity over every token, unknown words and ends included."""
        vocabulary, scorer, notes = self._vocabulary, self.net._word_scorer(backend), []
        parts: Iterable[Source] = [data]
        if not isinstance(data, Source):
            text = open_text(data, reading)
            encoded, notes = vocabulary.encoded(text.filled_lines(), TOKENS_AT_ONCE), text.notes
            parts = (vocabulary.contexts(sentences, self._order) for sentences in encoded)
        seen, own, counted = np.zeros(len(vocabulary), np.int64), 0.0, 0.0
        for part in parts:
            self.net._examples(part, np.dtype(np.float32))  # which checks a caller's own rows
            grams = grams_of(part, self._order)
            seen += np.bincount(grams[:, -1], minlength=len(seen))
            own -= _log_probabilities(scorer, grams).sum()
            counted -= self._baseline.log_probabilities(grams).sum()
        tokens, sentences = int(seen.sum()), int(seen[vocabulary.end])
        unknown_share = int(seen[vocabulary.unknown]) / max(1, tokens - sentences)
        if not isinstance(data, Source):
            notes = notes + about_unknown(text.name, unknown_share)
        with np.errstate(over="ignore"):
            perplexities = np.exp([own / tokens, counted / tokens]).tolist()
        return LanguageReport(
            sentences=sentences,
            tokens=tokens,
            unknown_share=unknown_share,
            loss=float(own / tokens),
            perplexity=perplexities[0],
            baseline=f"Kneser-Ney {self._baseline.order}-gram",
            baseline_perplexity=perplexities[1],
            notes=notes,
        )

    def export(self, path: PathLike) -> None:
        raise SettingError(
            "a language model cannot be written as ONNX; score sentences with april-bp predict"
        )

    def _scores(self, lines: Iterable[str], backend: str) -> tuple[HostArray, HostArray, int]:
        """Return each line's log10 probability and its tokens, and how many words are unknown."""
        scorer, scores, tokens = self.net._word_scorer(backend), [np.zeros(0)], [np.zeros(0, int)]
        unknown = 0
        for sentences in self._vocabulary.encoded(lines, TOKENS_AT_ONCE):
            grams = grams_of(self._vocabulary.contexts(sentences, self._order), self._order)
            tokens.append(own := sentences.counts + 1)
            sums = np.add.reduceat(_log_probabilities(scorer, grams), own.cumsum() - own)
            scores.append(sums / math.log(10))
            unknown += int(np.sum(sentences.words == self._vocabulary.unknown))
        return np.concatenate(scores), np.concatenate(tokens), unknown

    def _inputs(self, data: Any, reading: Mapping[str, Any]) -> HostArray:
        """Return the (tokens, order - 1) ids that come before each word and each sentence's end."""
        return self._grams(open_text(data, reading))[:, :-1]

    def _grams(self, text: Text) -> HostArray:
        for sentences in self._vocabulary.encoded(text):
            return grams_of(self._vocabulary.contexts(sentences, self._order), self._order)
        return np.zeros((0, self._order), np.int32)


def open_text(data: Any, reading: Mapping[str, Any]) -> Text:
    for name, value in reading.items():
        if name != "encoding" and value is not None:
            raise SettingError(f"a language model reads plain sentences, and takes no {name}")
    return Text(data, reading.get("encoding"))


def check_net(topology: Topology, words: int) -> None:
    if not topology.tied or topology.outputs != words:
        example = f"{topology.inputs} inputs {words}x64 embedding 256 relu {words} tied"
        raise DataError(
            f"the vocabulary has {words:,} words, so the net must be like {example!r}, and not "
            f"{str(topology)!r}. --hidden names the hidden layers alone; a run resumes with the "
            "text and the --min-count that it began with"
        )


def _log_probabilities(scorer: WordScorer, grams: HostArray) -> HostArray:
    """Of each row's last word. The sum over all words is taken once for each distinct context."""
    grams, places = distinct(grams)
    contexts, owners = distinct(grams[:, :-1])  # the owners ascend
    scores = np.empty(len(grams))
    for start in range(0, len(contexts), CONTEXTS_AT_ONCE):
        h, log_totals = scorer.contexts(contexts[start : start + CONTEXTS_AT_ONCE])
        rows = slice(*np.searchsorted(owners, [start, start + CONTEXTS_AT_ONCE]))
        own = owners[rows] - start
        scores[rows] = scorer.log_probabilities(h[own], log_totals[own], grams[rows, -1])
    return np.asarray(scores[places])
