// The first layer's update for a bunch so small that most inputs are zero in all its rows.
//
// The weights of such an input have no gradient, and nothing reads them. Momentum and decay still
// move them, but those steps can wait until the input is next used. They are then taken one by one
// in registers, so the weights pass through the cache once for all of them, with the same result
// as if none had waited.

// With more rows than this, too few inputs are zero throughout.
constexpr int kMostDeferringRows = 4;

class alignas(128) DeferredSteps {
 public:
  explicit DeferredSteps(int inputs) : taken_(size_t(inputs)) {}

  // `steps` are a stretch's. No weight is behind.
  void begin(const Step* steps) { steps_ = steps, is_behind_ = false; }

  // Brings the weights of the inputs that a bunch uses up to its step, before they are read.
  template <int Rule>
  void prepare(const Panels& x, const Step& step, const Trainable& weights, Range columns) {
    const int now = int(&step - steps_), inputs = int(taken_.size());
    if (!std::exchange(is_behind_, true)) std::fill(taken_.begin(), taken_.end(), now);
    used_count_ = 0;
    for (int k = 0; k < inputs; k += kLanes) {
      uint64_t mask = 0;
      for (int row = 0; row < step.rows; ++row) mask |= nonzero_lanes(load(x.at(row, k)));
      for (; mask; mask &= mask - 1) used_[used_count_++] = k + __builtin_ctzll(mask);
    }
    each_strip<kStripVectors>(columns, [&](int j, auto vectors) {
      for (int i = 0; i < used_count_; ++i)
        if (taken_[used_[i]] < now) coast<Rule, vectors>(weights, used_[i], j, now);
    });
    for (int i = 0; i < used_count_; ++i) taken_[used_[i]] = now + 1;
  }

  // Takes the prepared bunch's step for the inputs that it uses.
  template <int Rule>
  void update(const Panels x, const Panels delta, const Step step, const Trainable weights,
              Range columns) const {
    each_strip<kStripVectors>(columns, [&](int j, auto vectors) {
      const float* deltas = delta.at(0, j);
      for (int i = 0; i < used_count_; ++i) {
        const float* values = x.at(0, used_[i]);
        uint64_t rows = 0;
        for (int row = 0; row < step.rows; ++row)
          rows |= uint64_t(values[row * kPanel] != 0.f) << row;
        Strip<vectors> strip = {};
        strip.add(
            rows, [&](size_t row) INLINED { return values[row * kPanel]; }, deltas,
            delta.panel_size);
        strip.template descend<Rule>(step, weights, used_[i], j);
      }
    });
  }

  // Brings all weights up to a step, which may be the one past the stretch's last.
  template <int Rule>
  void catch_up(const Step* step, const Trainable& weights, Range columns) {
    if (!std::exchange(is_behind_, false)) return;
    each_strip<kStripVectors>(columns, [&](int j, auto vectors) {
      for (int k = 0; k < int(taken_.size()); ++k)
        coast<Rule, vectors>(weights, k, j, int(step - steps_));
    });
  }

 private:
  // Takes the steps before `now` that a strip of an input's weights has missed. One copy of this
  // code serves every caller, so that the bits do not depend on when they are taken.
  template <int Rule, int Vectors>
  __attribute__((noinline)) void coast(const Trainable& weights, int input, int column,
                                       int now) const {
    constexpr int kAtOnce = std::min(Vectors, 2 * kTileVectors);  // with their state, in registers
    const size_t start = weights.offset(input, column), panel_size = weights.values.panel_size;
    Strip<kAtOnce> values, velocities;
    values.read(weights.values.data + start, panel_size);
    velocities.read(weights.state[0].data + start, panel_size);
    for (const Step* step = steps_ + taken_[input]; step < steps_ + now; ++step) UNROLLED
      for (int v = 0; v < kAtOnce; ++v)
        descend(Rule, *step, shrinkage(*step) * values.sums[v], values.sums[v], velocities.sums[v]);
    values.write(weights.values.data + start, panel_size);
    velocities.write(weights.state[0].data + start, panel_size);
    if constexpr (Vectors > kAtOnce)
      coast<Rule, Vectors - kAtOnce>(weights, input, column + kAtOnce * kLanes, now);
  }

  const Step* steps_ = nullptr;
  bool is_behind_ = false;
  std::vector<int> taken_;  // for each input: the steps of the stretch that its weights have seen
  std::vector<int> used_ = taken_;  // the first used_count_ are the inputs of the prepared bunch
  int used_count_ = 0;
};
