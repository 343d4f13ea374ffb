// The wrapper's element-wise operations: see Backend in base.py. They are compiled once, and
// serve every net. Whatever changes between steps is read from `step`, so a graph can replay them.

typedef long long Index;

#define FOR_EACH(i, count)                                                  \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); \
       i += Index(gridDim.x) * blockDim.x)

// Kernels over a matrix put its columns along the grid's x, and its rows along y.
#define FOR_EACH_CELL(row, column, rows, width) \
  for (Index row = blockIdx.y; row < (rows); row += gridDim.y) FOR_EACH(column, width)

// The first five arguments are rows.Rows.
extern "C" __global__ void gather(const float* base, const Index* offsets, Index stride,
                                  Index run_stride, int runs, const int* order, float* out,
                                  float noise, const Step* step, int rows, int width) {
  const unsigned run = width / runs;
  FOR_EACH_CELL(row, k, rows, width) {
    const float* start = base + (offsets ? offsets[order[row]] : order[row] * stride);
    float value = start[runs == 1 ? k : unsigned(k) / run * run_stride + unsigned(k) % run];
    if (noise != 0.f) value += noise * input_noise(row_key(*step, 0, int(row)), unsigned(k));
    out[row * width + k] = value;
  }
}

// `slopes` may be null.
extern "C" __global__ void activate_units(int activation, float* values, const float* bias,
                                          float* slopes, float dropout, int layer, const Step* step,
                                          int rows, int width) {
  FOR_EACH_CELL(row, j, rows, width) {
    Point point = activate(activation, values[row * width + j] + bias[j]);
    if (dropout != 0.f)
      point = dropped_out(point, row_key(*step, layer + 1, int(row)), unsigned(j), dropout);
    values[row * width + j] = point.value;
    if (slopes) slopes[row * width + j] = point.slope;
  }
}

// In the next two a warp takes a row.
FORMULA OutputRow<32> biased_row(float* values, const float* bias, Index row, int width) {
  const OutputRow<32> output = {values + row * width, width, true};
  for (int j = output.lane(); j < width; j += 32) output.values[j] += bias[j];
  return output;
}

extern "C" __global__ void softmax_rows(float* values, const float* bias, int rows, int width) {
  FOR_EACH(thread, Index(rows) * 32) apply_softmax(biased_row(values, bias, thread / 32, width));
}

extern "C" __global__ void output_delta(int activation, int loss, float parameter, float* values,
                                        const float* bias, const int* labels, const float* targets,
                                        const float* weights, const int* order, float* losses,
                                        int rows, int width) {
  FOR_EACH(thread, Index(rows) * 32) {
    const Index row = thread / 32, example = order[row];
    OutputRow<32> output = biased_row(values, bias, row, width);
    if (labels) output.label = labels[example];
    else output.targets = targets + example * width;
    const float value =
        loss_and_delta(output, activation, loss, parameter, weights ? weights[example] : 1.f);
    if (output.lane() == 0) losses[row] = value;
  }
}

// scores <- (2, rows): each row's cross-entropy after softmax, and its likeliest class. They are in
// float64, as the host's would be, so that a loss near zero is not lost.
extern "C" __global__ void score_classes(const float* logits, const int* labels, double* scores,
                                         int rows, int width) {
  FOR_EACH(thread, Index(rows) * 32) {
    const Index row = thread / 32;
    const float* own = logits + row * width;
    const int lane = threadIdx.x % 32;
    float peak = own[0];
    for (int j = lane; j < width; j += 32) peak = fmaxf(peak, own[j]);
    peak = OutputRow<32>{}.max(peak);
    double total = 0;
    int likeliest = width - 1;
    for (int j = lane; j < width; j += 32) {
      total += exp(double(own[j]) - peak);
      if (own[j] == peak) likeliest = min(likeliest, j);
    }
    UNROLLED for (int d = 16; d > 0; d /= 2) {
      total += __shfl_xor_sync(kWholeWarp, total, d);
      likeliest = min(likeliest, __shfl_xor_sync(kWholeWarp, likeliest, d));
    }
    if (lane == 0)
      scores[row] = log(total) - (double(own[labels[row]]) - peak), scores[rows + row] = likeliest;
  }
}

extern "C" __global__ void multiply(const float* values, const float* factors, int is_matrix,
                                    float* out, int rows, int width) {
  FOR_EACH_CELL(row, j, rows, width)
  out[row * width + j] = values[row * width + j] * factors[is_matrix * row * width + j];
}

// A row of `ids` is `each` ids and then `passed` numbers.
extern "C" __global__ void look_up(const float* table, int id_count, int width, const float* ids,
                                   float* out, Index count, int each, int passed) {
  const int outputs = each * width + passed;
  FOR_EACH(i, count) {
    const float* row = ids + i / outputs * (each + passed);
    const int j = int(i % outputs);
    if (j >= each * width) out[i] = row[j - each * width + each];
    else out[i] = table[Index(id_of(row[j / width], id_count)) * width + j % width];
  }
}

