// The kernels for one instruction set. Each kernels_*.cpp defines APRIL_ISA (the namespace),
// APRIL_LANES and perhaps APRIL_TARGET, and includes this.
//
// Library headers come before the target is switched. Their inline functions are shared between
// the instruction sets by the linker, so they must stay runnable on any processor.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <utility>

#include "arena.h"
#include "crew.h"
#include "interface.h"

#define APRIL_PRAGMA(...) APRIL_PRAGMA_TEXT(__VA_ARGS__)
#define APRIL_PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)
#if defined(APRIL_TARGET) && defined(__clang__)
APRIL_PRAGMA(clang attribute push(__attribute__((target(APRIL_TARGET))), apply_to = function))
#elif defined(APRIL_TARGET)
#pragma GCC push_options
APRIL_PRAGMA(GCC target(APRIL_TARGET))
#endif

namespace april::APRIL_ISA {
namespace {

// Each builds on those before it.
// clang-format off
#include "simd.h"
#include "primitives.h"
#include "../formulas.h"
#include "panels.h"
#include "gather.h"
#include "dense.h"
#include "sparse.h"
#include "lists.h"
#include "rectified.h"
#include "deferred.h"
#include "layer.h"
#include "division.h"
#include "nonzeros.h"
#include "embedding.h"
#include "outputs.h"
#include "words.h"
#include "tied.h"
#include "epoch.h"
#include "forward.h"
#include "../cells.h"
#include "recurrent.h"
#include "../distortion.h"
#include "distort.h"
// clang-format on

std::unique_ptr<FusedEpoch> make_epoch(const Plan& plan) {
  return std::unique_ptr<FusedEpoch>(new Epoch(plan));
}

std::unique_ptr<FusedForward> make_forward(const DenseStack& stack, const float* parameters) {
  return std::unique_ptr<FusedForward>(new Forward(stack, parameters));
}

std::unique_ptr<FusedRecurrence> make_recurrence(const Cells& cells) {
  if (cells.kind == kGru) return std::unique_ptr<FusedRecurrence>(new Recurrence<kGru>(cells));
  return std::unique_ptr<FusedRecurrence>(new Recurrence<kLstm>(cells));
}

}  // namespace

const Kernels kernels = {make_epoch, make_forward, normalize, make_recurrence, distort};

}  // namespace april::APRIL_ISA

#if defined(APRIL_TARGET) && defined(__clang__)
#pragma clang attribute pop
#elif defined(APRIL_TARGET)
#pragma GCC pop_options
#endif
