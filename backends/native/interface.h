// What the Python module sees of the kernels, which are compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace april {

// plan.EmbeddingTable. A net without one has no lookups. On sparse rows the first layer's weights
// are a table without lookups, and the layer itself has no inputs: see nonzeros.h.
struct EmbeddingTable {
  int lookups = 0, ids = 0, width = 0;
  size_t size() const { return size_t(ids) * width; }
  // Ids were checked, but their array is the user's: one that has changed since must do no harm.
  int id_of(float value) const { return value > 0.f ? value < ids ? int(value) : ids - 1 : 0; }
};

// plan.DenseStack, with activations by number.
struct DenseStack {
  std::vector<int> widths, activations;
  EmbeddingTable table = {};
  bool is_tied = false;
  std::vector<int> strata = {};  // their edges, if the tied softmax is sampled
  int count() const { return int(activations.size()); }
  bool reads_nonzeros() const { return widths[0] == 0; }
};

// rows.Rows. `offsets` may be null, and so are `columns` and `ends` unless the rows are sparse.
struct Rows {
  const float* base;
  int64_t length;
  int width;
  int64_t stride;
  const int64_t* offsets = nullptr;
  int runs = 1;
  int64_t run_stride = 0;
  const int32_t* columns = nullptr;
  const int64_t* ends = nullptr;

  const float* start(int64_t row) const { return base + (offsets ? offsets[row] : row * stride); }
  float at(int64_t row, int column) const {
    if (runs == 1) return start(row)[column];
    return start(row)[column / (width / runs) * run_stride + column % (width / runs)];
  }
};

// plan.Plan, and the threads that carry it out.
struct Plan {
  DenseStack stack;
  int loss, rule, bunch_size;
  std::vector<float> dropout;
  float input_noise, loss_parameter;
  int threads;
};

// plan.Stretch. Exactly one of `labels` and `targets` is set; `weights` may be null.
struct Stretch {
  float *parameters, *state;
  bool changed;  // by anyone else since this epoch's last run
  Rows inputs;
  const int32_t* labels;
  const float *targets, *weights;
  const int32_t* order;
  int64_t rows;
  const void* steps;
  float* losses;
  int threads;  // at most the plan's; the result does not depend on it
};

// The arguments and results of TiedSoftmax.normalize.
struct Normalization {
  const float *features, *table, *bias;
  int64_t rows;
  int words, width;
  float* log_totals;
  int32_t* likeliest;
};

// The arguments of Backend.distort.
struct Distorting {
  const void* warp;
  Rows inputs;
  const int32_t* order;
  int64_t rows;
  float* out;
  const void* step;
};

// recurrence.Cells, with the kind by number, and what its passes are for.
struct Cells {
  int kind, channels, units, steps;
  bool is_inner;
  int rows;  // at most
  bool trains;
  int workers;
};

// recurrence.Recurrence. Each length is from 1 to the steps.
struct FusedRecurrence {
  virtual ~FusedRecurrence() = default;
  virtual void forward(const float* const* weights, const float* x, const float* lengths, int rows,
                       float* y) = 0;
  virtual void backward(const float* dy, float* const* gradients) = 0;
  virtual void input_gradient(float* dx) = 0;
};

struct FusedEpoch {
  virtual ~FusedEpoch() = default;
  virtual void run(const Stretch& stretch) = 0;
};

struct FusedForward {
  virtual ~FusedForward() = default;
  virtual void run(const Rows& inputs, float* outputs, int threads) const = 0;
};

struct Kernels {
  std::unique_ptr<FusedEpoch> (*make_epoch)(const Plan& plan);
  std::unique_ptr<FusedForward> (*make_forward)(const DenseStack& stack, const float* parameters);
  void (*normalize)(const Normalization& job, int threads);
  std::unique_ptr<FusedRecurrence> (*make_recurrence)(const Cells& cells);
  void (*distort)(const Distorting& job, int threads);
};

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

}  // namespace april
