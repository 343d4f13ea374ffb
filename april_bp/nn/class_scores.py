"""What a softmax says of labelled rows, where a device keeps the logits to itself."""

from collections.abc import Callable

import numpy as np

from april_bp.backends.base import Backend, ClassScoring
from april_bp.backends.memory import Array, HostArray, MemoryBlock
from april_bp.backends.rows import Rows
from april_bp.datasets.shards import Sharded, inputs_for
from april_bp.datasets.source import Source
from april_bp.nn.backprop import ForwardPass
from april_bp.nn.pieces import input_pieces
from april_bp.nn.topology import Topology


class ClassScorer:
    """It keeps its pass over data that stays on the device, since validation comes again."""

    def __init__(self, backend: Backend, scoring: ClassScoring, topology: Topology) -> None:
        self._backend, self._scoring, self._topology = backend, scoring, topology
        self._kept: dict[object, Callable[[], HostArray]] = {}

    def of_labels(self, parameters: MemoryBlock, data: Source) -> HostArray:
        """Return (2, rows): the cross-entropies and likeliest classes, good until the next call."""
        side, dtype, outputs = self._backend.side, self._backend.dtype, self._topology.outputs
        examples, flat = data._examples(outputs, dtype), parameters.read(side)
        if kept := self._kept.get(key := (parameters, examples)):
            return kept()
        self._kept, labels, scores = {}, examples.targets.read(side), np.empty((2, len(data)))
        for rows, inputs in input_pieces(data, outputs, side, dtype):
            score = self._scores(flat, inputs, labels[rows])
            scores[:, rows] = score()
            if inputs.length == len(data) and not isinstance(inputs_for(data, side), Sharded):
                self._kept = {key: score}
        return scores

    def _scores(self, flat: Array, inputs: Rows[Array], labels: Array) -> Callable[[], HostArray]:
        forward = ForwardPass(self._backend, self._topology, flat, inputs)
        return self._scoring(forward.launch, forward.outputs.read(self._backend.side), labels)
