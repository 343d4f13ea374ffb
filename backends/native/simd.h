// Portable vectors of APRIL_LANES floats, and the few operations that move data across lanes.

#define FORMULA inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

constexpr int kLanes = APRIL_LANES;
typedef float Real __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
// A store through this type can only change floats, so the compiler keeps all else in registers.
typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
using EachLane = std::make_integer_sequence<int, kLanes>;

FORMULA Real splat(float value) { return value - Real{}; }
FORMULA Real load(const float* from) { return *reinterpret_cast<const Unaligned*>(from); }
FORMULA void store(float* to, Real value) { *reinterpret_cast<Unaligned*>(to) = value; }

// For the end of a row in the caller's memory: touches min(count, kLanes) floats.
FORMULA Real load_up_to(const float* from, int count) {
  if (count >= kLanes) return load(from);
#if APRIL_LANES == 16
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
#else
  Real value = {};
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
#endif
}

FORMULA void store_up_to(float* to, Real value, int count) {
  if (count >= kLanes) return store(to, value);
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

template <int... Lane>
FORMULA Ints lane_numbers(std::integer_sequence<int, Lane...>) {
  return Ints{Lane...};
}
FORMULA Ints counting_from(int first) { return first + lane_numbers(EachLane()); }

// Lanes are numbered through a and then b.
template <int... Lane>
FORMULA Real shuffled(Real a, Real b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, Ints{Lane...});
#endif
}

template <int Start, int... Lane>
FORMULA Real every_other(Real a, Real b, std::integer_sequence<int, Lane...>) {
  return shuffled<(2 * Lane + Start)...>(a, b);
}

template <int Distance, int... Lane>
FORMULA Real swapped(Real a, std::integer_sequence<int, Lane...>) {
  return shuffled<(Lane ^ Distance)...>(a, a);
}

template <int Distance = kLanes / 2>
FORMULA float lane_sum(Real a) {
  if constexpr (Distance == 0) return a[0];
  else return lane_sum<Distance / 2>(a + swapped<Distance>(a, EachLane()));
}

template <int Distance = kLanes / 2>
FORMULA float lane_max(Real a) {
  if constexpr (Distance == 0) {
    return a[0];
  } else {
    const Real b = swapped<Distance>(a, EachLane());
    return lane_max<Distance / 2>(a > b ? a : b);
  }
}

// Lane i of the result is the sum over the lanes of vectors[i].
template <int Count = kLanes>
FORMULA Real lane_sums(const Real* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    const Real a = lane_sums<Count / 2>(vectors), b = lane_sums<Count / 2>(vectors + Count / 2);
    return every_other<0>(a, b, EachLane()) + every_other<1>(a, b, EachLane());
  }
}

FORMULA void transpose(Real (&square)[kLanes]) {
  UNROLLED for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Real next[kLanes];
    UNROLLED for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = every_other<0>(square[2 * i], square[2 * i + 1], EachLane());
      next[i + kLanes / 2] = every_other<1>(square[2 * i], square[2 * i + 1], EachLane());
    }
    UNROLLED for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

// Bit i is set where lane i is not zero.
FORMULA uint64_t nonzero_lanes(Real a) {
#if APRIL_LANES == 16
  return _mm512_cmp_ps_mask(a, Real{}, _CMP_NEQ_UQ);
#elif APRIL_LANES == 8
  return unsigned(_mm256_movemask_ps(Real(a != 0.f)));
#else
  const Ints bits = (a != 0.f) & Ints{1, 2, 4, 8};
  return unsigned(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}
