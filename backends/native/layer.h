// What training and prediction share: a layer's parameters, gathered inputs and an output row.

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

// The Row of formulas.h, across vector lanes. Its targets are `targets`, or else `label` one-hot.
struct OutputRow {
  static constexpr int stride = kLanes;
  const Panels& values;
  int row, outputs;
  const float* targets = nullptr;
  int label = 0;

  FORMULA Real logit(int j) const { return load(values.at(row, j)); }
  FORMULA void store(int j, Real value) const { APRIL_ISA::store(values.at(row, j), value); }
  FORMULA Real target(int j) const {
    if (targets) return load_up_to(targets + j, outputs - j);
    return counting_from(j) == label ? splat(1.f) : splat(0.f);
  }
  FORMULA Real inside(int j, Real value, Real otherwise) const {
    return counting_from(j) < outputs ? value : otherwise;
  }
  FORMULA float sum(Real value) const { return lane_sum(value); }
  FORMULA float max(Real value) const { return lane_max(value); }
};
