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

// Adds to `sums`.
extern "C" __global__ void sum_by_id(const float* ids, Index count, const float* values,
                                     float* sums, int id_count, int width, int each, int passed) {
  constexpr int kBlockThreads = 256, kListed = 1024;
  __shared__ OwnLookups<kBlockThreads, kListed> lookups;
  __shared__ float stage[kStagedFloats];
  const auto skipped = [&](Index lookup) { return passed ? lookup / each * passed : 0; };
  for (Index first = 0; first < count; first += kListed) {
    lookups.list(int(min(Index(kListed), count - first)), blockIdx.x, gridDim.x, [&](int lookup) {
      return id_of(ids[first + lookup + skipped(first + lookup)], id_count);
    });
    lookups.add<4>(sums, width, stage, [&](int lookup, int column) {
      return values[(first + lookup) * width + skipped(first + lookup) + column];
    });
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
