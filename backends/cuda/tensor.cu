// What lies between the products of a step on tensor cores: see tensor.py.

#define KERNEL extern "C" __global__ __launch_bounds__(kThreads) void

constexpr int kWarps = kThreads / 32;

#if BF16
// The upper half of a float, rounded to the nearest and on a tie to even.
typedef unsigned short Factor;
FORMULA float widened(Factor factor) { return __uint_as_float(unsigned(factor) << 16); }
FORMULA Factor narrowed(float value) {
  const unsigned bits = __float_as_uint(value);
  return Factor(value != value ? 0x7FC0u : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16);
}
#else
typedef float Factor;  // cuBLAS rounds it to TF32 itself
FORMULA float widened(Factor factor) { return factor; }
FORMULA Factor narrowed(float value) { return value; }
#endif

struct alignas(16) Octet {
  Factor at[8];
};

FORMULA int octets_of(int width) { return (width + 7) / 8; }

// A thread's octet in a matrix of factors.
struct Place {
  Index octet;
  int row, column;

  FORMULA explicit Place(int width) : octet(Index(blockIdx.x) * kThreads + threadIdx.x) {
    row = int(octet / octets_of(width));
    column = 8 * int(octet - Index(row) * octets_of(width));
  }
};

// From `base` to `runs` the arguments are rows.Rows. Without an `order`, the rows come as they lie.
KERNEL gather(Octet* out, int rows, int width, const float* base, const Index* offsets,
              Index stride, Index run_stride, int runs, const int* order, float noise,
              const Step* step) {
  const Place own(width);
  if (own.row >= rows) return;
  const int example = order ? order[own.row] : own.row, run = width / runs;
  const float* start = base + (offsets ? offsets[example] : example * stride);
  float values[8];
  UNROLLED for (int i = 0, k = own.column; i < 8; ++i, ++k)
    values[i] = k < width ? start[runs == 1 ? k : k / run * run_stride + k % run] : 0.f;
  if (noise != 0.f) UNROLLED
    for (int i = 0, k = own.column; i < 8; ++i, ++k)
      if (k < width) values[i] += noise * input_noise(row_key(*step, 0, own.row), unsigned(k));
  Octet octet;
  UNROLLED for (int i = 0; i < 8; ++i)
    octet.at[i] = narrowed(values[i]);
  out[own.octet] = octet;
}

// Eight neighbouring hidden units. Slopes are worked out again, which is faster than storing them.
struct Units {
  int width, column, activation, layer;
  float dropout, biases[8];

  FORMULA Units(int width, int column, const float* bias, int activation, float dropout, int layer)
      : width(width), column(column), activation(activation), layer(layer), dropout(dropout) {
    UNROLLED for (int i = 0; i < 8; ++i)
      biases[i] = column + i < width ? bias[column + i] : 0.f;
  }

  FORMULA void evaluate(const Octet sums, const Step* step, int row, Point* points) const {
    UNROLLED for (int i = 0; i < 8; ++i)
      points[i].value = widened(sums.at[i]) + biases[i];
    if (activation == kRelu) {  // the usual one is spared eight switches
      UNROLLED for (int i = 0; i < 8; ++i)
        points[i] = activate(kRelu, points[i].value);
    } else {
      UNROLLED for (int i = 0; i < 8; ++i)
        points[i] = activate(activation, points[i].value);
    }
    if (dropout != 0.f) {
      const unsigned key = row_key(*step, layer + 1, row);
      UNROLLED for (int i = 0; i < 8; ++i)
        points[i] = dropped_out(points[i], key, unsigned(column + i), dropout);
    }
    UNROLLED for (int i = 0; i < 8; ++i)
      if (column + i >= width) points[i] = {0.f, 0.f};
  }
};

KERNEL activations(Octet* out, int rows, int width, const Octet* sums, const float* bias,
                   int activation, float dropout, int layer, const Step* step) {
  const Place own(width);
  if (own.row >= rows) return;
  Point points[8];
  Units(width, own.column, bias, activation, dropout, layer)
      .evaluate(sums[own.octet], step, own.row, points);
  Octet octet;
  UNROLLED for (int i = 0; i < 8; ++i)
    octet.at[i] = narrowed(points[i].value);
  out[own.octet] = octet;
}

