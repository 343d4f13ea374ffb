"""Turns lists of synapses and neurons into the circuit that the simulators run."""

from typing import Any, NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.spiking.job import SYNAPSE, WORD, Circuit, ring_slots
from april_bp.core.errors import DataError
from april_bp.core.machine import require_memory
from april_bp.spiking import arguments
from april_bp.spiking.arguments import MAX_DELAY, MAX_PERIOD, MAX_SYNAPSES, each

SUM_BITS = 31  # of a ring's int32, without the sign
EXACT_QUANTUM = 1 / 64  # weights that are multiples of it are never rounded
SMALLEST_TOTAL = 2.0**-200  # keeps a quantum far from the subnormals
BYTES_PER_SYNAPSE, BYTES_PER_NEURON = 60, 120  # at the peak, while the circuit is built


class Synapses(NamedTuple):
    pre: HostArray
    post: HostArray
    weight: HostArray
    delay: HostArray

    @classmethod
    def checked(cls, neurons: int, pre: Any, post: Any, weight: Any, delay: Any) -> "Synapses":
        sources = arguments.indices("pre", pre, neurons)
        if len(sources) > MAX_SYNAPSES:
            raise DataError(f"there are {len(sources):,} synapses; the limit is {MAX_SYNAPSES:,}")
        others = {
            "post": arguments.indices("post", post, neurons),
            "weight": arguments.real("weight", weight),
            "delay": arguments.whole("delay", delay, 1, MAX_DELAY),
        }
        return cls(sources, *(each(*item, len(sources), "pre has") for item in others.items()))


class Neurons(NamedTuple):
    threshold: HostArray
    gain: HostArray
    leak: HostArray
    refractory: HostArray

    @classmethod
    def checked(cls, count: int, threshold: Any, gain: Any, leak: Any, rest: Any) -> "Neurons":
        arrays = {
            "threshold": arguments.real("threshold", threshold, -np.inf, np.inf),
            "gain": arguments.real("gain", gain),
            "leak": arguments.real("leak", leak, 0, 1),
            "refractory": arguments.whole("refractory", rest, 0, MAX_PERIOD),
        }
        counted = "the number of neurons is"
        return cls(*(each(name, given.copy(), count, counted) for name, given in arrays.items()))


def wire(neurons: Neurons, synapses: Synapses) -> tuple[Circuit, HostArray]:
    """Return the circuit at rest, and each neuron's quantum."""
    count, longest = len(neurons.gain), int(synapses.delay.max(initial=1))
    padded, slots = -(-count // WORD) * WORD, ring_slots(longest)
    require_memory(
        (BYTES_PER_NEURON + 4 * slots) * padded + BYTES_PER_SYNAPSE * len(synapses.pre),
        f"a network of {count:,} neurons and {len(synapses.pre):,} synapses, "
        f"with delays up to {longest:,},",
    )

    def block(values: HostArray, padding: float = 0) -> MemoryBlock:
        return MemoryBlock.of(np.pad(values, (0, padded - count), constant_values=padding))

    quanta, quantum = _quantize(synapses, count)
    order = np.argsort(synapses.pre.astype(np.int64) * count + synapses.post)
    records = np.empty(len(order), SYNAPSE)
    for field, values in ("target", synapses.post), ("delay", synapses.delay), ("weight", quanta):
        records[field] = values[order]
    first = np.zeros(padded + 1, np.int32)
    np.cumsum(np.bincount(synapses.pre, minlength=padded), out=first[1:])
    rests = neurons.refractory.any()
    circuit = Circuit(
        first=MemoryBlock.of(first),
        synapses=MemoryBlock.of(records),
        threshold=block(neurons.threshold, np.inf),
        gain=block(neurons.gain * quantum),
        value=MemoryBlock((padded,), np.float64),
        period=MemoryBlock((padded,), np.int32),
        retention=block(1 - neurons.leak) if neurons.leak.any() else None,
        refractory=block(neurons.refractory) if rests else None,
        wakes=MemoryBlock((padded,), np.int64) if rests else None,
        potential=MemoryBlock((padded,), np.float64),
        ring=MemoryBlock((slots, padded), np.int32),
    )
    return circuit, quantum


def unwire(circuit: Circuit, quantum: HostArray) -> Synapses:
    """List the synapses, with their weights as they were rounded."""
    first, records = circuit.first.read(), circuit.synapses.read()
    pre = np.repeat(np.arange(len(first) - 1, dtype=np.int32), np.diff(first))
    post = records["target"]
    return Synapses(pre, post, records["weight"] * quantum[post], records["delay"])


def _quantize(synapses: Synapses, neurons: int) -> tuple[HostArray, HostArray]:
    """Round each weight to a whole number of its target's quantum.

    That is the smallest power of two at which all the neuron's synapses can deliver at once without
    overflow. Weights that were rounded here come through unchanged, so a saved network goes on
    exactly.
    """
    _, post, weight, _ = synapses
    totals = np.bincount(post, np.abs(weight), neurons)
    quantum = np.ldexp(1.0, np.frexp(np.maximum(totals, SMALLEST_TOTAL))[1] - SUM_BITS)
    quanta = np.rint(weight / quantum[post])
    if (rounded_over := np.bincount(post, np.abs(quanta), neurons) >= 2**SUM_BITS).any():
        quantum[rounded_over] *= 2
        quanta = np.rint(weight / quantum[post])
    if (is_coarse := quantum > EXACT_QUANTUM).any():
        arguments.refuse_any(
            "weight",
            weight,
            is_coarse[post] & (quanta * quantum[post] != weight),
            f"the weights into its neuron add up to {EXACT_QUANTUM * 2**SUM_BITS:,.0f} or more "
            "in size, which would round it too coarsely; scale them down, and the gain up",
        )
    return quanta.astype(np.int32), quantum
