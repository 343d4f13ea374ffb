"""Network: integrate-and-fire neurons, their synapses, and their state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.backends.spiking import choice
from april_bp.backends.spiking.job import WORD, Stretch
from april_bp.core import checks
from april_bp.core.errors import DataError
from april_bp.core.files import PathLike
from april_bp.core.interrupts import HeldSignals
from april_bp.core.machine import require_memory
from april_bp.core.storage import load_tensors, naming_damage, save_tensors
from april_bp.spiking import arguments
from april_bp.spiking.activity import Activity
from april_bp.spiking.arguments import MAX_NEURONS, MAX_PERIOD, MAX_STEP, each
from april_bp.spiking.rasters import to_raster
from april_bp.spiking.recorder import Piece, Recorder
from april_bp.spiking.wiring import BYTES_PER_NEURON, SUM_BITS, Neurons, Synapses, unwire, wire

KIND, FORMAT_VERSION = "spiking network", 1


class Network:
    """Synapse k leads from neuron `pre[k]` to `post[k]`. Potentials start at 0. In step t:

    1. Each driven neuron gains its value if t is a multiple of its period.
    2. Each neuron at or above its threshold fires, and its potential becomes 0. Each of its
       synapses delivers its weight at step t + delay.
    3. Each neuron loses the share `leak` of its potential, gains `gain` times the sum of what
       arrives at step t, and is then clamped at 0 from below.

    A neuron that fires at step t sits out the next `refractory` steps: it stays at 0 until it takes
    in what arrives at step t + refractory. `weight` and `delay` are one number or one for each
    synapse; `threshold`, `gain`, `leak` and `refractory` are one number or one for each neuron.
    """

    _step: int
    _given_times: HostArray  # of the spikes from `fire_at` that are still to come, in order
    _given_neurons: HostArray

    def __init__(
        self,
        neurons: int,
        *,
        pre: Any,
        post: Any,
        weight: Any,
        delay: Any = 1,
        threshold: Any = 1.0,
        gain: Any = 1.0,
        leak: Any = 0.0,
        refractory: Any = 0,
        backend: str = "auto",
        threads: int | None = None,
        device: int | str = "auto",
    ) -> None:
        self._count = count = checks.whole_number("neurons", neurons, 1, MAX_NEURONS)
        require_memory(BYTES_PER_NEURON * count, f"a network of {count:,} neurons")
        backend = checks.choice("backend", backend, choice.NAMES)
        threads = None if threads is None else checks.whole_number("threads", threads, 1, 1024)
        device = checks.device("device", device)
        self._placement = {"backend": backend, "threads": threads, "device": device}
        self._neurons = Neurons.checked(count, threshold, gain, leak, refractory)
        synapses = Synapses.checked(count, pre, post, weight, delay)
        self._backend = choice.resolve(backend, count + len(synapses.pre), device)
        self._simulator = choice.open_simulator(self._backend, count, threads, device)
        self._circuit, self._quantum = wire(self._neurons, synapses)
        self.reset()

    @property
    def backend(self) -> str:
        return self._backend

    @property
    def step(self) -> int:
        """The number of steps taken, which is also the next one's t."""
        return self._step

    @property
    def potentials(self) -> HostArray:
        """A copy of each neuron's potential."""
        return np.array(self._circuit.potential.read()[: self._count])

    def __repr__(self) -> str:
        sizes = f"{self._count:,} neurons and {self._circuit.synapses.shape[0]:,} synapses"
        return f"<Network of {sizes}, at step {self._step:,}, on {self._backend}>"

    def drive(self, neurons: Any, value: Any, period: Any = 1) -> None:
        """Give `value` to these neurons every `period` steps, in place of their earlier drive."""
        driven = arguments.indices("neurons", neurons, self._count)
        arguments.refuse_repeats("neurons", driven)
        values = each("value", arguments.real("value", value), len(driven), "neurons has")
        periods = arguments.whole("period", period, 1, MAX_PERIOD)
        periods = each("period", periods, len(driven), "neurons has")
        self._circuit.value.modify()[driven] = values
        self._circuit.period.modify()[driven] = np.where(values == 0, 0, periods)

    def fire_at(self, neurons: Any, times: Any) -> None:
        """Make `neurons[k]` fire at step `times[k]`, whatever its state. One may be a number."""
        sources = arguments.indices("neurons", neurons, self._count)
        steps = arguments.future("times", times, self._step)
        if np.ndim(neurons) == 0:
            sources = np.repeat(sources, steps.size)
        steps = each("times", steps, len(sources), "neurons has")
        steps = np.concatenate([self._given_times, steps])
        order = np.argsort(steps, kind="stable")
        self._given_times = steps[order]
        self._given_neurons = np.concatenate([self._given_neurons, sources])[order]

    def reset(self) -> None:
        """Go back to step 0, with potentials at 0 and no spike under way or given. Drives stay."""
        circuit = self._circuit
        circuit.potential, circuit.ring = _zeros_like(circuit.potential), _zeros_like(circuit.ring)
        circuit.wakes = circuit.wakes and _zeros_like(circuit.wakes)
        self._given_times, self._given_neurons = np.empty(0, np.int64), np.empty(0, np.int32)
        self._step = 0

    def run(self, steps: int, record: bool = False, watch: Any = None) -> Activity:
        """Take `steps` more steps. `record` keeps each spike, and `watch` some potentials.

        Ctrl-C leaves the network between two steps, from where it goes on exactly.
        """
        recorder = self._recorder(steps, record, watch)
        with HeldSignals() as signals:
            while recorder.taken < recorder.steps:
                self._advance(recorder)
                signals.deliver()
        return recorder.activity()

    def save(self, path: PathLike) -> None:
        """Write the network and its state as a safetensors file, atomically."""
        save_tensors(path, KIND, FORMAT_VERSION, self._tensors(), {"step": self._step})

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._tensors(), self._step, self._placement)

    def _recorder(self, steps: int, record: bool, watch: Any) -> Recorder:
        steps = checks.whole_number("steps", steps, maximum=MAX_STEP - self._step)
        if watch is not None:
            watch = arguments.indices("watch", watch, self._count)
            arguments.refuse_repeats("watch", watch)
        return Recorder(self._count, self._step, steps, checks.flag("record", record), watch)

    def _advance(self, recorder: Recorder) -> Piece:
        """Take one stretch. The caller holds signals back meanwhile."""
        stretch = recorder.next_stretch(has_given=len(self._given_times) > 0)
        stretch.given = self._given_raster(stretch)
        taken = self._simulator.run(self._circuit, stretch)
        self._step += taken
        past = np.searchsorted(self._given_times, self._step)
        self._given_times, self._given_neurons = (
            self._given_times[past:],
            self._given_neurons[past:],
        )
        return recorder.take_in(stretch, taken)

    def _given_raster(self, stretch: Stretch) -> MemoryBlock | None:
        if not (due := np.searchsorted(self._given_times, stretch.start + stretch.steps)):
            return None
        rows, shape = self._given_times[:due] - stretch.start, (stretch.steps, self._words)
        return MemoryBlock.of(to_raster(rows, self._given_neurons[:due], shape))

    @property
    def _is_at_rest(self) -> bool:
        """Whether no neuron can ever fire, as things stand."""
        circuit = self._circuit
        has_input = len(self._given_times) or circuit.period.read().any()
        is_ready = (self.potentials >= self._neurons.threshold).any()
        return not (has_input or is_ready or circuit.ring.read().any())

    @property
    def _words(self) -> int:
        return self._circuit.potential.shape[0] // WORD

    def _tensors(self) -> dict[str, HostArray]:
        """Describe the network in its user's terms, whatever the simulators make of them."""
        circuit, ring = self._circuit, self._circuit.ring.read()
        driven = np.flatnonzero(circuit.period.read())
        slots, targets = np.nonzero(ring)
        return {
            **unwire(circuit, self._quantum)._asdict(),
            **self._neurons._asdict(),
            "driven": driven,
            "value": circuit.value.read()[driven],
            "period": circuit.period.read()[driven],
            "given_neurons": self._given_neurons,
            "given_times": self._given_times,
            "potential": self.potentials,
            "wakes": circuit.wakes.read()[: self._count] if circuit.wakes else np.zeros(0, int),
            "arrival_neurons": targets,
            "arrival_times": self._step + (slots - self._step) % len(ring),
            "arrival_sums": ring[slots, targets] * self._quantum[targets],
        }

    def _take_state(self, tensors: Mapping[str, HostArray], step: int) -> None:
        circuit, count = self._circuit, self._count
        self._step = checks.whole_number("step", step, maximum=MAX_STEP)
        self.drive(tensors["driven"], tensors["value"], tensors["period"])
        self.fire_at(tensors["given_neurons"], tensors["given_times"])
        potential = arguments.real("potential", tensors["potential"], 0, np.finfo(float).max)
        circuit.potential.modify()[:count] = potential
        if circuit.wakes:
            last = step + MAX_PERIOD
            circuit.wakes.modify()[:count] = arguments.whole("wakes", tensors["wakes"], 0, last)
        ring, most = circuit.ring.modify(), 2**SUM_BITS - 1
        targets = arguments.indices("arrival_neurons", tensors["arrival_neurons"], count)
        times = arguments.whole("arrival_times", tensors["arrival_times"], step, step + len(ring))
        quanta = tensors["arrival_sums"] / self._quantum[targets]
        ring[times % len(ring), targets] = arguments.whole("arrival_sums", quanta, -most, most)


def load(
    path: PathLike, backend: str = "auto", threads: int | None = None, device: int | str = "auto"
) -> Network:
    """Open a saved network, on any backend. It goes on exactly where it stopped."""
    tensors, settings = load_tensors(path, KIND, FORMAT_VERSION)
    placement = {"backend": backend, "threads": threads, "device": device}
    try:
        return _restore(tensors, settings.get("step"), placement)
    except (DataError, KeyError, TypeError):
        with naming_damage(path):
            raise


def _restore(tensors: Mapping[str, HostArray], step: Any, placement: Mapping[str, Any]) -> Network:
    described = {name: tensors[name] for name in (*Synapses._fields, *Neurons._fields)}
    network = Network(len(tensors["potential"]), **{**described, **placement})
    network._take_state(tensors, step)
    return network


def _zeros_like(block: MemoryBlock) -> MemoryBlock:
    return MemoryBlock(block.shape, block.dtype)
