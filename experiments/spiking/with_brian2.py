"""Compiles a network in Brian2's C++ standalone mode, and runs it once for each line of input.

It imports nothing of april_bp, so that Brian2 can have an environment of its own.
"""

import json
import sys

import brian2 as b2
import numpy as np


def main(path: str, folder: str, steps: str, threads: str, drive: str) -> None:
    described = np.load(path)
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.prefs.devices.cpp_standalone.openmp_threads = int(threads)
    b2.prefs.devices.cpp_standalone.extra_make_args_unix = ["-j2"]
    b2.prefs.core.default_float_dtype = np.float32  # faster, and exact for multiples of 1/64
    b2.defaultclock.dt = b2.ms
    model = "v : 1\ntheta : 1 (constant)\nperiod : integer (constant)"
    neurons = b2.NeuronGroup(
        len(described["threshold"]), model, threshold="v >= theta", reset="v = 0"
    )
    neurons.theta = described["threshold"]
    inputs = neurons[: len(described["period"])]
    inputs.period = described["period"]
    inputs.run_regularly(f"v += {drive} * int(t_in_timesteps % period == 0)", when="start")
    neurons.run_regularly("v = clip(v, 0, inf)", when="end")
    synapses = b2.Synapses(neurons, neurons, "w : 1 (constant)", on_pre="v_post += w")
    order = np.argsort(described["pre"], kind="stable")  # a spike's synapses lie together
    synapses.connect(i=described["pre"][order], j=described["post"][order])
    synapses.w = described["weight"][order]
    synapses.delay = described["delay"][order] * b2.ms
    spikes = b2.SpikeMonitor(neurons, record=False)
    network = b2.Network(neurons, inputs, synapses, spikes)
    network.schedule = ["start", "groups", "thresholds", "resets", "synapses", "end"]
    network.run(int(steps) * b2.ms)
    b2.device.build(folder, run=False, with_output=False)
    for _ in sys.stdin:
        b2.device.run(folder, with_output=False)
        # The time of the simulation's loop alone, without reading and writing arrays
        result = b2.device._last_run_time, spikes.count[:].tolist(), b2.__version__
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
