// Runs the C++ simulator without Python, for the sanitizers. Arrays are exactly as long as needed.
// For each thread count it prints a hash of all results, which must not depend on that count.

#include <cstdio>
#include <random>

#include "../../backends/spiking/simulate.h"

using namespace april::spiking;

namespace {

unsigned long long simulate(int neurons, int longest, double threshold, bool options, int threads) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return int(random() % limit); };
  const int steps = 41, words = neurons / kWord, slots = 1 + kRound + longest;
  std::vector<int> first = {0}, period, refractory, column(neurons, -1);
  std::vector<Synapse> synapses;
  for (int neuron = 0; neuron < neurons; ++neuron) {
    for (int target = below(neurons); target < neurons; target += below(neurons / 4))
      synapses.push_back({target, 1 + below(longest), unsigned(below(60) - 20)});
    first.push_back(neuron % 7 ? int(synapses.size()) : first.back());
    synapses.resize(first.back());
    period.push_back(below(4));
    refractory.push_back(below(3));
  }
  synapses.shrink_to_fit();
  column[0] = 1, column[neurons - 1] = 0;
  const std::vector<double> thresholds(neurons, threshold), gain(neurons, 1. / 64);
  const std::vector<double> value(neurons, 0.4), retention(neurons, 0.9);
  std::vector<double> potential(neurons), trace(2 * steps);
  std::vector<long long> wakes(neurons), counts(neurons);
  std::vector<unsigned> ring(slots * neurons), given(steps * words, 0x80000001u);
  std::vector<unsigned> raster(steps * words);

  for (int step = 0; step < steps;) {
    Job job = {};
    job.first = first.data(), job.synapses = synapses.data(), job.threshold = thresholds.data();
    job.gain = gain.data(), job.value = value.data(), job.period = period.data();
    job.potential = potential.data(), job.ring = ring.data(), job.counts = counts.data();
    if (options) {
      job.retention = retention.data(), job.refractory = refractory.data();
      job.wakes = wakes.data(), job.column = column.data(), job.trace = &trace[2 * step];
      job.given = &given[step * words], job.raster = &raster[step * words];
    }
    job.start = step, job.steps = steps - step, job.neurons = neurons, job.slots = slots;
    job.columns = 2, job.seconds = step < 2 * threads ? 0 : 100;
    step += Simulation(job, threads).run();
  }

  unsigned long long hash = 0;
  const auto mix = [&](const auto& values) {
    for (const auto each : values) hash = hash * 1000003 + (unsigned long long)(1e6 * each);
  };
  mix(counts), mix(raster), mix(ring), mix(trace), mix(potential);
  return hash;
}

}  // namespace

int main() {
  for (const int threads : {1, 2, 5}) {
    for (const bool options : {false, true})
      std::printf("%llu %llu %llu ", simulate(32, 1, 1, options, threads),
                  simulate(352, 9, 1, options, threads), simulate(96, 70, 0, options, threads));
    std::printf("\n");
  }
}