// Adds to `sums` the values of up to kListed lookups from `first` on, with a block for each. The
// first lookup of an id lists all of that id, and adds them up in a fixed order.
extern "C" __global__ __launch_bounds__(256, 4) void sum_by_id(const float* ids, Index first,
                                                               const float* values, float* sums,
                                                               int id_count, int width, int each,
                                                               int passed) {
  constexpr int kBlockThreads = 256, kListed = 1024, kRounds = kListed / kBlockThreads;
  constexpr int kColumns = 64, kSlices = kBlockThreads / kColumns, kAtOnce = 16;
  __shared__ unsigned votes[kListed / 32];  // a bit for each lookup of this id
  __shared__ Index starts[kListed];         // of their values
  __shared__ float parts[kBlockThreads];
  const auto skipped = [&](int at) { return passed ? (first + at) / each * passed : 0; };
  const auto id_at = [&](int at) { return id_of(ids[first + at + skipped(at)], id_count); };
  const int id = id_at(blockIdx.x), lane = threadIdx.x % 32;

  bool is_own[kRounds], is_repeat = false;
  UNROLLED for (int i = 0; i < kRounds; ++i) {
    const unsigned at = i * kBlockThreads + threadIdx.x;
    is_own[i] = id_at(at < gridDim.x ? at : 0) == id && at < gridDim.x;
    is_repeat |= is_own[i] && at < blockIdx.x;
  }
  UNROLLED for (int i = 0; i < kRounds; ++i) {
    const unsigned vote = __ballot_sync(kWholeWarp, is_own[i]);
    if (lane == 0) votes[(i * kBlockThreads + threadIdx.x) / 32] = vote;
  }
  if (__syncthreads_or(is_repeat)) return;

  int count = __popc(votes[lane]), later = 0;  // the bits of all votes, and of those after `lane`
  UNROLLED for (int d = 1; d < 32; d *= 2) {
    const int other = __shfl_xor_sync(kWholeWarp, count, d);
    count += other, later += lane & d ? 0 : other;
  }
  UNROLLED for (int i = 0; i < kRounds; ++i) {
    const int at = i * kBlockThreads + threadIdx.x;
    const int left = __shfl_sync(kWholeWarp, later, at / 32) + __popc(votes[at / 32] >> lane);
    if (is_own[i]) starts[count - left] = (first + at) * width + skipped(at);
  }

  const int slice = threadIdx.x / kColumns;
  for (int corner = 0; corner < width; corner += kColumns) {
    __syncthreads();
    const int column = min(corner + int(threadIdx.x) % kColumns, width - 1);
    float sum = slice == 0 ? sums[Index(id) * width + column] : 0.f;
    for (int next = slice; next < count; next += kAtOnce * kSlices) {
      float loaded[kAtOnce];
      UNROLLED for (int i = 0; i < kAtOnce; ++i)
        loaded[i] = next + i * kSlices < count ? values[starts[next + i * kSlices] + column] : 0.f;
      UNROLLED for (int i = 0; i < kAtOnce; ++i)
        sum += loaded[i];
    }
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (slice > 0 || corner + int(threadIdx.x) >= width) continue;
    UNROLLED for (int other = 1; other < kSlices; ++other)
      sum += parts[other * kColumns + threadIdx.x];
    sums[Index(id) * width + column] = sum;
  }
}

// `square` is that of the vector's length. Where it has overflowed, the vector becomes 0.
extern "C" __global__ void clip(float* values, const float* square, float limit, Index count) {
  const float factor = limit / sqrtf(*square);
  if (factor < 1.f) FOR_EACH(i, count) values[i] *= factor;
}

extern "C" __global__ void update_all(int rule, float* parameters, const float* gradient,
                                      float* state, const Step* step, Index biases_at,
                                      Index count) {
  FOR_EACH(i, count) {
    float value = parameters[i], slots[kMaxSlots];
    UNROLLED for (int s = 0; s < kMaxSlots; ++s)
      if (s < slots_of(rule)) slots[s] = state[s * count + i];
    update(rule, i < biases_at ? *step : without_decay(*step), gradient[i], value, slots);
    UNROLLED for (int s = 0; s < kMaxSlots; ++s)
      if (s < slots_of(rule)) state[s * count + i] = slots[s];
    parameters[i] = value;
  }
}

extern "C" __global__ void find_nonfinite(const float* values, int* found, Index count) {
  FOR_EACH(i, count) if (!isfinite(values[i]))* found = 1;
}

// The tape of replay.py starts with two cursors. Each kernel reads one, and writes the other.
struct Cursor {
  int step, row;  // as words from the tape's start
};

// The tape is on the host, so one thread asks for all.
FORMULA Cursor cursor_at(const Cursor* cursor) {
  __shared__ Cursor shared;
  if (threadIdx.x == 0) shared = *cursor;
  __syncthreads();
  return shared;
}

extern "C" __global__ void load_window(int* tape, int* steps, int step_words, int* order,
                                       int rows) {
  Cursor* cursors = reinterpret_cast<Cursor*>(tape);
  const Cursor window = cursor_at(cursors);
  FOR_EACH(i, step_words) steps[i] = tape[window.step + i];
  FOR_EACH(i, rows) order[i] = tape[window.row + i];
  FOR_EACH(i, 1) cursors[1] = window;
}

// The losses take the place of their rows' numbers.
extern "C" __global__ void store_window(int* tape, int step_words, const int* losses, int rows) {
  Cursor* cursors = reinterpret_cast<Cursor*>(tape);
  const Cursor window = cursor_at(cursors + 1);
  FOR_EACH(i, rows) tape[window.row + i] = losses[i];
  FOR_EACH(i, 1) cursors[0] = {window.step + step_words, window.row + rows};
}
