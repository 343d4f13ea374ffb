"""What the trainer hands a backend: the plan of a run, and stretches of steps to carry out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .memory import HOST, Array, HostArray, MemoryBlock, Side

UPDATE_ROWS = 8  # an update costs about as much as this many rows

Buffer = TypeVar("Buffer")


@dataclass(frozen=True)
class Layers:
    """The shape of a net, and the place of each parameter in its one flat buffer.

    The buffer holds every layer's (inputs, outputs) weights in order, and then every layer's
    biases, so that whatever decays is one contiguous range.
    """

    widths: tuple[int, ...]  # the inputs, then each layer's outputs
    activations: tuple[str, ...]  # one for each layer

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    @cached_property
    def weight_count(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.shapes)

    @cached_property
    def parameter_count(self) -> int:
        return self.weight_count + sum(self.widths[1:])

    def step_work(self, bunch_size: int) -> int:
        """Measure a step in a forward pass's multiply-adds."""
        return self.weight_count * (bunch_size + UPDATE_ROWS)

    def split(self, flat: Array) -> list[tuple[Array, Array]]:
        """Return each layer's (W, b) as views of a flat buffer."""
        pairs = []
        weights_at, biases_at = 0, self.weight_count
        for inputs, outputs in self.shapes:
            weights = flat[weights_at : weights_at + inputs * outputs].reshape(inputs, outputs)
            pairs.append((weights, flat[biases_at : biases_at + outputs]))
            weights_at += inputs * outputs
            biases_at += outputs
        return pairs

    def up_to_logits(self) -> Layers:
        """Return the same net without its output activation."""
        return replace(self, activations=(*self.activations[:-1], "linear"))


@dataclass(frozen=True)
class Plan:
    """All that stays the same from one step of a run to the next."""

    layers: Layers
    loss: str  # a name in formulas.LOSSES
    rule: str  # a name in formulas.RULES
    bunch_size: int
    dropout: tuple[float, ...]  # one rate for each hidden layer
    input_noise: float = 0.0
    label_smoothing: float = 0.0


# What a step's update needs; formulas.py shows how each rule uses them.
COEFFICIENTS = (
    "gradient_scale",
    "l2",
    "rate",
    "decay",
    "momentum",
    "square_share",
    "correction",
    "epsilon",
)


@cache
def step_dtype(real: np.dtype[Any]) -> np.dtype[np.void]:
    """Return the record of one step. With float32 it is `struct Step` of formulas.h.

    The host works out schedules and bias corrections in float64 for a whole stretch at once.
    Kernels only read records, so they know nothing of schedules, and a graph can be replayed.
    """
    counters = [("position", "u4"), ("rows", "i4"), ("noise_key", "u4"), ("padding", "u4")]
    return np.dtype(counters + [(name, real.str) for name in COEFFICIENTS])


class Examples(NamedTuple, Generic[Buffer]):
    """A data set as the kernels read it: in memory blocks, or in their arrays on one side."""

    inputs: Buffer  # (rows, inputs)
    targets: Buffer  # (rows, outputs), or (rows,) int32 class labels
    weights: Buffer | None  # (rows,), with mean 1

    def read(self: Examples[Any], side: Side = HOST) -> Examples[Array]:
        return Examples(*(block and block.read(side) for block in self))


class Bunches(NamedTuple):
    """Consecutive bunches, or just one, on a backend's side."""

    order: Array  # (rows,) int32: the rows to visit
    steps: Array  # (bunches,) of step_dtype
    losses: Array  # (rows,): where each row's loss goes

    def part(self, first: int, count: int, size: int) -> Bunches:
        rows = slice(first * size, (first + count) * size)
        return Bunches(self.order[rows], self.steps[first : first + count], self.losses[rows])


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of one epoch. Every bunch but the last is full."""

    parameters: MemoryBlock  # (parameter_count,)
    state: MemoryBlock  # (the rule's slots, parameter_count)
    examples: Examples[MemoryBlock]
    order: HostArray  # (rows,) int32: the rows to visit
    steps: HostArray  # (steps,) of step_dtype
    # A runner that would only wait for a device calls this, once all the steps are queued.
    meanwhile: Callable[[], object] = lambda: None
