// A team that is a cluster: each block pushes its mail into the shared memory of those who need
// it, and a tally there counts the bytes in. That is one trip, where a barrier and a read are four.
//
// Every block pushes to every other in the output layer. So whoever has that layer's sums knows
// that all others have read the chunk's earlier mail, and are done with the chunk before.

template <>
struct TeamOf<false> : Member {
  FORMULA void enter() const {
    if (kLink != kCluster) return;
    if (threadIdx.x < 2 * kLayers) prepare_tally(tally(0, threadIdx.x), 1);
    cluster_barrier();
  }

  FORMULA void leave() const {
    if (kLink == kCluster) cluster_barrier();  // all mail has arrived
  }

  FORMULA void send(int at, float value) const { shared_memory[kBoxes + at] = value; }

  template <int L, class Finish>
  FORMULA void add_up(Finish finish) const {
    constexpr LayerLayout layer = kLayer[L];
    constexpr bool kIsLast = L == kLayers - 1;
    constexpr int kCount = kRows * layer.slice, kBox = kBoxes + layer.sums_box;
    constexpr int kStride = kIsLast ? 0 : layer.sums_stride, kTerms = layer.senders;
    constexpr int kSenders = kIsLast ? kTeam : kTerms;
    constexpr int kReceivers = kIsLast ? kTeam : pieces(layer.width, layer.slice);
    // Nothing says that the output layer's own mail has been read, so two inboxes take turns.
    const unsigned turn = kIsLast ? chunks_done % 2 : 0, round = chunks_done >> kIsLast;
    const int inbox = layer.inbox + turn * kSenders * kCount;  // (kSenders, kCount)
    const bool receives = kReceivers == kTeam || rank < kReceivers;

    if (receives) expect(tally(L, turn), kSenders * kCount);
    __syncthreads();
    if (kSenders == kTeam || rank < kSenders)
      each_quad<kReceivers, kCount>([&](int peer, int at) {
        push(shared_memory + inbox + rank * kCount + at, peer, quad_at(kBox + peer * kStride + at),
             tally(L, turn));
      });
    if (receives)
      each_item<kCount>([&](int item) {
        if (item < kThreads) await_pushes(tally(L, turn), round % 2);
        finish(item, add_tree<0, kTerms>([&](int sender) {
                 return shared_memory[inbox + sender * kCount + item];
               }));
      });
  }

  template <int L>
  FORMULA void gather_deltas() const {
    constexpr LayerLayout layer = kLayer[L];
    constexpr Matrix deltas = layer.deltas;
    constexpr int kSlice = layer.slice, kWidth = layer.width, kBox = kBoxes + layer.deltas_box;
    expect(tally(L, 1), kRows * kWidth);
    __syncthreads();
    each_quad<kTeam, kRows * kSlice>([&](int peer, unsigned at) {
      const int row = at / kSlice, column = rank * kSlice + at % kSlice;
      if (kTeam * kSlice == kWidth || column < kWidth)
        push(shared_memory + deltas.at + row * deltas.stride + column, peer, quad_at(kBox + at),
             tally(L, 1));
    });
    await_pushes(tally(L, 1), chunks_done % 2);
  }

 private:
  static FORMULA float* tally(int layer, int which) {
    return shared_memory + kMailTallies + 2 * (2 * layer + which);
  }

  static FORMULA void expect(float* tally, int floats) {
    if (threadIdx.x == kThreads - 1) expect_floats(tally, floats);
  }

  // Calls visit(peer, at) for each quad of `Count` floats to each peer. Blocks start at different
  // peers, so that they do not all queue at the same one.
  template <int Peers, int Count, class Visit>
  FORMULA void each_quad(Visit visit) const {
    each_item<Peers * Count / 4>(
        [&](unsigned item) { visit((item / (Count / 4) + rank) % Peers, item % (Count / 4) * 4); });
  }
};
