// The formulas of formulas.py, inlined by both the C++ and the CUDA kernels.
//
// Whoever includes this defines FORMULA (an inline qualifier), Real and Bits (a float and an
// unsigned, or vectors of them), and the primitives splat, to_real, abs_of, exp_of, log_of,
// tanh_of, sqrt_of, sin_pi, normal_cdf and quotient. Comparisons are written so that NaN passes
// through them. There is no include guard: the C++ includes it once for each instruction set.

// In the order of the tables in formulas.py.
enum Activation {
  kSoftmax,
  kLinear,
  kLogistic,
  kTanh,
  kBipolar,
  kRelu,
  kLeakyRelu,
  kSilu,
  kGelu,
  kExp,
  kActivationCount
};
enum Loss {
  kCrossEntropy,
  kMse,
  kMae,
  kHuber,
  kPoisson,
  kQuantile,
  kClippedAtFloat,
  kClippedAtDouble
};
enum Rule { kMomentum, kNesterov, kAdamW, kRuleCount };

constexpr int kMaxSlots = 2;
FORMULA constexpr int slots_of(int rule) { return rule == kAdamW ? 2 : 1; }

// plan.step_dtype
struct Step {
  unsigned position;
  int rows;
  unsigned noise_key, padding;
  float gradient_scale, l2, rate, decay, momentum, square_share, correction, epsilon;
};

// A function's value and its derivative.
struct Point {
  Real value, slope;
};

FORMULA Point logistic(Real z) {
  const Real small = exp_of(-abs_of(z));
  const Real value = (z < 0.f ? small : splat(1.f)) / (1.f + small);
  return {value, value * (1.f - value)};
}

FORMULA Point activate(int activation, Real z) {
  switch (activation) {
    case kLogistic:
      return logistic(z);
    case kTanh: {
      const Real value = tanh_of(z);
      return {value, 1.f - value * value};
    }
    case kBipolar: {
      const Real value = tanh_of(0.5f * z);
      return {value, 0.5f * (1.f - value * value)};
    }
    case kRelu:
      return {z < 0.f ? splat(0.f) : z, z > 0.f ? splat(1.f) : splat(0.f)};
    case kLeakyRelu: {
      const Real slope = z > 0.f ? splat(1.f) : splat(0.01f);
      return {z * slope, slope};
    }
    case kSilu: {
      const Point gate = logistic(z);
      return {z * gate.value, gate.value + z * gate.slope};
    }
    case kGelu: {
      const Real gate = normal_cdf(z);
      return {z * gate, gate + z * exp_of(-0.5f * z * z) * 0.39894228f};  // 1 / sqrt(2 pi)
    }
    case kExp: {  // exp_of takes nothing above 0
      const Real small = exp_of(-abs_of(z)), value = z < 0.f ? small : 1.f / small;
      return {value, value};
    }
    default:  // linear; softmax is applied to a whole row, below
      return {z, splat(1.f)};
  }
}

// error = output - target
FORMULA Point elementwise_loss(int loss, Real error) {
  switch (loss) {
    case kMae:
      return {abs_of(error), error > 0.f ? splat(1.f) : (error < 0.f ? splat(-1.f) : error)};
    case kHuber: {
      const Real slope = error > 1.f ? splat(1.f) : (error < -1.f ? splat(-1.f) : error);
      return {slope * (error - 0.5f * slope), slope};
    }
    default:
      return {0.5f * error * error, error};
  }
}

// Half the Poisson deviance of the mean exp(z), and its slope by z.
FORMULA Point poisson(Real z, Real mean, Real target) {
  const Real log_target = log_of(target > 0.f ? target : splat(1.f));
  return {mean - target + target * (log_target - z), mean - target};
}

// The pinball loss, which is least where the share `quantile` of the targets lies below the output.
FORMULA Point pinball(Real error, float quantile) {
  const Real slope = error > 0.f ? splat(1.f - quantile) : (error < 0.f ? splat(-quantile) : error);
  return {slope * error, slope};
}

FORMULA bool is_cross_entropy(int loss) {
  return loss == kCrossEntropy || loss == kClippedAtFloat || loss == kClippedAtDouble;
}

// Holds -log(probability) to the cross-entropy's ceiling, if it has one.
FORMULA Real clipped(int loss, Real surprise) {
  if (loss == kCrossEntropy) return surprise;
  const float ceiling = loss == kClippedAtFloat ? 15.942385f : 36.043653f;
  return surprise > ceiling ? splat(ceiling) : surprise;
}

// The functions below work on one row of the output layer, spread over vector lanes or threads.
// A Row has `outputs` and `stride` to walk it; logit(j), target(j) and store(j, value);
// inside(j, value, otherwise) to blank lanes past its end; and sum and max across the lanes.
// Those two give a Row::Scalar, which is a float unless each lane has a row of its own.

template <class Row>
struct Softmax {
  typename Row::Scalar peak, total;  // output = exp(logit - peak) / total
};

template <class Row>
FORMULA Softmax<Row> softmax_of(const Row& row) {
  Real peaks = splat(-3.4e38f), totals = splat(0.f);
  for (int j = 0; j < row.outputs; j += row.stride) {
    const Real z = row.inside(j, row.logit(j), peaks);
    peaks = z > peaks ? z : peaks;
  }
  const auto peak = row.max(peaks);
  for (int j = 0; j < row.outputs; j += row.stride)
    totals += row.inside(j, exp_of(row.logit(j) - peak), splat(0.f));
  return {peak, row.sum(totals)};
}

