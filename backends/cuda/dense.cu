// The rest of a dense stack's step in kernels of our own: see dense.py.

#if !HEAD
KERNEL output_logits(PRODUCT, float* logits) {
  multiply_tile<ForwardTile, true, false>(JOB, blockIdx.x, Store{logits, pitch_of(columns)});
}

KERNEL output_deltas(Factor* deltas, int rows, float* logits, OBJECTIVE) {
  const int row = blockIdx.x * kWarps + threadIdx.x / 32;
  if (row < rows) OWN_ROW(row, logits + Index(row) * pitch_of(kOutputs)).find_deltas(deltas);
}
#endif

#if WARPGROUPS
KERNEL clear(Octet* octets, Index count) {
  const Index at = Index(blockIdx.x) * kThreads + threadIdx.x;
  if (at < count) octets[at] = {};
}
#endif

// A block's part of the update: a tile of a layer's weights, or, without inputs, 32 of its biases.
struct alignas(16) Task {
  Index x_at, deltas_at, copy_at;  // among the factors
  Index parameters_at;
  int inputs, units, tile, unused;
};

// Updates parameters, whose state lies `count` apart. Those that no product reads as they are
// should leave the cache first.
struct Learn {
  float *flat, *state;  // from the first of them on
  Factor* copy;
  Index count;
  int units;
  Step step;

  struct Parameter {
    float value, slots[kMaxSlots];
  };

  static FORMULA float read(const float& from) { return kCopiesWeights ? __ldcs(&from) : from; }
  static FORMULA void write(float& to, float value) {
    if (kCopiesWeights) __stcs(&to, value);
    else to = value;
  }

  FORMULA Parameter load(Cell cell) const {
    Parameter own = {read(cell.in_rows(flat, units))};
    UNROLLED for (int s = 0; s < slots_of(kRule); ++s)
      own.slots[s] = read(cell.in_rows(state + s * count, units));
    return own;
  }
  FORMULA float store(Cell cell, float gradient, Parameter own) const {
    update(kRule, step, gradient, own.value, own.slots);
    UNROLLED for (int s = 0; s < slots_of(kRule); ++s)
      write(cell.in_rows(state + s * count, units), own.slots[s]);
    write(cell.in_rows(flat, units), own.value);
    return own.value;
  }
  FORMULA void operator()(Cell cell, float gradient, Parameter own) const {
    const float value = store(cell, gradient, own);
    if (kCopiesWeights) cell.in(copy, pitch_of(units)) = narrowed(value);
  }
};

#if TABLE
// out <- a @ b', unpadded
KERNEL lookup_gradient(PRODUCT, float* out) {
  multiply_tile<BackwardTile, true, true>(JOB, blockIdx.x, Store{out, columns});
}

// The table starts the flat buffer. Its gradient is left at zero for the next step.
KERNEL update_table(float* flat, float* state, Index count, const Step* step, float* gradient,
                    Index size) {
  const Index at = Index(blockIdx.x) * kThreads + threadIdx.x;
  if (at >= size) return;
  const Learn learn = {flat + at, state + at, nullptr, count, 0, *step};
  learn.store({}, gradient[at], learn.load({}));
  gradient[at] = 0.f;
}
#endif

// A bias's gradient is the sum of a column of the deltas. A thread takes an octet of every 64th
// row.
FORMULA void learn_biases(const Factor* deltas, int rows, int left, const Learn& learn) {
  constexpr int kDown = kThreads / 4, kPitch = 36;
  const int column = left + threadIdx.x % 4 * 8, pitch = pitch_of(learn.units);
  float totals[8] = {};
  if (column < learn.units) {
#pragma unroll 8
    for (int row = threadIdx.x / 4; row < rows; row += kDown) {
      const Octet octet = reinterpret_cast<const Octet&>(cell_at(row, column).in(deltas, pitch));
      UNROLLED for (int i = 0; i < 8; ++i)
        totals[i] += widened(octet.at[i]);
    }
  }
  UNROLLED for (int i = 0; i < 8; ++i)
    shared_memory[threadIdx.x / 4 * kPitch + threadIdx.x % 4 * 8 + i] = totals[i];
  __syncthreads();
  if (threadIdx.x >= 32 || left + threadIdx.x >= learn.units) return;
  const auto bias = learn.load(cell_at(0, left + threadIdx.x));
  float total = 0.f;
  for (int part = 0; part < kDown; ++part) total += shared_memory[part * kPitch + threadIdx.x];
  learn.store(cell_at(0, left + threadIdx.x), total, bias);
}

// Finds the gradients of all layers, and updates each parameter without storing its gradient.
KERNEL learn(float* flat, float* state, Index count, const Step* step, const Task* tasks,
             Factor* factors, int rows) {
  const Task task = tasks[blockIdx.x];
  const Factor* deltas = factors + task.deltas_at;
  flat += task.parameters_at, state += task.parameters_at;
  if (!task.inputs) {
    const Learn learn = {flat, state, nullptr, count, task.units, without_decay(*step)};
    return learn_biases(deltas, rows, 32 * task.tile, learn);
  }
  const Learn learn = {flat, state, factors + task.copy_at, count, task.units, *step};
  const Product job = {
      factors + task.x_at, deltas, pitch_of(task.inputs), pitch_of(task.units), task.inputs,
      task.units,          rows};
  multiply_tile<GradientTile, false, false>(job, task.tile, learn);
}
