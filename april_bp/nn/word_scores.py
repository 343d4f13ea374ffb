"""What a net with a tied output says of words, without a matrix of rows by words."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from april_bp.backends.base import Backend
from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.rows import matrix_rows
from april_bp.datasets.source import Source
from april_bp.nn.backprop import make_predictor
from april_bp.nn.pieces import Pieces
from april_bp.nn.topology import Topology


class WordScorer:
    """It is good until the parameters change."""

    def __init__(self, backend: Backend, topology: Topology, parameters: MemoryBlock) -> None:
        assert topology.tied is not None
        self._backend, self._softmax = backend, backend.tied_softmax(topology.tied)
        self._project = make_predictor(backend, topology.up_to_projection(), parameters)
        self._weights = topology.word_weights(parameters.read(backend.side))
        self._table, self._bias = topology.word_weights(parameters.read())

    def contexts(self, ids: HostArray) -> tuple[HostArray, HostArray]:
        """Return all that each row's distribution needs: h, and log(the sum of exp(logits))."""
        block = MemoryBlock.of(ids.astype(self._backend.dtype))
        h = self._project(matrix_rows(block.read(self._backend.side)))
        return h, self._softmax.normalize(h, *self._weights)[0]

    def log_probabilities(self, h: HostArray, log_totals: HostArray, ids: HostArray) -> HostArray:
        """Of one word for each row, in float64."""
        logits = np.einsum("ij,ij->i", h, self._table[ids], dtype=np.float64) + self._bias[ids]
        return np.asarray(np.minimum(logits - log_totals, 0))

    def of_targets(self, data: Source) -> Iterator[tuple[HostArray, HostArray]]:
        """Yield the targets' log-probabilities and the likeliest words, some rows at a time."""
        side, dtype, width = self._backend.side, self._backend.dtype, self._table.shape[1]
        for rows, h in Pieces.predicted(data, width, self._project, side, dtype):
            log_totals, likeliest = self._softmax.normalize(h, *self._weights)
            yield self.log_probabilities(h, log_totals, data.y[rows].astype(np.intp)), likeliest
