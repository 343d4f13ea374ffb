// One step of all rows, between two of cuBLAS's products. A thread has one unit of one row.
// `product`, `state`, `memory`, `pull`, `carry` and `deltas` have a record for each row.

extern "C" __global__ void take_step(const float* sums, const float* product,
                                     const float* input_bias, const float* state_bias,
                                     const float* lengths, float* states, float* saved,
                                     float* state, float* memory, float* y, int rows, int steps,
                                     int step) {
  const Index own = Index(blockIdx.x) * kThreads + threadIdx.x, row = own / kUnits;
  if (row >= rows) return;
  const Index unit = own % kUnits, place = row * steps + step;
  float a[kGates], s[kGates], before = 0.f, after = 0.f;
  if (step < lengths[row]) {
    UNROLLED for (int g = 0; g < kGates; ++g) {
      const Index column = g * kUnits + unit;
      a[g] = sums[place * kWidth + column] + input_bias[column];
      s[g] = (step ? product[row * kWidth + column] : 0.f) + state_bias[column];
    }
    if (step) before = state[own];
    else memory[own] = 0.f;
    after = state[own] = advance(a, s, memory[own], saved + place * kSaved + unit);
    if (!kIsInner) y[own] = after;
  }
  states[place * kUnits + unit] = before;
  if (kIsInner) y[place * kUnits + unit] = after;
}

extern "C" __global__ void take_step_back(const float* saved, const float* dy, const float* pull,
                                          const float* lengths, float* sums, float* state_deltas,
                                          float* carry, float* deltas, int rows, int steps,
                                          int step) {
  const Index own = Index(blockIdx.x) * kThreads + threadIdx.x, row = own / kUnits;
  if (row >= rows) return;
  const Index unit = own % kUnits, place = row * steps + step;
  float slots[kSlots] = {};
  if (step < lengths[row]) {
    const bool is_last = step + 1 == lengths[row];
    if (is_last) carry[own] = 0.f;
    const float given = kIsInner ? dy[place * kUnits + unit] : is_last ? dy[own] : 0.f;
    retreat(saved + place * kSaved + unit, given + (is_last ? 0.f : pull[own]), carry[own], slots);
  }
  store_by_a(slots, sums + place * kWidth + unit);
  if (kCell == kGru) store_by_s(slots, state_deltas + place * kWidth + unit);
  store_by_s(slots, deltas + row * kWidth + unit);
}
