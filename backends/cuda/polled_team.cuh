// A team whose mailboxes are in L2: each block fetches what it needs from the others'. None gets
// two chunks ahead of another, since each hears from all in the output layer.

FORMULA constexpr int power_of_two_from(int least) {
  int power = 1;
  while (power < least) power *= 2;
  return power;
}

template <>
struct TeamOf<true> : Member {
  FORMULA void enter() const {}
  FORMULA void leave() const {}

  FORMULA void send(int at, float value) const { boxes().send(rank, at, value); }

  template <int L, class Finish>
  FORMULA void add_up(Finish finish) const {
    constexpr LayerLayout layer = kLayer[L];
    constexpr int kSlice = layer.slice, kWidth = layer.width, kSenders = layer.senders;
    if constexpr (L == kLayers - 1) {
      hear_from_the_rest<kSenders>(layer.sums_box);
      add_boxes<kSenders, kRows * kSlice>(layer.sums_box, [](int) { return true; }, finish);
    } else if (rank < pieces(kWidth, kSlice)) {
      const auto is_sent = [&](int item) {
        return kWidth % kSlice == 0 || rank * kSlice + item % kSlice < kWidth;
      };
      add_boxes<kSenders, kRows * kSlice>(layer.sums_box + rank * layer.sums_stride, is_sent,
                                          finish);
    }
  }

  // Each block asks its peers in another order, so that they do not all queue at the same one.
  template <int L>
  FORMULA void gather_deltas() const {
    constexpr LayerLayout layer = kLayer[L];
    constexpr Matrix deltas = layer.deltas;
    constexpr int kSlice = layer.slice, kWidth = layer.width, kBox = layer.deltas_box;
    constexpr int kOwners = power_of_two_from(pieces(kWidth, kSlice)), kQuads = kRows * kSlice / 4;
    constexpr int kRounds = pieces(kOwners * kQuads, kThreads), kAtOnce = kRounds < 8 ? kRounds : 8;
#pragma unroll 1
    for (int first = 0; first < kRounds; first += kAtOnce) {
      const auto item = [&](int i) -> unsigned { return (first + i) * kThreads + threadIdx.x; };
      const auto owner = [&](int i) -> int { return item(i) / kQuads ^ rank % kOwners; };
      const auto at = [&](int i) { return item(i) % kQuads * 4; };
      const auto column = [&](int i) -> int { return owner(i) * kSlice + at(i) % kSlice; };
      float4 quads[kAtOnce];
      boxes().receive(quads,
                      [&](int i) { return Mail{owner(i), int(kBox + at(i)), column(i) < kWidth}; });
      UNROLLED for (int i = 0; i < kAtOnce; ++i)
        if (column(i) < kWidth)
          quad_at(deltas.at + at(i) / kSlice * deltas.stride + column(i)) = quads[i];
    }
    __syncthreads();
  }

 private:
  FORMULA PolledBoxes<kBoxSize> boxes() const {
    return {arguments.boxes + replica * kTeam * 2 * kBoxSize, chunks_done};
  }

  // Waits for a quad from each block past the first `Senders`, whose sums nobody needs.
  template <int Senders>
  FORMULA void hear_from_the_rest(int at) const {
    const int peer = Senders + (kThreads - 1 - threadIdx.x);  // the last warp has least to add up
    if (Senders < kTeam && threadIdx.x >= kThreads - pieces(kTeam - Senders, 32) * 32) {
      float4 unused[1];
      boxes().receive(unused, [&](int) { return Mail{peer, at, peer < kTeam}; });
    }
  }

  // Adds `Count` values from the first `Senders` boxes. is_sent(index) says whether the senders
  // wrote the quad that starts there.
  //
  // The blocks ask in different orders and still get the same bits: the sum is a binary tree, of
  // which they only swap branches.
  template <int Senders, int Count, class IsSent, class Finish>
  FORMULA void add_boxes(int at, IsSent is_sent, Finish finish) const {
    constexpr int kLeaves = power_of_two_from(Senders), kQuads = Count / 4;
    constexpr int kLanes = lanes_for_a_quad(kLeaves, kQuads), kEach = kLeaves / kLanes;
    constexpr int kQuadsPerWarp = 32 / kLanes;
    const unsigned lane = threadIdx.x % 32;
    each_task<pieces(kQuads, kQuadsPerWarp)>([&](unsigned task) {
      const unsigned quad = task * kQuadsPerWarp + lane % kQuadsPerWarp;
      const bool is_real = kQuads % kQuadsPerWarp == 0 || quad < kQuads;
      const bool is_wanted = is_real && is_sent(4 * quad);
      const int first_peer = (lane / kQuadsPerWarp * kEach) ^ (unsigned(rank) % kEach);
      float4 leaves[kEach];
      boxes().receive(leaves, [&](int i) {
        const int peer = first_peer ^ i;
        return Mail{peer, int(at + 4 * quad), is_wanted && (Senders == kLeaves || peer < Senders)};
      });
      const float4 total = add_tree<0, kEach>([&](int i) { return leaves[i]; });
      float sums[4] = {total.x, total.y, total.z, total.w};
      add_across_lanes<4, 16, kQuadsPerWarp>(sums, 0, is_real,
                                             [&](int i, float sum) { finish(4 * quad + i, sum); });
    });
  }

  // Four lanes leave each with one value to finish; many senders need more.
  static FORMULA constexpr int lanes_for_a_quad(int leaves, int quads) {
    int lanes = 1;
    for (; lanes < leaves && lanes < 32; lanes *= 2) {
      const bool has_spare_threads = lanes < 4 && 2 * lanes * quads <= kThreads;
      if (!has_spare_threads && leaves <= (lanes < 4 ? 16 : 8) * lanes) break;
    }
    return lanes;
  }
};
