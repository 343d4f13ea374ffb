"""Sentences from a file or a list, and the vocabulary that turns their words into ids."""

import os
import reprlib
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError
from april_bp.core.files import as_path
from april_bp.datasets.contexts import Contexts
from april_bp.datasets.readers.file import DataFile
from april_bp.datasets.readers.options import ReadOptions
from april_bp.tasks.language.nbest import NbestList, is_nbest, lines_of

UNKNOWN, START, END = "<unk>", "<s>", "</s>"
BYTE_ORDER_MARK = "\ufeff"  # starts a line where files were joined
MANY_UNKNOWN = 0.25  # of a text's words


class Text:
    """A file with a sentence to a line, an n-best list, or sentences in memory. It yields them."""

    def __init__(self, data: Any, encoding: str | None, name: str = "the text") -> None:
        options = ReadOptions(encoding=encoding)
        self.file = (
            DataFile(as_path(data), options) if isinstance(data, str | os.PathLike) else None
        )
        self.name, self._data = str(self.file.path) if self.file else name, data
        is_table = isinstance(data, Mapping) or hasattr(data, "columns")
        if not self.file and (is_table or not isinstance(data, Iterable)):
            raise DataError(
                f"{name} must be a file or a list of sentences, not a {type(data).__name__}"
            )
        if isinstance(data, str) and len(data.split()) > 1 and not os.path.exists(self.name):
            raise DataError(f"there is no file {reprlib.repr(data)}; a sentence goes in a list")
        self.nbest = NbestList(self.file) if self.file and is_nbest(self.file) else None

    @property
    def notes(self) -> list[str]:
        return self.file.notes if self.file else []

    def __iter__(self) -> Iterator[str]:
        if self.nbest:
            yield from self.nbest.hypotheses()
        elif self.file:
            yield from lines_of(self.file)
        else:
            for number, sentence in enumerate(self._data, start=1):
                if not isinstance(sentence, str):
                    raise DataError(
                        f"{self.name}: sentence {number} is {reprlib.repr(sentence)}, not a string"
                    )
                yield sentence

    def filled_lines(self) -> Iterator[str]:
        """Yield the lines that are not blank, of which there must be one."""
        is_empty = True
        for line in filter(str.strip, self):
            is_empty = False
            yield line
        if is_empty:
            where = ", line 1" * bool(self.file)
            raise DataError(f"{self.name}{where}: it is empty; expected a sentence to a line")


def about_unknown(name: str, share: float) -> list[str]:
    """For a text that is scored, and has this share of unknown words."""
    return [
        f"{name}: {share:.0%} of the words are unknown, and score as {UNKNOWN}, which flatters "
        "them; give the text the case and the spacing of punctuation that the training text had"
    ] * bool(share > MANY_UNKNOWN)


def words_of(line: str) -> list[str]:
    """Split at white space. A text that was prepared for another toolkit has the marks already."""
    words = unicodedata.normalize("NFC", line.removeprefix(BYTE_ORDER_MARK)).split()
    if words and words[-1] == END:
        words.pop()
    return words[1:] if words and words[0] == START else words


class Sentences(NamedTuple):
    words: HostArray  # the ids of all of them in a row
    counts: HostArray  # (sentences,): the words of each

    @property
    def tokens(self) -> int:
        return len(self.words) + len(self.counts)

    def take(self, chosen: HostArray) -> "Sentences":
        """Keep the sentences of these ascending numbers."""
        is_kept = np.zeros(len(self.counts), bool)
        is_kept[chosen] = True
        return Sentences(self.words[is_kept.repeat(self.counts)], self.counts[chosen])


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]  # from the commonest down, which the sampled softmax counts on

    @classmethod
    def counted(cls, lines: Iterable[str], min_count: int) -> tuple[Self, Sentences]:
        """Find the words that occur often enough, and encode the lines, in one pass."""
        numbers = defaultdict(count(2).__next__, {UNKNOWN: 0, START: 0, END: 0})
        words, counts = array("i"), array("i")
        for line in map(words_of, lines):
            words.extend(map(numbers.__getitem__, line))
            counts.append(len(line))
        names = [UNKNOWN, END, *list(numbers)[3:]]
        seen = np.bincount(words, minlength=len(names))
        is_rare = seen < min_count
        is_rare[:2] = False
        seen[:2] = seen[0] + seen[is_rare].sum(), len(counts)
        kept = sorted(np.flatnonzero(~is_rare).tolist(), key=lambda at: (-seen[at], names[at]))
        ids = np.full(len(names), kept.index(0), np.int32)
        ids[kept] = np.arange(len(kept))
        return cls([names[at] for at in kept]), Sentences(ids[words], np.asarray(counts))

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def unknown(self) -> int:
        return self.words.index(UNKNOWN)

    @cached_property
    def end(self) -> int:
        return self.words.index(END)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.words) if word != END}

    def encoded(self, lines: Iterable[str], at_once: float = np.inf) -> Iterator[Sentences]:
        """Yield all lines, in parts of about so many tokens."""
        words, counts, find, unknown = array("i"), array("i"), self._ids.get, repeat(self.unknown)
        for line in map(words_of, lines):
            words.extend(map(find, line, unknown))
            counts.append(len(line))
            if len(words) + len(counts) >= at_once:
                yield Sentences(np.asarray(words), np.asarray(counts))
                words, counts = array("i"), array("i")
        if counts:
            yield Sentences(np.asarray(words), np.asarray(counts))

    def contexts(self, sentences: Sentences, order: int) -> Contexts:
        return Contexts(*sentences, order - 1, self.end)
