"""N-grams as the rows of a matrix of ids, and the model that only counts them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.datasets.source import FLOAT32, Source

ROWS_AT_ONCE = 1 << 21
MOST_GRAMS = 1 << 22  # that are counted; a model's file holds them


def grams_of(data: Source, order: int, rows: slice = slice(None)) -> HostArray:
    """Return (rows, order): the last words of each context, and then its target."""
    contexts = data._inputs(FLOAT32).read().take(rows)
    last = contexts[:, contexts.shape[1] + 1 - order :]
    return np.concatenate([last, data.y[rows, None]], axis=1, dtype=np.int32, casting="unsafe")


def distinct(grams: HostArray) -> tuple[HostArray, HostArray]:
    """Return the distinct rows in sorted order, and each row's place among them.

    np.unique(axis=0) does the same by comparing bytes, many times slower.
    """
    keys, base, bound = np.zeros(len(grams), np.int64), int(grams.max(initial=0)) + 1, 1
    for column in grams.T:
        if bound * base >= 2**63:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, bound = keys * base + column, bound * base
    found, places = np.unique(keys, return_inverse=True)
    rows = np.empty(len(found), np.intp)
    rows[places] = np.arange(len(grams))
    return grams[rows], places


@dataclass(frozen=True)
class KneserNey:
    """Interpolated Kneser-Ney with three discounts, as Chen and Goodman modified it.

    p(w | h) = (count(h w) - discount + (the discounts after h) p(w | h')) / count(h)

    h' is h without its first word. Below the highest order, an n-gram's count is the number of
    distinct words that it has followed.
    """

    grams: HostArray  # (distinct n-grams, order)
    counts: HostArray
    words: int
    end: int  # the id that fills a context before its sentence

    @classmethod
    def counted(cls, data: Source, order: int, words: int, end: int) -> Self:
        """Where the distinct n-grams are too many, the order falls."""
        grams, counts = np.zeros((0, order), np.int32), np.zeros(0)
        for start in range(0, len(data), ROWS_AT_ONCE):
            new = grams_of(data, grams.shape[1], slice(start, start + ROWS_AT_ONCE))
            grams, counts = _merged(np.r_[grams, new], np.r_[counts, np.ones(len(new))])
            while len(grams) > MOST_GRAMS and grams.shape[1] > 1:
                grams, counts = _merged(grams[:, 1:], counts)
        narrow = grams.astype(np.min_scalar_type(words))
        return cls(narrow, counts.astype(np.min_scalar_type(int(counts.max()))), words, end)

    @property
    def order(self) -> int:
        return int(self.grams.shape[1])

    def log_probabilities(self, grams: HostArray) -> HostArray:
        """Of the last word of each row, which is at least as long as the order."""
        shares = np.full(len(grams), 1 / self.words)
        for known, counts in self._orders:
            both, discounts = (
                np.concatenate([known, grams[:, -known.shape[1] :]]),
                _discounts(counts),
            )
            contexts = distinct(both[:, :-1])[1]
            total, left = _sums(contexts, counts), _sums(contexts, discounts)
            own = _sums(distinct(both)[1], counts - discounts)
            np.divide(own + left * shares, total, out=shares, where=total > 0)
        return np.asarray(np.log(shares))

    @cached_property
    def _orders(self) -> list[tuple[HostArray, HostArray]]:
        """The n-grams and their counts, from single words up."""
        grams, counts = self.grams.astype(np.int32), self.counts.astype(np.float64)
        orders = [(grams, counts)]
        for length in range(self.order - 1, 0, -1):
            # A sentence's start follows nothing, so it keeps its plain count.
            is_start = (grams[:, 1] == self.end) & (length > 1)
            grams, counts = _merged(grams[:, 1:], np.where(is_start, counts, 1))
            orders.insert(0, (grams, counts))
        return orders


def _merged(grams: HostArray, counts: HostArray) -> tuple[HostArray, HostArray]:
    """Return the distinct rows, and the sum of each one's counts."""
    grams, places = distinct(grams)
    return grams, np.bincount(places, counts)


def _sums(places: HostArray, values: HostArray) -> HostArray:
    """The values belong to the first places. Return their sum at each of the others."""
    return np.bincount(places[: len(values)], values, len(places))[places[len(values) :]]


def _discounts(counts: HostArray) -> HostArray:
    """Estimate them from how many n-grams occur once, twice and so on, if there are such."""
    often, times = np.bincount(np.minimum(counts, 5).astype(np.intp), minlength=5), np.arange(1, 4)
    discounts = times / 2
    if often[1:5].all():
        ratio = often[1] / (often[1] + 2 * often[2])
        discounts = np.clip(times - (times + 1) * ratio * often[2:5] / often[1:4], 0.1, times)
    return np.asarray(discounts[np.minimum(counts, 3).astype(np.intp) - 1])
