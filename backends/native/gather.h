// The first dense layer's inputs: rows of a source, or the rows of a table that their ids name.

// Below this share of non-zero inputs, skipping the zeros is faster than the register tile.
constexpr float kSparseDensity = 0.3f;

// Copies rows into panels, and measures their density on the way.
class Gatherer {
 public:
  // `scratch` has room for one row of the layer's inputs, and a vector more.
  Gatherer(const Rows& source, const EmbeddingTable& table, const float* parameters, float* scratch)
      : source_(source),
        table_(table),
        parameters_(parameters),
        scratch_(scratch),
        runs_(table.lookups ? table.lookups : source.runs),
        run_(table.lookups ? table.width : source.width / source.runs) {}

  FORMULA void copy(int64_t example, const Panels& x, int row) {
    if (run_ % kLanes) copy_run(joined(example), runs_ * run_, x, row, 0);
    else
      for (int r = 0; r < runs_; ++r) copy_run(run(example, r), run_, x, row, r * run_);
    ++rows_;
  }

  FORMULA void copy_with_noise(int64_t example, const Panels& x, int row, float deviation,
                               unsigned key) {
    const float* values = joined(example);
    for (int k = 0, width = runs_ * run_; k < width; k += kLanes) {
      const Real noise = input_noise(key, Bits(counting_from(k)));
      store(x.at(row, k), load_up_to(values + k, width - k) + deviation * noise);
    }
  }

  bool is_sparse() const { return lane_sum(nonzeros_) < kSparseDensity * rows_ * (runs_ * run_); }

 private:
  FORMULA const float* run(int64_t example, int r) const {
    if (!table_.lookups) return source_.start(example) + r * source_.run_stride;
    return parameters_ + size_t(table_.id_of(source_.at(example, r))) * run_;
  }

  FORMULA const float* joined(int64_t example) const {
    if (runs_ == 1) return run(example, 0);
    // A whole vector may run into the next run's place, which is written after it.
    for (int r = 0; r < runs_; ++r) {
      const float* values = run(example, r);
      for (int k = 0; k < run_; k += kLanes)
        store(scratch_ + r * run_ + k, load_up_to(values + k, run_ - k));
    }
    return scratch_;
  }

  FORMULA void copy_run(const float* values, int count, const Panels& x, int row, int column) {
    for (int k = 0; k < count; k += kLanes) {
      const Real value = load_up_to(values + k, count - k);
      nonzeros_ += value != 0.f ? splat(1.f) : splat(0.f);
      store(x.at(row, column + k), value);
    }
  }

  const Rows source_;
  const EmbeddingTable table_;
  const float* const parameters_;
  float* const scratch_;
  const int runs_, run_;
  int rows_ = 0;
  Real nonzeros_ = {};
};
