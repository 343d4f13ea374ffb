// The first layer on rows that list their non-zeros. Its weights are then a table with a row for
// each input, and stay in the flat buffer: z is a weighted sum of those rows, and embedding.h
// updates them.

// z[row, columns] = x[example] @ W + b
inline void sum_weighted_rows(const Rows& x, int64_t example, const float* table,
                              const Layer& layer, Range columns, const Panels& z, int row) {
  const int width = layer.outputs;
  const Panels& bias = layer.bias.values;
  each_strip<kTileVectors>(columns, [&](int j, auto vectors) {
    Strip<vectors> strip;
    strip.read(bias.at(0, j), bias.panel_size);
    for (int64_t at = x.offsets[example]; at < x.ends[example]; ++at) {
      const float* weights = table + size_t(x.columns[at]) * width + j;
      UNROLLED for (int v = 0; v < vectors.value; ++v)
        strip.sums[v] += x.base[at] * load_up_to(weights + v * kLanes, width - j - v * kLanes);
    }
    strip.write(z.at(row, j), z.panel_size);
  });
}

inline size_t most_nonzeros_in_a_bunch(const Stretch& stretch, int bunch_size) {
  int64_t most = 0, count = 0;
  for (int64_t row = 0; row < stretch.rows; ++row) {
    const int32_t example = stretch.order[row];
    if (row % bunch_size == 0) count = 0;
    count += stretch.inputs.ends[example] - stretch.inputs.offsets[example];
    most = std::max(most, count);
  }
  return size_t(most);
}
