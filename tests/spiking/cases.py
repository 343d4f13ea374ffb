"""Networks to test with, and the model written out once more, with no ring and no rounding."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

import april_bp as ab


@dataclass(frozen=True)
class Case:
    neurons: int
    arrays: dict
    drive: tuple
    given: tuple = field(default=([], []))
    steps: int = 121

    def build(self, backend, **placement):
        net = ab.spiking.Network(self.neurons, **self.arrays, backend=backend, **placement)
        net.drive(*self.drive)
        net.fire_at(*self.given)
        return net

    def but(self, **arrays):
        return replace(self, arrays=self.arrays | arrays)

    def expected(self):
        """Return the (2, spikes) times and neurons, and the (steps, neurons) potentials."""
        arrays = {"gain": 1, "leak": 0, "refractory": 0} | self.arrays
        pre, post, weight, delay = (arrays[name] for name in ("pre", "post", "weight", "delay"))
        driven, value, period = self.drive
        potential, rest = np.zeros(self.neurons), np.zeros(self.neurons, int)
        arrivals = defaultdict(lambda: np.zeros(self.neurons))
        spikes, potentials = [], []
        for step in range(self.steps):
            potential[driven] += value * (step % period == 0)
            potential[rest > 0] = 0
            fires = (potential >= arrays["threshold"]) & (rest == 0)
            fires[np.array(self.given[0], int)[np.equal(self.given[1], step)]] = True
            potential[fires] = 0
            rest = np.where(fires, arrays["refractory"], np.maximum(rest - 1, 0))
            sent = np.flatnonzero(fires[pre])
            for wait in np.unique(delay[sent]):
                due = sent[delay[sent] == wait]
                arrivals[step + wait] += np.bincount(post[due], weight[due], self.neurons)
            potential = potential * (1 - arrays["leak"]) + arrays["gain"] * arrivals.pop(step, 0)
            potential = np.where((rest > 0) | (potential < 0), 0, potential)
            spikes += [(step, neuron) for neuron in np.flatnonzero(fires)]
            potentials.append(potential.copy())
        return np.array(spikes).T, np.array(potentials)


def random_case(neurons, synapses, longest=7, steps=121):
    random = np.random.default_rng(neurons)
    arrays = {
        "pre": random.integers(neurons, size=synapses),
        "post": random.integers(neurons, size=synapses),
        "weight": random.integers(-24, 33, synapses) / 64,
        "delay": random.integers(1, longest + 1, synapses),
        "threshold": random.integers(64, 160, neurons) / 64,
    }
    driven = random.permutation(neurons)[: -(-neurons // 4)]
    drive = driven, random.integers(32, 200, len(driven)) / 64, random.integers(1, 9, len(driven))
    return Case(neurons, arrays, drive, steps=steps)


def with_options(case):
    random, count = np.random.default_rng(1), case.neurons
    options = {
        "gain": random.uniform(0.5, 1.5, count),
        "leak": random.choice([0, 0.05, 0.3, 1], count),
        "refractory": random.integers(0, 6, count),
    }
    given = random.integers(count, size=200), random.integers(case.steps, size=200)
    return replace(case.but(**options), given=given)


PLAIN = random_case(333, 4001)
EVERYTHING = with_options(PLAIN)
CASES = {
    "one neuron with self-loops": random_case(1, 5),
    "no synapses": random_case(31, 0),
    "repeated synapses": random_case(3, 500),
    "odd sizes": PLAIN,
    "delays of 1": random_case(65, 900, longest=1),
    "long delays": random_case(33, 600, longest=700, steps=1500),
    "all fire at every step": random_case(2049, 9000, steps=20).but(threshold=0.0),
    "one neuron feeds all": random_case(999, 5000).but(pre=np.zeros(5000, int), threshold=0.0),
    "every option": EVERYTHING,
    "rest at a threshold of 0": EVERYTHING.but(threshold=0.0),
}


def outcome(net, *pieces):
    """Run, and return what `Case.expected` does. The counts must agree with the spikes."""
    everyone = np.arange(len(net.potentials))
    runs = [net.run(steps, record=True, watch=everyone) for steps in pieces]
    for run in runs:
        np.testing.assert_array_equal(run.counts, np.bincount(run.neurons, minlength=len(everyone)))
    spikes = np.hstack([[run.times, run.neurons] for run in runs])
    return spikes, np.vstack([run.potentials for run in runs])


def assert_same(found, expected):
    assert expected[0].size
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
