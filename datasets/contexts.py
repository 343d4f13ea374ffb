"""Contexts: a source whose rows are the words before each word of a text."""

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import Rows

from .source import Source


class Contexts(Source):
    """Each word and each sentence's end is a target. The rows lie in one array of ids:

        end end a b c end end d e end end        with a `length` of 2

    So the end mark also stands for what is before a sentence, and no row reaches into another.
    """

    _base_name = "ids"

    def __init__(self, words: HostArray, counts: HostArray, length: int, end: int) -> None:
        """`words` are the ids of all sentences in a row, and `counts` how many each one has."""
        sentences = np.arange(len(counts))
        ids = np.full(len(words) + (len(counts) + 1) * length, end, np.float32)
        ids[np.arange(len(words)) + np.repeat((sentences + 1) * length, counts)] = words
        self._starts = np.repeat(sentences * (length - 1), counts + 1)
        self._starts += np.arange(len(self._starts))
        self._length = length
        super().__init__(ids, ids[length:][self._starts].astype(np.int32), None)

    def __repr__(self) -> str:
        return f"Contexts({len(self)} rows of {self._length} words)"

    def _check_base(self) -> None:
        """It was laid out to suit the rows."""

    def _describe_row(self, width: int) -> str:
        return f"a context of order {width + 1} has {width} words"

    def _rows(self, base: MemoryBlock) -> Rows[MemoryBlock]:
        return Rows(base, len(self), self._length, 1, MemoryBlock.of(self._starts))
