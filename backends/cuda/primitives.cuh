// What formulas.h needs on a GPU, where a thread works on one float.

#define FORMULA __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

typedef float Real;
typedef unsigned Bits;

constexpr unsigned kWholeWarp = 0xFFFFFFFFu;

FORMULA float splat(float value) { return value; }
FORMULA float to_real(unsigned small) { return float(small); }
FORMULA unsigned whole_part(float x) { return unsigned(x); }
FORMULA float abs_of(float x) { return fabsf(x); }
FORMULA float exp_of(float x) { return expf(x); }
FORMULA float log_of(float x) { return logf(x); }
FORMULA float tanh_of(float x) { return tanhf(x); }
FORMULA float sqrt_of(float x) { return approximate_sqrt(x); }
FORMULA float sin_pi(float x) { return sinpif(x); }
FORMULA float normal_cdf(float x) { return 0.5f * erfcf(-0.70710678f * x); }
FORMULA float quotient(float a, float b) { return __fdividef(a, b); }

// The Row of formulas.h, across `Lanes` neighbouring threads of a warp. Its targets are `targets`,
// or else `label` one-hot. All threads of the warp must have a row; those that only keep the
// others company are not `real`, and touch no memory.
template <int Lanes>
struct OutputRow {
  typedef float Scalar;
  static constexpr int stride = Lanes;
  float* values;
  int outputs;
  bool real;
  const float* targets;
  int label;

  FORMULA int lane() const { return threadIdx.x % Lanes; }
  FORMULA bool has(int j) const { return real && j + lane() < outputs; }
  FORMULA float logit(int j) const { return has(j) ? values[j + lane()] : 0.f; }
  FORMULA void store(int j, float value) const {
    if (has(j)) values[j + lane()] = value;
  }
  FORMULA float target(int j) const {
    return targets && has(j) ? targets[j + lane()] : float(j + lane() == label);
  }
  FORMULA float inside(int j, float value, float otherwise) const {
    return j + lane() < outputs ? value : otherwise;
  }
  FORMULA float sum(float value) const {
    UNROLLED for (int d = Lanes / 2; d > 0; d /= 2)
      value += __shfl_xor_sync(kWholeWarp, value, d);
    return value;
  }
  FORMULA float max(float value) const {
    UNROLLED for (int d = Lanes / 2; d > 0; d /= 2)
      value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, d));
    return value;
  }
};

// A row of `Outputs` values. If it is short, it is read into registers once.
template <int Lanes, int Outputs>
struct CachedRow : OutputRow<Lanes> {
  using Row = OutputRow<Lanes>;
  static constexpr int kEach = (Outputs + Lanes - 1) / Lanes;
  static constexpr bool kIsShort = kEach <= 4;
  float own_logits[4], own_targets[4];

  FORMULA explicit CachedRow(const Row& row) : Row(row) {
    if constexpr (kIsShort) UNROLLED
      for (int i = 0; i < kEach; ++i)
        own_logits[i] = row.logit(i * Lanes), own_targets[i] = row.target(i * Lanes);
  }
  FORMULA float logit(int j) const { return kIsShort ? own_logits[j / Lanes] : Row::logit(j); }
  FORMULA float target(int j) const { return kIsShort ? own_targets[j / Lanes] : Row::target(j); }
};
