// A dense layer's parameters, as training and prediction hold them.

struct Layer {
  int inputs, outputs, activation;
  size_t weights_at, bias_at;  // in the flat buffer of plan.DenseStack
  Trainable weights, bias;

  // z[rows, columns] = x[rows] @ W + b
  void forward(const Panels& x, Range rows, Range columns, const Panels& z, bool sparse = false,
               Lookahead ahead = {}) const {
    (sparse ? sparse_forward : dense_forward)(x, rows, inputs, weights.values, bias.values, columns,
                                              z, ahead);
  }
};

inline size_t weight_count(const DenseStack& stack) {
  size_t count = 0;
  for (int l = 0; l < stack.count(); ++l) count += size_t(stack.widths[l]) * stack.widths[l + 1];
  return count;
}

inline bool wants_huge_pages(const DenseStack& stack) { return weight_count(stack) >= 100000; }

inline std::vector<Layer> make_layers(Arena& arena, const DenseStack& stack, int slots) {
  std::vector<Layer> layers;
  size_t weights_at = stack.table.size(), bias_at = weights_at + weight_count(stack);
  for (int l = 0; l < stack.count(); ++l) {
    const int inputs = stack.widths[l], outputs = stack.widths[l + 1];
    layers.push_back({inputs, outputs, stack.activations[l], weights_at, bias_at,
                      Trainable(arena, round_up(inputs, kLanes), outputs, slots),
                      Trainable(arena, 1, outputs, slots)});
    weights_at += size_t(inputs) * outputs;
    bias_at += outputs;
  }
  return layers;
}
