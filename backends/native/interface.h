// What the Python module sees of the kernels, which are compiled once for each instruction set.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace april {

// plan.Layers, with activations by number.
struct Layers {
  std::vector<int> widths, activations;
  int count() const { return int(activations.size()); }
};

// plan.Plan, and the threads that carry it out.
struct Plan {
  Layers layers;
  int loss, rule, bunch_size;
  std::vector<float> dropout;
  float input_noise, label_smoothing;
  int threads;
};

// plan.Stretch. Exactly one of `labels` and `targets` is set; `weights` may be null.
struct Stretch {
  float *parameters, *state;
  bool changed;  // by anyone else since this epoch's last run
  const float* inputs;
  const int32_t* labels;
  const float *targets, *weights;
  const int32_t* order;
  int64_t rows;
  const void* steps;
  float* losses;
  int threads;  // at most the plan's; the result does not depend on it
};

struct FusedEpoch {
  virtual ~FusedEpoch() = default;
  virtual void run(const Stretch& stretch) = 0;
};

struct FusedForward {
  virtual ~FusedForward() = default;
  virtual void run(const float* inputs, int64_t rows, float* outputs, int threads) const = 0;
};

struct Kernels {
  std::unique_ptr<FusedEpoch> (*make_epoch)(const Plan& plan);
  std::unique_ptr<FusedForward> (*make_forward)(const Layers& layers, const float* parameters);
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
