// What training and prediction share: a layer's parameters, and gathered inputs.

// Below this share of non-zero inputs, skipping the zeros is faster than the register tile.
constexpr float kSparseDensity = 0.3f;

struct Layer {
  int inputs, outputs, activation;
  size_t weights_at, bias_at;  // in the flat buffer of plan.Layers
  Trainable weights, bias;

  // z[rows, columns] = x[rows] @ W + b
  void forward(const Panels& x, Range rows, Range columns, const Panels& z, bool sparse = false,
               Lookahead ahead = {}) const {
    (sparse ? sparse_forward : dense_forward)(x, rows, inputs, weights.values, bias.values, columns,
                                              z, ahead);
  }
};

inline size_t weight_count(const Layers& layers) {
  size_t count = 0;
  for (int l = 0; l < layers.count(); ++l) count += size_t(layers.widths[l]) * layers.widths[l + 1];
  return count;
}

inline bool wants_huge_pages(const Layers& layers) { return weight_count(layers) >= 100000; }

inline std::vector<Layer> make_layers(Arena& arena, const Layers& shape, int slots) {
  std::vector<Layer> layers;
  size_t weights_at = 0, bias_at = weight_count(shape);
  for (int l = 0; l < shape.count(); ++l) {
    const int inputs = shape.widths[l], outputs = shape.widths[l + 1];
    layers.push_back({inputs, outputs, shape.activations[l], weights_at, bias_at,
                      Trainable(arena, round_up(inputs, kLanes), outputs, slots),
                      Trainable(arena, 1, outputs, slots)});
    weights_at += size_t(inputs) * outputs;
    bias_at += outputs;
  }
  return layers;
}

// Copies rows of the data into panels, and measures their density on the way.
class Gatherer {
 public:
  explicit Gatherer(int width) : width_(width) {}

  FORMULA void copy(const float* values, const Panels& x, int row) {
    for (int k = 0; k < width_; k += kLanes) {
      const Real value = load_up_to(values + k, width_ - k);
      nonzeros_ += value != 0.f ? splat(1.f) : splat(0.f);
      store(x.at(row, k), value);
    }
    ++rows_;
  }

  FORMULA void copy_with_noise(const float* values, const Panels& x, int row, float deviation,
                               unsigned key) {
    for (int k = 0; k < width_; k += kLanes) {
      const Real noise = input_noise(key, Bits(counting_from(k)));
      store(x.at(row, k), load_up_to(values + k, width_ - k) + deviation * noise);
    }
  }

  bool is_sparse() const { return lane_sum(nonzeros_) < kSparseDensity * rows_ * width_; }

 private:
  int width_, rows_ = 0;
  Real nonzeros_ = {};
};
