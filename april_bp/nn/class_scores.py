"""What a softmax says of labelled rows, where a device keeps the logits to itself."""

from collections.abc import Callable, Hashable
from typing import TypeAlias

import numpy as np

from april_bp.backends.base import Backend, ClassScoring
from april_bp.backends.memory import Array, HostArray, MemoryBlock
from april_bp.backends.rows import Rows
from april_bp.datasets.shards import Sharded, inputs_for
from april_bp.datasets.source import Source
from april_bp.nn.backprop import ForwardPass
from april_bp.nn.pieces import input_pieces
from april_bp.nn.topology import Topology

# At most one pass, by all that it reads. It holds that data and its buffers on the device.
KeptPass: TypeAlias = dict[Hashable, Callable[[], HostArray]]


def class_scores(
    backend: Backend,
    scoring: ClassScoring,
    topology: Topology,
    parameters: MemoryBlock,
    data: Source,
    kept: KeptPass,
) -> HostArray:
    """Return (2, rows): the cross-entropies and likeliest classes, good until the next call."""
    side, dtype = backend.side, backend.dtype
    examples, flat = data._examples(topology.outputs, dtype), parameters.read(side)
    if (key := (parameters, examples)) in kept:
        return kept[key]()
    kept.clear()
    # Shards are made anew each time, and a recurrent net's buffers are too large to keep.
    may_keep = not (isinstance(inputs_for(data, side), Sharded) or topology.is_recurrent)

    def score(inputs: Rows[Array], labels: Array) -> HostArray:
        forward = ForwardPass(backend, topology, flat, inputs)
        scores = scoring(forward.launch, forward.outputs.read(side), labels)
        if may_keep and inputs.length == len(data):
            kept[key] = scores
        return scores()

    labels, result = examples.targets.read(side), np.empty((2, len(data)))
    for rows, inputs in input_pieces(data, topology.outputs, side, dtype):
        result[:, rows] = score(inputs, labels[rows])
    return result
