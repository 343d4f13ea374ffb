// The first dense layer's inputs: rows of a source, or the rows of a table that their ids name.

// Below this share of non-zero inputs, skipping the zeros is faster than the register tile.
constexpr float kSparseDensity = 0.3f;

constexpr int kLine = 16;  // floats in a cache line

// Either way a row is `count` runs of `length` values. After a table's, `passed` numbers may
// follow.
struct Runs {
  const Rows source;
  const EmbeddingTable table;
  const float* const parameters;
  const int count, length, passed;

  Runs(const Rows& source, const EmbeddingTable& table, const float* parameters)
      : source(source),
        table(table),
        parameters(parameters),
        count(table.lookups ? table.lookups : source.runs),
        length(table.lookups ? table.width : source.width / source.runs),
        passed(table.lookups ? source.width - table.lookups : 0) {}

  FORMULA int width() const { return count * length + passed; }
  FORMULA const float* start(int64_t example, int run) const {
    if (!table.lookups) return source.start(example) + run * source.run_stride;
    return parameters + size_t(table.id_of(source.at(example, run))) * length;
  }
};

// Trickles the rows that will be gathered next into the cache, behind the arithmetic.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Runs& runs, const int32_t* rows, int count)
      : runs_(&runs), rows_(rows), rows_left_(count) {}

  size_t lines() const {
    return rows_left_ ? size_t(rows_left_) * runs_->count * (runs_->length / kLine + 1) : 0;
  }

  FORMULA void fetch(int lines) {
    for (; lines > 0; --lines, next_ += kLine) {
      if (next_ >= end_) {
        if (rows_left_ == 0) return;
        start_next_run();
      }
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  FORMULA void start_next_run() {
    next_ = runs_->start(*rows_, run_);
    end_ = next_ + runs_->length;
    if (++run_ == runs_->count) run_ = 0, ++rows_, --rows_left_;
  }

  const Runs* runs_ = nullptr;
  const float *next_ = nullptr, *end_ = nullptr;
  const int32_t* rows_ = nullptr;
  int rows_left_ = 0, run_ = 0;
};

// Copies rows into panels, and measures their density on the way.
class Gatherer {
 public:
  // `scratch` has room for one row of the layer's inputs, and a vector more.
  Gatherer(const Runs& runs, float* scratch) : runs_(runs), scratch_(scratch) {}

  FORMULA void copy(int64_t example, const Panels& x, int row) {
    if (runs_.length % kLanes || runs_.passed) copy_run(joined(example), runs_.width(), x, row, 0);
    else
      for (int r = 0; r < runs_.count; ++r)
        copy_run(runs_.start(example, r), runs_.length, x, row, r * runs_.length);
    ++rows_;
  }

  FORMULA void copy_with_noise(int64_t example, const Panels& x, int row, float deviation,
                               unsigned key) {
    const float* values = joined(example);
    for (int k = 0, width = runs_.width(); k < width; k += kLanes) {
      const Real noise = input_noise(key, Bits(counting_from(k)));
      store(x.at(row, k), load_up_to(values + k, width - k) + deviation * noise);
    }
  }

  bool is_sparse() const { return lane_sum(nonzeros_) < kSparseDensity * rows_ * runs_.width(); }

 private:
  FORMULA const float* joined(int64_t example) const {
    if (runs_.count == 1 && !runs_.passed) return runs_.start(example, 0);
    // A whole vector may run into the next run's place, which is written after it.
    for (int r = 0; r < runs_.count; ++r) {
      const float* values = runs_.start(example, r);
      for (int k = 0; k < runs_.length; k += kLanes)
        store(scratch_ + r * runs_.length + k, load_up_to(values + k, runs_.length - k));
    }
    for (int k = 0; k < runs_.passed; ++k)
      scratch_[runs_.count * runs_.length + k] = runs_.source.at(example, runs_.count + k);
    return scratch_;
  }

  FORMULA void copy_run(const float* values, int count, const Panels& x, int row, int column) {
    for (int k = 0; k < count; k += kLanes) {
      const Real value = load_up_to(values + k, count - k);
      nonzeros_ += value != 0.f ? splat(1.f) : splat(0.f);
      store(x.at(row, column + k), value);
    }
  }

  const Runs runs_;
  float* const scratch_;
  int rows_ = 0;
  Real nonzeros_ = {};
};
