// A thread's patch of the parameters (layout.cuh), with its gradient and optimizer state.

constexpr int kSlots = slots_of(kRule);

class OwnedPatch {
 public:
  float4 gradient[kPatchWidth];

  FORMULA void load(const Arguments& arguments, const Patch& patch) {
    inputs_ = packed(patch.inputs), deltas_ = packed(patch.deltas),
    weights_ = packed(patch.weights);
    UNROLLED for (int j = 0; j < kPatchWidth; ++j) UNROLLED
      for (int k = 0; k < 4; ++k) UNROLLED
        for (int s = 0; s < kSlots; ++s) state_[j][k][s] = 0.f;
    each_real(patch, [&](float& weight, float* state, int flat) {
      weight = arguments.parameters[flat];
      UNROLLED for (int s = 0; s < kSlots; ++s)
        state[s] = arguments.state[s * kParameters + flat];
    });
  }

  FORMULA void store(const Arguments& arguments, const Patch& patch) {
    if (!patch.is_original) return;
    each_real(patch, [&](float& weight, float* state, int flat) {
      arguments.parameters[flat] = weight;
      UNROLLED for (int s = 0; s < kSlots; ++s)
        arguments.state[s * kParameters + flat] = state[s];
    });
  }

  FORMULA void clear_gradient() {
    UNROLLED for (int j = 0; j < kPatchWidth; ++j)
      gradient[j] = {};
  }

  // gradient += inputs' @ deltas, over rows [First, Last) of the chunk with this parity
  template <int First, int Last>
  FORMULA void add_rows(int parity) {
    if (is_idle()) return;
    Matrix inputs = unpacked(inputs_);
    const Matrix deltas = unpacked(deltas_);
    constexpr Matrix first_inputs = kLayer[0].inputs;
    if (unsigned(inputs.at - first_inputs.at) < first_inputs.stride)
      inputs.at += inputs_shift(parity);
    // Each row is loaded while the one before is multiplied.
    float x[2][4], delta[2][kPatchWidth];
    const auto load_row = [&](int row, int buffer) {
      load_quad(x[buffer], inputs.at + row * inputs.stride);
      UNROLLED for (int j = 0; j < kPatchWidth; j += 4)
        load_quad(delta[buffer] + j, deltas.at + row * deltas.stride + j);
    };
    constexpr int kGroup = Last - First < 8 ? Last - First : 8;
    load_row(First, 0);
#pragma unroll 1
    for (int first = First; first < Last; first += kGroup) UNROLLED
      for (int i = 0; i < kGroup; ++i) {
        if (i + 1 < kGroup || first + kGroup < Last) load_row(first + i + 1, (i + 1) % 2);
        UNROLLED for (int j = 0; j < kPatchWidth; ++j) {
          const float *input = x[i % 2], factor = delta[i % 2][j];
          gradient[j].x += input[0] * factor, gradient[j].y += input[1] * factor;
          gradient[j].z += input[2] * factor, gradient[j].w += input[3] * factor;
        }
      }
  }

  FORMULA void apply(const Step& shared_step) {
    if (is_idle()) return;
    const Matrix weights = unpacked(weights_);
    const Step step = unpacked(inputs_).stride ? shared_step : without_decay(shared_step);
    // Four rows are loaded at a time, since the compiler cannot move a load past a store here.
    UNROLLED for (int first = 0; first < kPatchWidth; first += 4) {
      float values[4][4];
      UNROLLED for (int j = first; j < first + 4; ++j)
        load_quad(values[j % 4], weights.at + j * weights.stride);
      UNROLLED for (int j = first; j < first + 4; ++j) {
        const float sums[4] = {gradient[j].x, gradient[j].y, gradient[j].z, gradient[j].w};
        UNROLLED for (int k = 0; k < 4; ++k)
          update(kRule, step, sums[k], values[j % 4][k], state_[j][k]);
        store_quad(weights.at + j * weights.stride, values[j % 4]);
      }
    }
  }

 private:
  // Two 16-bit numbers a register. The masks tell the compiler that quads are aligned.
  static FORMULA unsigned packed(Matrix matrix) {
    return unsigned(matrix.at) | unsigned(matrix.stride) << 16;
  }
  static FORMULA Matrix unpacked(unsigned bits) {
    return {int(bits & 0xFFFC), int(bits >> 16 & 0xFFFC)};
  }
  FORMULA bool is_idle() const { return weights_ == 0; }

  template <class Visit>
  FORMULA void each_real(const Patch patch, Visit visit) {
    UNROLLED for (int k = 0; k < 4; ++k) UNROLLED
      for (int j = 0; j < kPatchWidth; ++j)
        if (k < patch.real_inputs && j < patch.real_outputs)
          visit(shared_memory[patch.weights.at + j * patch.weights.stride + k], state_[j][k],
                patch.flat_at + k * patch.flat_stride + j);
  }

  unsigned inputs_, deltas_, weights_;
  float state_[kPatchWidth][4][kSlots];
};
