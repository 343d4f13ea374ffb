// What formulas.h needs on a GPU, where a thread works on one float.

#define FORMULA __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

typedef float Real;
typedef unsigned Bits;

FORMULA float splat(float value) { return value; }
FORMULA float to_real(unsigned small) { return float(small); }
FORMULA float abs_of(float x) { return fabsf(x); }
FORMULA float exp_of(float x) { return expf(x); }
FORMULA float log_of(float x) { return logf(x); }
FORMULA float tanh_of(float x) { return tanhf(x); }
FORMULA float sqrt_of(float x) { return approximate_sqrt(x); }
FORMULA float sin_pi(float x) { return sinpif(x); }
FORMULA float normal_cdf(float x) { return 0.5f * erfcf(-0.70710678f * x); }
FORMULA float quotient(float a, float b) { return __fdividef(a, b); }

// The Row of formulas.h, across `Lanes` neighbouring threads of a warp; `mask` names all threads
// of the warp that have a row. Its targets are `targets`, or else `label` one-hot.
template <int Lanes>
struct OutputRow {
  static constexpr int stride = Lanes;
  float* values;
  int outputs, first;
  unsigned mask;
  const float* targets;
  int label;

  FORMULA float logit(int j) const { return values[j]; }
  FORMULA void store(int j, float value) const { values[j] = value; }
  FORMULA float target(int j) const { return targets ? targets[j] : float(j == label); }
  FORMULA float inside(int, float value, float) const { return value; }
  FORMULA float sum(float value) const {
    UNROLLED for (int d = Lanes / 2; d > 0; d /= 2) value += __shfl_xor_sync(mask, value, d);
    return value;
  }
  FORMULA float max(float value) const {
    UNROLLED for (int d = Lanes / 2; d > 0; d /= 2)
      value = fmaxf(value, __shfl_xor_sync(mask, value, d));
    return value;
  }
};