// Turns dy into dy * f'(z). A block takes a band of rows by 32 octets, and adds up its rows.
KERNEL hidden_deltas(Octet* deltas, int rows, int width, const Octet* sums, const float* bias,
                     int activation, float dropout, int layer, const Step* step, float* bands) {
  constexpr int kRows = kBand / kWarps;
  const int octets = octets_of(width), across = (octets + 31) / 32, band = blockIdx.x / across;
  const int first = blockIdx.x % across * 32, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int top = band * kBand + warp * kRows, own_rows = first + lane < octets ? rows - top : 0;
  const Index start = Index(top) * octets + first + lane;
  const Units units(width, 8 * (first + lane), bias, activation, dropout, layer);
  Octet z[kRows], dy[kRows];
  UNROLLED for (int r = 0; r < kRows; ++r)
    if (r < own_rows) z[r] = sums[start + r * octets], dy[r] = deltas[start + r * octets];
  float totals[8] = {};
  UNROLLED for (int r = 0; r < kRows; ++r) {
    if (r >= own_rows) continue;
    Point points[8];
    units.evaluate(z[r], step, top + r, points);
    UNROLLED for (int i = 0; i < 8; ++i) {
      const float delta = widened(dy[r].at[i]) * points[i].slope;
      totals[i] += delta, dy[r].at[i] = narrowed(delta);
    }
    deltas[start + r * octets] = dy[r];
  }
  UNROLLED for (int i = 0; i < 8; ++i)
    shared_memory[8 * threadIdx.x + i] = totals[i];
  __syncthreads();
  for (int j = threadIdx.x; j < 256 && 8 * first + j < width; j += kThreads) {
    float total = 0.f;
    UNROLLED for (int w = 0; w < kWarps; ++w)
      total += shared_memory[256 * w + j];
    bands[8 * (Index(band) * octets + first) + j] = total;
  }
}

// A warp takes a row. Its deltas replace the logits too, for the biases' gradient.
KERNEL output_deltas(Factor* deltas, int rows, int width, float* logits, const float* bias,
                     int activation, int loss, float parameter, const int* labels,
                     const float* targets, const float* weights, const int* order, float* losses) {
  const int row = blockIdx.x * kWarps + threadIdx.x / 32;
  if (row >= rows) return;
  const Index example = order[row], start = Index(row) * 8 * octets_of(width);
  OutputRow<32> output = {logits + start, width, true};
  if (labels) output.label = labels[example];
  else output.targets = targets + example * width;
  for (int j = output.lane(); j < width; j += 32) output.values[j] += bias[j];
  const float value =
      loss_and_delta(output, activation, loss, parameter, weights ? weights[example] : 1.f);
  for (int j = output.lane(); j < width; j += 32) deltas[start + j] = narrowed(output.values[j]);
  if (output.lane() == 0) losses[row] = value;
}

// One parameter with its state, which lies `count` apart.
struct Parameter {
  float value, slots[kMaxSlots];

  FORMULA void load(int rule, const float* flat, const float* state, Index count, Index at) {
    value = flat[at];
    UNROLLED for (int s = 0; s < kMaxSlots; ++s)
      if (s < slots_of(rule)) slots[s] = state[s * count + at];
  }
  FORMULA void store(int rule, float* flat, float* state, Index count, Index at) const {
    flat[at] = value;
    UNROLLED for (int s = 0; s < kMaxSlots; ++s)
      if (s < slots_of(rule)) state[s * count + at] = slots[s];
  }
};

// In the first blocks a warp takes a bias, whose gradient is a column of `parts`, summed.
KERNEL update_layer(int rule, const Step* record, float* flat, float* state, Index count,
                    Index weights_at, Index bias_at, int inputs, int units, const float* gradient,
                    Factor* copy, const float* parts, int part_count) {
  const Step step = *record;
  const int bias_blocks = (units + kWarps - 1) / kWarps, pitch = 8 * octets_of(units);
  if (blockIdx.x < bias_blocks) {
    const int unit = blockIdx.x * kWarps + threadIdx.x / 32;
    if (unit >= units) return;
    const OutputRow<32> warp = {};
    float total = 0.f;
    for (int part = warp.lane(); part < part_count; part += 32)
      total += parts[Index(part) * pitch + unit];
    total = warp.sum(total);
    if (warp.lane() != 0) return;
    Parameter bias;
    bias.load(rule, flat, state, count, bias_at + unit);
    update(rule, without_decay(step), total, bias.value, bias.slots);
    return bias.store(rule, flat, state, count, bias_at + unit);
  }
  // All loads come first, so that they are under way together.
  const Index first = Index(blockIdx.x - bias_blocks) * kUpdated * kThreads + threadIdx.x;
  const Index size = Index(inputs) * units;
  Parameter weights[kUpdated];
  float slopes[kUpdated];
  Index padded[kUpdated];
  UNROLLED for (int i = 0; i < kUpdated; ++i) {
    const Index at = first + i * kThreads;
    padded[i] = pitch == units ? at : at + at / units * (pitch - units);
    if (at >= size) continue;
    slopes[i] = gradient[padded[i]];
    weights[i].load(rule, flat, state, count, weights_at + at);
  }
  UNROLLED for (int i = 0; i < kUpdated; ++i) {
    const Index at = first + i * kThreads;
    if (at >= size) continue;
    update(rule, step, slopes[i], weights[i].value, weights[i].slots);
    weights[i].store(rule, flat, state, count, weights_at + at);
    copy[padded[i]] = narrowed(weights[i].value);
  }
}
