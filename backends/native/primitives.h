// Branch-free elementary functions for formulas.h, good to a few units in the last place.
// libm's only vectorise under -ffast-math, which would also hide NaN.

FORMULA Real to_real(Bits small) { return __builtin_convertvector(Ints(small), Real); }
FORMULA Real abs_of(Real x) { return Real(Bits(x) & 0x7FFFFFFFu); }

// c0 + x * (c1 + x * ...)
template <class... Rest>
FORMULA Real polynomial(Real x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return splat(c0);
  else return c0 + x * polynomial(x, rest...);
}

// exp(x) = power * (1 + excess), for |x| < 88.
struct Exponential {
  Real power, excess;
};

FORMULA Exponential split_exp(Real x) {
  // Adding 1.5 * 2^23 rounds x / ln 2 to a whole number n, and leaves n in the lowest bits.
  constexpr float kRounder = 12582912.f;
  const Real shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Real r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts
  const Real series = polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  return {Real((Bits(shifted) + 127u) << 23), r + r * r * series};
}

// For x <= 0, which is all that the formulas need.
FORMULA Real exp_of(Real x) {
  const Exponential e = split_exp(x);
  return x < -87.f ? splat(0.f) : e.power + e.power * e.excess;
}

// a / b for a finite b > 0. AVX-512 divides slowly, so there an estimate is refined instead.
FORMULA Real quotient(Real a, Real b) {
#if APRIL_LANES == 16
  const Real inverse = _mm512_maskz_rcp14_ps(0xFFFF, b), estimate = a * inverse;
  return estimate + inverse * (a - estimate * b);
#else
  return a / b;
#endif
}

FORMULA Real sqrt_of(Real x) {
#if APRIL_LANES == 16
  const Real inverse = _mm512_maskz_rsqrt14_ps(_mm512_cmp_ps_mask(x, Real{}, _CMP_NEQ_UQ), x);
  const Real estimate = x * inverse;
  return estimate + 0.5f * inverse * (x - estimate * estimate);
#else
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// tanh(x) = m / (m + 2) with m = exp(2x) - 1, which keeps its precision near zero.
FORMULA Real tanh_of(Real x) {
  const Real size = abs_of(x);
  const Exponential e = split_exp(2.f * (size > 10.f ? splat(10.f) : size));
  const Real m = e.power * e.excess + (e.power - 1.f);
  return Real(Bits(m / (m + 2.f)) | (Bits(x) & 0x80000000u));
}

// For x > 0. With x = 2^n * m and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
FORMULA Real log_of(Real x) {
  const Ints n = Ints(Bits(x) - 0x3F3504F3u) >> 23;  // the bits of sqrt(1/2)
  const Real m = Real(Bits(x) - (Bits(n) << 23)), s = (m - 1.f) / (m + 1.f);
  const Real series = s * polynomial(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  return x == x ? __builtin_convertvector(n, Real) * 0.693147181f + series : x;
}

// sin(pi x) for |x| <= 1/2.
FORMULA Real sin_pi(Real x) {
  const Real t = 3.14159265f * x;
  return t * polynomial(t * t, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800);
}

// Abramowitz and Stegun's formula 26.2.17, within 7.5e-8.
FORMULA Real normal_cdf(Real x) {
  const Real t = 1.f / (1.f + 0.2316419f * abs_of(x));
  const Real series =
      polynomial(t, 0.319381530f, -0.356563782f, 1.781477937f, -1.821255978f, 1.330274429f);
  const Real tail = 0.39894228f * exp_of(-0.5f * x * x) * t * series;
  return x < 0.f ? tail : 1.f - tail;
}
