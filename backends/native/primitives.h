// Branch-free elementary functions for formulas.h, good to a few units in the last place.
// libm's only vectorise under -ffast-math, which would also hide NaN.

FORMULA Real to_real(Bits small) { return __builtin_convertvector(Ints(small), Real); }
FORMULA Bits whole_part(Real x) { return Bits(__builtin_convertvector(x, Ints)); }
FORMULA Real abs_of(Real x) { return Real(Bits(x) & 0x7FFFFFFFu); }

// Keeps x within -limit and limit. NaN stays NaN.
FORMULA Real clamped(Real x, float limit) {
#if APRIL_LANES == 8  // GCC would compare and blend
  return _mm256_max_ps(splat(-limit), _mm256_min_ps(splat(limit), x));
#else
  return x > limit ? splat(limit) : x < -limit ? splat(-limit) : x;
#endif
}

// c0 + x * (c1 + x * ...)
template <class... Rest>
FORMULA Real polynomial(Real x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return splat(c0);
  else return c0 + x * polynomial(x, rest...);
}

// For x <= 0, which is all that the formulas need. exp(x) = 2^n exp(r), with r = x - n ln 2.
FORMULA Real exp_of(Real x) {
  // Adding 1.5 * 2^23 rounds x / ln 2 to a whole number n, and leaves n in the lowest bits.
  constexpr float kRounder = 12582912.f;
  const Real shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Real r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts
  const Real series = polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  const Real power = Real((Bits(shifted) + 127u) << 23);
  return x < -87.f ? splat(0.f) : power + power * (r + r * r * series);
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
  UNROLLED for (int lane = 0; lane < kLanes; ++lane)
    x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// tanh(x) = x P(x^2) / Q(x^2): a minimax fit up to 9, where tanh rounds to 1, within 4e-7 of its
// size in float32.
FORMULA Real tanh_of(Real x) {
  x = clamped(x, 9.5f);
  const Real u = x * x;
  const Real p = polynomial(u, 1.f, 0.133839801f, 3.49899614e-3f, 2.06612658e-5f, 1.34198261e-8f);
  const Real q = polynomial(u, 1.f, 0.46717301f, 2.58902069e-2f, 3.29103874e-4f, 7.80473101e-7f);
  return clamped(x * p / q, 1.f);
}

// The logistic function and tanh for cells.h, which needs them good to 1, and not to their size.
#if APRIL_LANES == 16
// 1 / (1 + 2^x), with a minimax fit of 2^f for the fraction f of x.
FORMULA Real falling_gate(Real x) {
  x = _mm512_maskz_min_ps(0xFFFF, splat(120.f), x);
  const Real f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF);
  const Real power =
      polynomial(f, 1.f, 0.693151312f, 0.24016445f, 0.0557999146f, 0.00901702829f, 0.00186713102f);
  const Real sum = 1.f + _mm512_maskz_scalef_ps(0xFFFF, power, x);
  const Real inverse = _mm512_maskz_rcp14_ps(0xFFFF, sum);
  return inverse + inverse * (1.f - inverse * sum);
}
FORMULA Real gate_of(Real x) { return falling_gate(-1.44269504f * x); }
FORMULA Real squash_of(Real x) { return 1.f - 2.f * falling_gate(2.88539008f * x); }
#else
FORMULA Real gate_of(Real x) { return 0.5f + 0.5f * tanh_of(0.5f * x); }
FORMULA Real squash_of(Real x) { return tanh_of(x); }
#endif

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
  return t *
         polynomial(t * t, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800);
}

// Abramowitz and Stegun's formula 26.2.17, within 7.5e-8.
FORMULA Real normal_cdf(Real x) {
  const Real t = 1.f / (1.f + 0.2316419f * abs_of(x));
  const Real series =
      polynomial(t, 0.319381530f, -0.356563782f, 1.781477937f, -1.821255978f, 1.330274429f);
  const Real tail = 0.39894228f * exp_of(-0.5f * x * x) * t * series;
  return x < 0.f ? tail : 1.f - tail;
}
