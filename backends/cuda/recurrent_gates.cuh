// What cells.h needs on a GPU. Every step waits for these, so each is four instructions.

FORMULA float gate_of(float z) {
  return approximate_inverse(1.f + approximate_exp2(-1.44269504f * z));
}

FORMULA float squash_of(float z) {
  return 1.f - 2.f * approximate_inverse(1.f + approximate_exp2(2.88539008f * z));
}
