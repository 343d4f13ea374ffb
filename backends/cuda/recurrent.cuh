// What both kinds of scan share. recurrent.py defines kCell, kUnits and kIsInner, and describes the
// buffers. Each holds a record for every step of every row, and `place` numbers those.

typedef long long Index;

constexpr int kGates = gates_of(kCell), kWidth = kGates * kUnits, kSaved = (kSlots + 1) * kUnits;

// Takes a step from its a and s, saves what the way back needs, and returns the new state.
FORMULA float advance(const float* a, const float* s, float& memory, float* saved) {
  float slots[kSlots];
  UNROLLED for (int g = 0; g < kGates; ++g) {
    if (state_slot(kCell, g) == g) slots[g] = a[g] + s[g];
    else slots[g] = a[g], slots[state_slot(kCell, g)] = s[g];
  }
  const float before = memory, state = step_forward<kCell>(slots, memory);
  UNROLLED for (int slot = 0; slot < kSlots; ++slot)
    saved[slot * kUnits] = slots[slot];
  saved[kSlots * kUnits] = before;
  return state;
}

FORMULA void retreat(const float* saved, float pull, float& carry, float* slots) {
  UNROLLED for (int slot = 0; slot < kSlots; ++slot)
    slots[slot] = saved[slot * kUnits];
  step_backward<kCell>(slots, saved[kSlots * kUnits], pull, carry);
}

// Each of these stores a unit's part of a record of kWidth values.
FORMULA void store_by_a(const float* slots, float* to) {
  UNROLLED for (int g = 0; g < kGates; ++g)
    to[g * kUnits] = slots[g];
}

FORMULA void store_by_s(const float* slots, float* to) {
  UNROLLED for (int g = 0; g < kGates; ++g)
    to[g * kUnits] = slots[state_slot(kCell, g)];
}
