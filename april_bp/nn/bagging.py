"""Nets whose logits are averaged are one net, in which each hidden layer holds theirs abreast."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from april_bp.core.errors import SettingError
from april_bp.nn.layers.base import Layer, Place
from april_bp.nn.layers.dense import Dense
from april_bp.nn.network import MLP
from april_bp.nn.topology import Topology


def bag_topology(member: Topology, count: int) -> Topology:
    if count == 1:
        return member
    if member.tied:
        raise SettingError("nets with a tied output cannot be merged, so they take no folds")
    layers: list[Layer] = []
    width = member.inputs
    for layer in member.layers[:-1]:
        layers.append(layer.abreast(count, width))
        width = layers[-1].outputs
    return Topology((*layers, replace(cast(Dense, member.layers[-1]), inputs=width)))


def merge(members: Sequence[MLP], bag: MLP) -> None:
    """Give `bag` the weights that average its members' logits. No member sees another's units."""
    topology, count = members[0]._topology, len(members)
    weights = [_arrays(member) for member in members]
    whole = [np.zeros(shape, weights[0][0].dtype) for shape in bag._topology.shapes]
    for member, own in enumerate(weights):
        own[-2:] = (array / count for array in own[-2:])
        for array, place, values in zip(whole, _places(topology, member, count), own, strict=True):
            array[place] += values
    bag.set_weights(zip(whole[::2], whole[1::2], strict=True))


def unmerge(bag: MLP, topology: Topology, count: int) -> list[MLP]:
    """Return the members, each with the mean of their output biases, which is all that is left."""
    if count == 1:
        return [bag]
    whole, members = _arrays(bag), [MLP(str(topology)) for _ in range(count)]
    for at, member in enumerate(members):
        own = [array[to] for array, to in zip(whole, _places(topology, at, count), strict=True)]
        if len(topology.layers) > 1:  # else the members shared these weights too
            own[-2] = own[-2] * count
        member.set_weights(zip(own[::2], own[1::2], strict=True))
    return members


def _arrays(net: MLP) -> list[np.ndarray]:
    return [array for pair in net.get_weights() for array in pair]


def _places(topology: Topology, member: int, count: int) -> Iterator[Place]:
    """Yield where each of a member's parameters lies in the bag's."""
    columns = np.arange(topology.inputs)
    for layer in topology.layers[:-1]:
        places, columns = layer.places(member, count, columns)
        yield from places
    yield from (columns, slice(None))  # all members share the outputs
