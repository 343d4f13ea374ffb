// A step of one recurrent unit, as recurrence.py states it, for both the C++ and the CUDA kernels.
//
// Whoever includes this has what formulas.h needs, and defines gate_of and squash_of: the logistic
// function and tanh, each good to a few 1e-7 of 1.
//
// A unit has four *slots*. Going forward they turn from sums into gates, and going backward from
// gates into the gradients by those sums:
//
//   gru    a + s of r    a + s of z    a of n        s of n
//   lstm   a + s of i    a + s of f    a + s of g    a + s of o

enum Cell { kGru, kLstm };
constexpr int kSlots = 4;

FORMULA constexpr int gates_of(int cell) { return cell == kGru ? 3 : 4; }

// A gate's a goes to the slot of its own number, and its s to this one.
FORMULA constexpr int state_slot(int cell, int gate) {
  return cell == kGru && gate == 2 ? 3 : gate;
}

// Returns the new state h.
template <int Kind>
FORMULA Real step_forward(Real* slots, Real& memory) {
  if constexpr (Kind == kGru) {
    const Real r = slots[0] = gate_of(slots[0]), z = slots[1] = gate_of(slots[1]);
    const Real n = slots[2] = squash_of(slots[2] + r * slots[3]);
    return memory = n + z * (memory - n);
  } else {
    const Real i = slots[0] = gate_of(slots[0]), f = slots[1] = gate_of(slots[1]);
    const Real g = slots[2] = squash_of(slots[2]), o = slots[3] = gate_of(slots[3]);
    memory = f * memory + i * g;
    return o * squash_of(memory);
  }
}

// `before` is the memory before the step, and `pull` the gradient by h, through weights. `carry`
// is the gradient by the memory: after the step, and then before it. The brackets keep together
// what does not wait for `pull`.
template <int Kind>
FORMULA void step_backward(Real* slots, Real before, Real pull, Real& carry) {
  if constexpr (Kind == kGru) {
    const Real r = slots[0], z = slots[1], n = slots[2], s = slots[3];
    const Real by_h = pull + carry, through_n = (1.f - z) * (1.f - n * n);
    slots[0] = by_h * (through_n * s * r * (1.f - r));
    slots[1] = by_h * ((before - n) * z * (1.f - z));
    slots[2] = by_h * through_n;
    slots[3] = by_h * (through_n * r);
    carry = by_h * z;
  } else {
    const Real i = slots[0], f = slots[1], g = slots[2], o = slots[3];
    const Real squashed = squash_of(f * before + i * g);
    const Real by_c = carry + pull * (o * (1.f - squashed * squashed));
    slots[0] = by_c * (g * i * (1.f - i));
    slots[1] = by_c * (before * f * (1.f - f));
    slots[2] = by_c * (i * (1.f - g * g));
    slots[3] = pull * (squashed * o * (1.f - o));
    carry = by_c * f;
  }
}
