"""A net's layers, in APRIL's notation ("784 inputs 256 tanh 10 softmax") and in one flat buffer."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np

from april_bp.backends.memory import Array, HostArray
from april_bp.backends.plan import DenseStack, TiedOutput
from april_bp.core import checks, randomness
from april_bp.core.errors import SettingError
from april_bp.nn.layers import LAYERS
from april_bp.nn.layers.base import Layer, parse_width
from april_bp.nn.layers.dense import Dense
from april_bp.nn.layers.embedding import Embedding
from april_bp.nn.layers.recurrent import Recurrent
from april_bp.nn.layers.tied import Tied, tie

EXAMPLE = "784 inputs 256 tanh 10 softmax"


@dataclass(frozen=True)
class Topology:
    """The buffer holds the parameters that decay, layer by layer, and then the others."""

    layers: tuple[Layer, ...]  # the last is dense

    def __str__(self) -> str:
        return " ".join([f"{self.inputs} inputs", *map(str, self.layers)])

    @property
    def inputs(self) -> int:
        return self.layers[0].inputs

    @property
    def outputs(self) -> int:
        return self.layers[-1].outputs

    @property
    def output_activation(self) -> str:
        return cast(Dense, self.layers[-1]).activation

    @property
    def id_count(self) -> int:
        return self.layers[0].id_count

    @property
    def leading_ids(self) -> int | None:
        """How many inputs are ids, where numbers follow them."""
        first = self.layers[0]
        return first.lookups if isinstance(first, Embedding) and first.passed else None

    @property
    def is_recurrent(self) -> bool:
        return isinstance(self.layers[0], Recurrent)

    @property
    def steps(self) -> int:
        return first.steps if isinstance(first := self.layers[0], Recurrent) else 1

    @property
    def tied(self) -> TiedOutput | None:
        return last.shape if isinstance(last := self.layers[-1], Tied) else None

    @property
    def format_version(self) -> int:
        ending = 2 if self.output_activation == "exp" else 1
        return max(ending, *(layer.format_version for layer in self.layers))

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each parameter, in the layers' order."""
        return [parameter.shape for layer in self.layers for parameter in layer.parameters]

    @cached_property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes))

    @cached_property
    def weight_count(self) -> int:
        parameters = (parameter for layer in self.layers for parameter in layer.parameters)
        return sum(math.prod(shape) for shape, decays in parameters if decays)

    @cached_property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)

    @cached_property
    def stack(self) -> DenseStack | None:
        stack: DenseStack | None = DenseStack((self.outputs,), ())
        for layer in reversed(self.layers):
            stack = stack and layer.fused(stack)
        return stack

    def split(self, flat: Array) -> list[list[Array]]:
        """Return each layer's parameters as views of a flat buffer."""
        places, views = {True: 0, False: self.weight_count}, []
        for layer in self.layers:
            own = []
            for shape, decays in layer.parameters:
                start, places[decays] = places[decays], places[decays] + math.prod(shape)
                own.append(flat[start : places[decays]].reshape(shape))
            views.append(own)
        return views

    def initial_parameters(self, seed: int) -> HostArray:
        flat = np.zeros(self.parameter_count, np.float32)
        for index, (layer, weights) in enumerate(zip(self.layers, self.split(flat), strict=True)):
            layer.initialize(weights, randomness.weight_stream(seed, index))
        return flat

    def unrolled(self, width: int) -> Topology:
        """Return the net for rows of so many values, which a recurrent one reads as steps."""
        if not isinstance(first := self.layers[0], Recurrent):
            return self
        steps = width // first.cells.channels
        layers = (e.unrolled(steps) if isinstance(e, Recurrent) else e for e in self.layers)
        return Topology(tuple(layers))

    def up_to_logits(self) -> Topology:
        """Return the same net without its output activation."""
        head = replace(cast(Dense, self.layers[-1]), activation="linear")
        return Topology((*self.layers[:-1], head))

    def up_to_projection(self) -> Topology:
        """Return the net without any tied softmax. The rest lies where it does in our buffer."""
        *before, last = self.layers
        return Topology((*before, last.projection)) if isinstance(last, Tied) else self

    def word_weights(self, flat: Array) -> tuple[Array, Array]:
        """Return the table and the bias of a tied softmax."""
        views = self.split(flat)
        return views[0][0], views[-1][-1]


def parse_topology(text: str) -> Topology:
    """Read a topology, or say which word of it is wrong."""
    if not isinstance(text, str):
        raise SettingError(f"a topology is a string such as {EXAMPLE!r}, not {text!r}")
    try:
        return _parse(text.lower().split())
    except SettingError as error:
        raise SettingError(f"in the topology {text!r}: {error}") from None


def _parse(words: list[str]) -> Topology:
    if len(words) < 2 or words[1] != "inputs":
        raise SettingError(f"it must start with a number and the word 'inputs', as in {EXAMPLE!r}")
    width, layers = parse_width(words[0]), []
    for size, name in zip(words[2::2], words[3::2], strict=False):
        if name not in LAYERS and not size[0].isdigit():
            parse_width(size)  # a width is missing, so the words have changed places
        kind = LAYERS[checks.choice("layer or activation", name, LAYERS)]
        layers.append(kind.parse(width, size, name))
        if len(layers[-1].parameters) % 2:
            raise TypeError(f"{kind.__name__}'s parameters must be pairs; NO_BIAS completes one")
        width = layers[-1].outputs
    if len(words) % 2:
        raise SettingError(f"the last layer, of {parse_width(words[-1])} units, has no activation")
    if not layers:
        raise SettingError(f"no layer follows the inputs, as two do in {EXAMPLE!r}")
    for name in ("softmax", "exp"):
        if name in words[:-1]:
            raise SettingError(f"{name} can only be the last layer's activation")
    if words[-1] == "softmax" and width == 1:
        raise SettingError("softmax over one output is always 1; use '1 logistic' or '2 softmax'")
    if not isinstance(layers[-1], Dense):
        raise SettingError(f"a net ends in a dense layer, such as '10 softmax', not in {words[-1]}")
    for layer in layers[1:]:
        if layer.id_count:
            raise SettingError(f"{str(layer)!r} reads ids, so it must follow the inputs directly")
    for index, (before, layer) in enumerate(pairwise(layers)):
        if isinstance(layer, Recurrent):
            if not isinstance(before, Recurrent):
                raise SettingError(
                    f"{str(layer)!r} reads steps, so it must follow the inputs or another "
                    f"recurrent layer, and not {str(before)!r}"
                )
            layers[index] = replace(before, is_inner=True)
    return Topology(tie(layers))
