// The output layer: rows of logits become losses and deltas.

// The Row of formulas.h, across vector lanes. Its targets are `targets`, or else `label` one-hot.
struct OutputRow {
  typedef float Scalar;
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

// A Row for each lane. With few outputs this fills the vectors, and needs no sums across them.
struct OutputRows {
  typedef Real Scalar;
  static constexpr int stride = 1, kMostOutputs = 32;
  Real* values;  // a vector for each output
  int outputs;
  const Real* targets;  // likewise, or null
  Ints labels;

  FORMULA Real logit(int j) const { return values[j]; }
  FORMULA void store(int j, Real value) const { values[j] = value; }
  FORMULA Real target(int j) const {
    if (targets) return targets[j];
    return labels == j ? splat(1.f) : splat(0.f);
  }
  FORMULA Real inside(int, Real value, Real) const { return value; }
  FORMULA Real sum(Real value) const { return value; }
  FORMULA Real max(Real value) const { return value; }
};

// Replaces a bunch's logits by their deltas, and writes each row's loss.
struct LossStage {
  const Plan& plan;
  const Stretch& stretch;
  const Layer& layer;
  const Panels logits;
  int64_t first;  // the bunch's place in the stretch's order and losses

  void run(Range rows) const {
    // A row alone costs about as much as four outputs of a vector of rows.
    for (int row = rows.begin; row < rows.end;) {
      const int count = std::min(kLanes, rows.end - row);
      if (layer.outputs <= std::min(OutputRows::kMostOutputs, 4 * (count - 1))) {
        take_rows(row, count);
        row += count;
      } else {
        take_row(row++);
      }
    }
  }

  size_t example(int row) const { return size_t(stretch.order[first + row]); }
  const float* targets(int row) const { return stretch.targets + example(row) * layer.outputs; }
  float weight(int row) const { return stretch.weights ? stretch.weights[example(row)] : 1.f; }

  void take_row(int row) const {
    OutputRow output = {logits, row, layer.outputs};
    if (stretch.labels) output.label = stretch.labels[example(row)];
    else output.targets = targets(row);
    stretch.losses[first + row] =
        loss_and_delta(output, layer.activation, plan.loss, plan.loss_parameter, weight(row));
  }

  void take_rows(int row, int count) const {
    const auto row_of = [&](int lane) { return row + std::min(lane, count - 1); };
    Real values[OutputRows::kMostOutputs], wanted[OutputRows::kMostOutputs], weights = {};
    OutputRows outputs = {values, layer.outputs, stretch.labels ? nullptr : wanted, {}};
    UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
      weights[lane] = weight(row_of(lane));
      if (stretch.labels) outputs.labels[lane] = stretch.labels[example(row_of(lane))];
    }
    for (int j = 0; j < layer.outputs; j += kLanes) {
      UNROLLED for (int i = 0; i < kLanes; ++i)
        values[j + i] = load(logits.at(row_of(i), j));
      transpose(values + j);
      if (stretch.labels) continue;
      for (int i = 0; i < kLanes; ++i)
        wanted[j + i] = load_up_to(targets(row_of(i)) + j, layer.outputs - j);
      transpose(wanted + j);
    }
    const Real losses =
        loss_and_delta(outputs, layer.activation, plan.loss, plan.loss_parameter, weights);
    store_up_to(stretch.losses + first + row, losses, count);
    for (int j = 0; j < layer.outputs; j += kLanes) {
      transpose(values + j);
      for (int i = 0; i < count; ++i) store(logits.at(row + i, j), values[j + i]);
    }
  }
};
