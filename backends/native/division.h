// Which part of a step falls to each worker.
//
// The first `split` layers are divided by neurons. A worker owns some of their columns, runs all
// rows through them and updates them, so those weights never leave its cache. Going backward it
// contributes a partial sum to the layer below. The remaining layers, too narrow for that, are
// divided by rows and need no barrier until their update. No sum's order depends on timing.

// A worker's columns are whole pairs of cache lines, which processors fetch together, and whole
// panels: a core that streams down half a panel also prefetches its neighbour's half, and the two
// then take those lines from each other in every step.
constexpr int kColumnGrain = std::max(32, kPanel);

inline int layers_split_by_neurons(const Plan& plan) {
  const int threads = plan.threads;
  int count = 0;
  for (; threads > 1 && count < plan.stack.count(); ++count) {
    // By neurons, the busiest worker sets the pace. By rows, each step costs about as much as
    // 24 more rows to fetch the weights that others have changed.
    const int outputs = plan.stack.widths[count + 1];
    const int grains = pieces(pieces(outputs, kColumnGrain), threads);
    const int64_t by_neurons = int64_t(grains) * kColumnGrain * plan.bunch_size;
    const int64_t by_rows = int64_t(outputs) * (pieces(plan.bunch_size, threads) + 24);
    if (outputs <= kColumnGrain || by_neurons > by_rows) break;
  }
  return count;
}

// The part of a layer's weights that one worker updates.
struct Part {
  Range inputs, columns;
  bool has_bias;
};

// For a layer that is divided by rows: a grid of workers, with as many columns as divide both the
// crew and the layer's strips.
inline Part part_in_grid(const Layer& layer, int worker, int workers) {
  const int strips = pieces(layer.outputs, kStripVectors * kLanes);
  const int across = std::gcd(strips, workers), down = workers / across;
  return {share(layer.inputs, kLanes, worker / across, down),
          share(layer.outputs, kStripVectors * kLanes, worker % across, across), worker < across};
}
