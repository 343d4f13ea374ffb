// The wrapper's element-wise operations: see Backend in base.py. They are compiled once, and
// serve every net. Whatever changes between steps is read from `step`, so a graph can replay them.

typedef long long Index;

#define FOR_EACH(i, count)                                                  \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); \
       i += Index(gridDim.x) * blockDim.x)

// Kernels over a matrix put its columns along the grid's x, and its rows along y.
#define FOR_EACH_CELL(row, column, rows, width) \
  for (Index row = blockIdx.y; row < (rows); row += gridDim.y) FOR_EACH(column, width)

extern "C" __global__ void gather(const float* inputs, const int* order, float* out, float noise,
                                  const Step* step, int rows, int width) {
  FOR_EACH_CELL(row, k, rows, width) {
    float value = inputs[Index(order[row]) * width + k];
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

extern "C" __global__ void output_delta(int activation, int loss, float smoothing, float* values,
                                        const float* bias, const int* labels, const float* targets,
                                        const float* weights, const int* order, float* losses,
                                        int rows, int width) {
  FOR_EACH(thread, Index(rows) * 32) {
    const Index row = thread / 32, example = order[row];
    OutputRow<32> output = biased_row(values, bias, row, width);
    if (labels) output.label = labels[example];
    else output.targets = targets + example * width;
    const float value =
        loss_and_delta(output, activation, loss, smoothing, weights ? weights[example] : 1.f);
    if (output.lane() == 0) losses[row] = value;
  }
}

extern "C" __global__ void multiply(float* values, const float* factors, Index count) {
  FOR_EACH(i, count) values[i] *= factors[i];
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
