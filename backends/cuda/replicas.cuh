// Adds one step's gradients over the blocks of the same rank in all replicas, through L2.
//
// Each block sends its gradient to a box of its own. Few replicas then all add up everything. Many
// would read too much that way, so each adds up a share and sends the totals to one more box.

class Replicas {
 public:
  using Gradient = float4[kPatchWidth];

  FORMULA Replicas(const Member& member, int step)
      : replica_(member.replica),
        boxes_(member.arguments.gradients + member.rank * (kReplicas + 1) * 2 * kGradientSize,
               step) {}

  FORMULA void send(int patch, const Gradient& gradient) const {
    if (takes_part(patch)) UNROLLED
      for (int j = 0; j < kPatchWidth; ++j) boxes_.send(replica_, place_of(patch, j), gradient[j]);
  }

  // Between the last `send` and the first `receive`.
  FORMULA void add_own_share() const {
    if constexpr (kSharesAdding) {
      constexpr int kShare = pieces(kGradientSize, 128 * kReplicas) * 128;
      constexpr int kRounds = pieces(kShare, 4 * kThreads), kMost = kQuadsInFlight / kGroup;
      constexpr int kAtOnce = pieces(kRounds, pieces(kRounds, kMost));
      const int end = min((replica_ + 1) * kShare, kGradientSize);
#pragma unroll 1
      for (int round = 0; round < kRounds; round += kAtOnce) {
        const auto at = [&](int i) -> int {
          return replica_ * kShare + 4 * ((round + i) * kThreads + threadIdx.x);
        };
        const auto is_real = [&](int i) {
          return (kShare * kReplicas == kGradientSize && kShare % (4 * kThreads * kAtOnce) == 0) ||
                 at(i) < end;
        };
        float4 totals[kAtOnce];
        add(totals, at, is_real);
        UNROLLED for (int i = 0; i < kAtOnce; ++i)
          if (is_real(i)) boxes_.send(kReplicas, at(i), totals[i]);
      }
    }
  }

  FORMULA void receive(int patch, Gradient& totals) const {
    if (!takes_part(patch)) return;
    const auto at = [&](int j) { return place_of(patch, j); };
    if constexpr (kSharesAdding)
      boxes_.receive(totals, [&](int j) { return Mail{kReplicas, at(j), true}; });
    else add(totals, at, [](int) { return true; });
  }

 private:
  static constexpr int kGroup = kReplicas < kQuadsInFlight ? kReplicas : kQuadsInFlight;
  static constexpr int kSenders = kGradientSize / (4 * kPatchWidth);  // whole warps

  static FORMULA bool takes_part(int patch) { return patch * kThreads + threadIdx.x < kSenders; }
  static FORMULA int place_of(int patch, int j) {
    return 4 * (j * kSenders + patch * kThreads + threadIdx.x);
  }

  template <int Count, class At, class IsReal>
  FORMULA void add(float4 (&totals)[Count], At at, IsReal is_real) const {
#pragma unroll 1
    for (int first = 0; first < kReplicas; first += kGroup) {
      float4 quads[Count * kGroup];
      boxes_.receive(quads, [&](int i) {
        const int replica = first + i % kGroup;
        return Mail{replica, at(i / kGroup), replica < kReplicas && is_real(i / kGroup)};
      });
      UNROLLED for (int i = 0; i < Count; ++i) {
        const float4 sum = add_tree<0, kGroup>([&](int r) { return quads[i * kGroup + r]; });
        totals[i] = first == 0 ? sum : totals[i] + sum;
      }
    }
  }

  const int replica_;
  const PolledBoxes<kGradientSize> boxes_;
};
