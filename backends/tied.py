"""A softmax that is tied to an embedding: logits = h @ table' + bias, with a logit for each word.

Over many words, training may sample it. The words, commonest first, are cut into strata that grow
with their rank. A step takes its bunch's targets, and one word at random from each stratum, which
stands for all of that stratum: log(its size) is added to the word's logit. The sum of exp over
these candidates is then an unbiased estimate of the sum over all words. Nothing else is sampled:
evaluation and prediction sum over all words.
"""

from __future__ import annotations

from bisect import bisect_left
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from . import formulas
from .memory import Array, HostArray, MemoryBlock
from .plan import Bunches, Examples, TiedOutput

if TYPE_CHECKING:
    from .base import Backend

Pair: TypeAlias = tuple[Array, Array]  # for the table, and for the words' bias
NEVER = -1e30  # the bias of a candidate that does not count


@cache
def strata_edges(words: int, most: int) -> tuple[int, ...]:
    """Cut the ids into at most so many strata, if possible: first single words, then pairs, ..."""

    def edges(singles: int) -> list[int]:
        found = [0]
        while found[-1] < words:
            found.append(min(words, found[-1] + 1 + found[-1] // singles))
        return found

    fitting = bisect_left(range(1, most + 1), True, key=lambda n: len(edges(n)) > most + 1)
    return tuple(edges(max(1, fitting)))


class Candidates(NamedTuple):
    """A step's words: one of each stratum, then each row's target. A word counts only once."""

    ids: Array  # (candidates,) int32, with -1 for those that do not count
    rows: Array  # (candidates, width) of the table
    bias: Array  # (candidates,)
    labels: Array  # (bunch,) int32: the candidate that is each row's target
    row_gradients: Array
    bias_gradients: Array


class TiedSoftmax:
    """What a backend does for such an output beside its products. Here NumPy does it."""

    normalized_at_once = 1 << 21  # logits

    def __init__(self, backend: Backend, shape: TiedOutput) -> None:
        self.backend, self.shape = backend, shape
        self.edges = MemoryBlock.of(np.array(shape.strata or [0], np.int32)).read(backend.side)

    def normalize(self, h: HostArray, table: Array, bias: Array) -> tuple[HostArray, HostArray]:
        """Return each row's log(the sum of exp(logits)), and its likeliest word."""
        backend, at_once = self.backend, max(16, self.normalized_at_once // len(table))
        features = MemoryBlock.of(h).read(backend.side)
        logits = self.buffer(min(at_once, len(h)), len(table))
        results = MemoryBlock((len(h),), backend.dtype), MemoryBlock((len(h),), np.int32)
        log_totals, likeliest = (block.write(backend.side) for block in results)
        with backend.active():
            for start in range(0, len(h), at_once):
                rows = slice(start, start + at_once)
                part = logits[: len(features[rows])]
                backend.gemm(features[rows], table, part, transpose="b")
                self._log_totals(part, bias, log_totals[rows], likeliest[rows])
        return results[0].read(), results[1].read()

    def _log_totals(self, values: Array, bias: Array, log_totals: Array, likeliest: Array) -> None:
        values += bias
        likeliest[...] = values.argmax(axis=1)
        peaks = values[np.arange(len(values)), likeliest]
        values -= peaks[:, None]
        log_totals[...] = peaks + np.log(np.exp(values, out=values).sum(axis=1))

    def draw(
        self, table: Array, bias: Array, targets: Array, bunch: Bunches, out: Candidates
    ) -> None:
        """Write a step's ids, rows, bias and labels."""
        targets, sizes = targets[bunch.order], np.diff(self.edges)
        drawn = self.edges[:-1] + formulas.drawn_words(bunch.steps[0], sizes)
        _, firsts, places = np.unique(targets, return_index=True, return_inverse=True)
        out.labels[...] = len(sizes) + firsts[places]
        counts = np.r_[~np.isin(drawn, targets), firsts[places] == np.arange(len(targets))]
        ids, log_sizes = np.r_[drawn, targets], np.r_[np.log(sizes), np.zeros(len(targets))]
        out.ids[...], out.rows[...] = np.where(counts, ids, -1), table[ids]
        out.bias[...] = np.where(counts, bias[ids] + log_sizes, NEVER)

    def delta(
        self, values: Array, bias: Array, labels: Array, examples: Examples[Array], bunch: Bunches
    ) -> None:
        """As `Backend.output_delta`, for cross-entropy. `labels` may replace the bunch's own."""
        own = np.arange(len(values)), examples.targets[bunch.order] if labels is None else labels
        weights = 1 if examples.weights is None else examples.weights[bunch.order]
        values += bias
        values -= values.max(axis=1, keepdims=True)
        logits = values[own]
        totals = np.exp(values, out=values).sum(axis=1)
        bunch.losses[...] = weights * (np.log(totals) - logits)
        values *= (weights / totals)[:, None]
        values[own] -= weights

    def spread(self, candidates: Candidates, table_gradient: Array, bias_gradient: Array) -> None:
        """Give the candidates' gradients to their words."""
        counts = candidates.ids >= 0
        table_gradient[candidates.ids[counts]] = candidates.row_gradients[counts]
        bias_gradient[candidates.ids[counts]] = candidates.bias_gradients[counts]

    def buffer(self, *shape: int, dtype: type | None = None) -> Array:
        return MemoryBlock(shape, dtype or self.backend.dtype).write(self.backend.side)


class TiedLoss:
    """The loss of bunches of up to `rows`, and its gradients, over buffers made beforehand."""

    line_multiple = 1  # of the distance between two rows of logits

    def __init__(self, softmax: TiedSoftmax, rows: int) -> None:
        self._softmax, self._backend, buffer = softmax, softmax.backend, softmax.buffer
        count, width = softmax.shape.candidates(rows), softmax.shape.width
        self._logits = buffer(rows * (count + -count % self.line_multiple))
        self._ones = MemoryBlock.of(np.ones(rows, self._backend.dtype)).read(self._backend.side)
        self._drawn = softmax.shape.strata and Candidates(
            *(buffer(count, dtype=np.int32), buffer(count, width), buffer(count)),
            *(buffer(rows, dtype=np.int32), buffer(count, width), buffer(count)),
        )

    def choose(self, weights: Pair, gradients: Pair, targets: Array, bunch: Bunches) -> Candidates:
        """Return a step's words. If they are drawn, the gradients start from zero."""
        if not self._drawn:
            return Candidates(None, *weights, None, *gradients)
        rows = len(bunch.order)
        words = Candidates(*(each[: self._softmax.shape.candidates(rows)] for each in self._drawn))
        words = words._replace(labels=words.labels[:rows])
        self._softmax.draw(*weights, targets, bunch, words)
        for gradient in gradients:
            gradient.fill(0)
        return words

    def backward(
        self,
        h: Array,
        dh: Array,
        words: Candidates,
        gradients: Pair,
        examples: Examples[Array],
        bunch: Bunches,
    ) -> None:
        """Write the losses, and the gradients of the table, the bias and h."""
        softmax, rows, count = self._softmax, len(h), len(words.rows)
        pitch = count + -count % self.line_multiple
        logits = self._logits[: rows * pitch].reshape(rows, pitch)[:, :count]
        self._find_logits(h, words, logits)
        softmax.delta(logits, words.bias, words.labels, examples, bunch)
        with self._aside():
            self._find_word_gradients(h, words, logits)
            if self._drawn:
                softmax.spread(words, *gradients)
        self._find_input_gradient(words, logits, dh)

    def _find_logits(self, h: Array, words: Candidates, logits: Array) -> None:
        self._backend.gemm(h, words.rows, logits, transpose="b")

    def _aside(self) -> AbstractContextManager[None]:
        """Surround what h's gradient need not wait for. Here it does, so `dh` may be `h`."""
        return nullcontext()

    def _find_word_gradients(self, h: Array, words: Candidates, delta: Array) -> None:
        self._backend.gemm(delta, h, words.row_gradients, transpose="a")
        self._backend.gemv(delta, self._ones[: len(h)], words.bias_gradients, transpose=True)

    def _find_input_gradient(self, words: Candidates, delta: Array, dh: Array) -> None:
        self._backend.gemm(delta, words.rows, dh)