template <class Row>
FORMULA void apply_softmax(const Row& row) {
  const Softmax<Row> softmax = softmax_of(row);
  for (int j = 0; j < row.outputs; j += row.stride)
    row.store(j, exp_of(row.logit(j) - softmax.peak) / softmax.total);
}

// Replaces the logits by the gradient of the row's weighted loss, and returns that loss.
// `parameter` is the quantile of that loss, and the label smoothing of any other.
template <class Row>
FORMULA typename Row::Scalar loss_and_delta(const Row& row, int activation, int loss,
                                            float parameter, typename Row::Scalar weight) {
  const Real zero = splat(0.f);
  const float smoothing = loss == kQuantile ? 0.f : parameter;
  const float spread = smoothing / (activation == kSoftmax ? float(row.outputs) : 2.f);
  Real terms = zero;
  if (activation != kSoftmax) {
    for (int j = 0; j < row.outputs; j += row.stride) {
      const Real z = row.logit(j), target = (1.f - smoothing) * row.target(j) + spread;
      const Point output = activate(activation, z);
      Point term;
      if (is_cross_entropy(loss)) {
        const Real surprise = (z < 0.f ? zero : z) - target * z + log_of(1.f + exp_of(-abs_of(z)));
        term = {clipped(loss, surprise), output.value - target};
      } else if (loss == kPoisson) {
        term = poisson(z, output.value, target);
      } else if (loss == kQuantile) {
        term = pinball(z - target, parameter);
      } else {
        term = elementwise_loss(loss, output.value - target);
        term.slope *= output.slope;
      }
      terms += row.inside(j, term.value, zero);
      row.store(j, row.inside(j, weight * term.slope, zero));
    }
    return weight * row.sum(terms);
  }

  // Through softmax, delta = a * (pull - sum(a * pull)), where pull is the loss's slope by the
  // output a. For cross-entropy a * pull is -target, which needs no division.
  const Softmax<Row> softmax = softmax_of(row);
  const Real log_total = log_of(splat(softmax.total));
  const Real inverse_total = quotient(splat(1.f), splat(softmax.total));
  const auto output_of = [&](int j) { return exp_of(row.logit(j) - softmax.peak) * inverse_total; };
  const auto term_of = [&](int j) -> Point {
    const Real target = (1.f - smoothing) * row.target(j) + spread;
    if (is_cross_entropy(loss))
      return {target * clipped(loss, log_total - (row.logit(j) - softmax.peak)), -target};
    const Point term = elementwise_loss(loss, output_of(j) - target);
    return {term.value, term.slope * output_of(j)};
  };
  Real pulls = zero;
  for (int j = 0; j < row.outputs; j += row.stride) {
    const Point term = term_of(j);
    terms += row.inside(j, term.value, zero);
    pulls += row.inside(j, term.slope, zero);
  }
  const auto total_pull = row.sum(pulls), total = row.sum(terms);
  for (int j = 0; j < row.outputs; j += row.stride)
    row.store(j, row.inside(j, weight * (term_of(j).slope - output_of(j) * total_pull), zero));
  return weight * total;
}

// Biases take the same update without decay.
FORMULA Step without_decay(Step step) {
  step.l2 = step.decay = 0.f;
  return step;
}

// The share of a weight that SGD takes off in a step, by l2 and decay together.
FORMULA float shrinkage(const Step& step) { return step.rate * step.l2 + step.decay; }

FORMULA void descend(int rule, const Step& step, Real descent, Real& weight, Real& velocity) {
  velocity = step.momentum * velocity - descent;
  weight += rule == kNesterov ? step.momentum * velocity - descent : velocity;
}

// `gradient` is the sum over the bunch, and `state` has slots_of(rule) values.
FORMULA void update(int rule, const Step& step, Real gradient, Real& weight, Real* state) {
  if (rule == kAdamW) {
    Real &mean = state[0], &square = state[1];
    gradient = step.gradient_scale * gradient + step.l2 * weight;
    mean += (1.f - step.momentum) * (gradient - mean);
    square += step.square_share * (gradient * gradient - square);
    weight -= step.decay * weight;
    weight -= step.rate * quotient(mean, sqrt_of(square) * step.correction + step.epsilon);
  } else {
    const Real descent = (step.rate * step.gradient_scale) * gradient + shrinkage(step) * weight;
    descend(rule, step, descent, weight, state[0]);
  }
}

constexpr unsigned kGolden = 0x9E3779B9u;

template <class Unsigned>
FORMULA Unsigned mix(Unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

// `row` counts within the bunch. Source 0 is the input noise, and l + 1 is layer l's dropout.
FORMULA unsigned row_key(const Step& step, int source, int row) {
  return mix(mix(step.noise_key + unsigned(source) * kGolden) ^ (step.position + unsigned(row)));
}

// Which word of a stratum a sampled softmax takes. Ids have no noise, so source 0 is free.
FORMULA int drawn_word(unsigned key, unsigned stratum, unsigned size) {
  return int(mix(key + stratum * kGolden) % size);
}

FORMULA Real uniform(Bits bits) { return to_real(bits >> 8) * (1.f / 16777216.f); }

FORMULA Point dropped_out(Point point, unsigned key, Bits unit, float rate) {
  const Real factor =
      uniform(mix(key + unit * kGolden)) >= rate ? splat(1.f / (1.f - rate)) : splat(0.f);
  return {point.value * factor, point.slope * factor};
}

FORMULA Real input_noise(unsigned key, Bits unit) {
  const Bits bits = mix(key + unit * kGolden);
  return sqrt_of(-2.f * log_of(1.f - uniform(bits))) * sin_pi(uniform(mix(bits + kGolden)) - 0.5f);
}
