// A launch's arguments, and how its blocks talk to each other.

// resident.py fills in the same fields.
struct Arguments {
  float *parameters, *state;
  const float* inputs;
  const int* labels;  // or else targets
  const float *targets, *weights;
  const int* order;
  const Step* steps;
  float* losses;
  const Patch* patches;  // (kTeam, kPatches, kThreads)
  unsigned* boxes;       // zeroed; (blocks, 2, kBoxSize), for kGlobal
  float4* gradients;     // (2, replicas, kTeam, kPatches, kPatchWidth, kThreads)
  unsigned* counters;    // zeroed; a cache line for each rank
  int rows, bunch_size, replicas, chunks;
  float label_smoothing, input_noise, dropout[kLayers];
};

constexpr int kCounterStride = 32;

FORMULA constexpr int power_of_two_from(int least) {
  int power = 1;
  while (power < least) power *= 2;
  return power;
}

// A quad in a peer's mailboxes. One that `is_sent` denies reads as zeros.
struct Mail {
  int peer, at;
  bool is_sent;
};

// The blocks that hold one copy of the net. Each sends to its own mailboxes, all meet, and each
// receives what it needs from the others'.
//
// A cluster meets at a barrier. Through L2 a barrier and the read after it would make three round
// trips, so there a reader polls the data itself: a word's lowest bit is a stamp that tells this
// chunk's value from the one before, in place of the float's last bit. Two sets of boxes take
// turns. No block gets two chunks ahead of another, since each hears from all in the output layer.
struct Team {
  const Arguments& arguments;
  const int rank = blockIdx.x % kTeam, replica = blockIdx.x / kTeam;
  unsigned chunks_done = 0, replica_meetings = 0;

  FORMULA void send(int at, float value) const {
    if (kLink == kGlobal)
      store_for_peers(box_in_l2(rank) + at, (__float_as_uint(value) & ~1u) | stamp());
    else shared_memory[kBoxes + at] = value;
  }

  FORMULA void meet() const {
    if (kLink == kCluster) cluster_barrier();
  }

  // Reads mail(i) into quads[i]. All reads are under way before the first is waited for.
  template <int Count, class Where>
  FORMULA void receive(float4 (&quads)[Count], Where mail) const {
    if constexpr (kLink == kCluster) {
      UNROLLED for (int i = 0; i < Count; ++i)
        quads[i] = mail(i).is_sent
                       ? read_from_peer(shared_memory + kBoxes + mail(i).at, mail(i).peer)
                       : float4{};
    } else {
      const unsigned fresh = stamp();
      uint4 words[Count];
      bool is_missing[Count];
      UNROLLED for (int i = 0; i < Count; ++i) {
        words[i] = {fresh, fresh, fresh, fresh};
        is_missing[i] = mail(i).is_sent;
      }
      for (;; before_polling_again()) {
        UNROLLED for (int i = 0; i < Count; ++i)
          if (is_missing[i]) words[i] = load_from_peer(box_in_l2(mail(i).peer) + mail(i).at);
        bool any_is_missing = false;
        UNROLLED for (int i = 0; i < Count; ++i) {
          const uint4 quad = words[i];
          is_missing[i] =
              ((quad.x ^ fresh) | (quad.y ^ fresh) | (quad.z ^ fresh) | (quad.w ^ fresh)) & 1;
          any_is_missing |= is_missing[i];
        }
        if (!any_is_missing) break;
        const unsigned* watched = nullptr;  // waiting on one quad leaves L2 to the others
        UNROLLED for (int i = 0; i < Count; ++i)
          if (is_missing[i]) watched = box_in_l2(mail(i).peer) + mail(i).at;
        while ((load_from_peer(watched).w ^ fresh) & 1) before_polling_again();
      }
      UNROLLED for (int i = 0; i < Count; ++i)
        quads[i] = {unstamped(words[i].x), unstamped(words[i].y), unstamped(words[i].z),
                    unstamped(words[i].w)};
    }
  }

  // Waits for a quad from each block past the first `Senders`, whose sums nobody needs.
  template <int Senders>
  FORMULA void hear_from_the_rest(int at) const {
    const int peer = Senders + (kThreads - 1 - threadIdx.x);  // the last warp has least to add up
    if (kLink == kGlobal && Senders < kTeam && peer < kTeam) {
      float4 unused[1];
      receive(unused, [&](int) { return Mail{peer, at, true}; });
    }
  }

  // Adds `Count` values from the first `Senders` boxes, and calls finish(index, total) for each.
  // is_sent(index) says whether the senders wrote the quad that starts there.
  //
  // Each block asks its peers in another order, so that they do not all queue at the same one.
  // They still get the same bits: the sum is a binary tree, of which they only swap branches.
  template <int Senders, int Count, class IsSent, class Finish>
  FORMULA void add_up(int at, IsSent is_sent, Finish finish) const {
    constexpr int kLeaves = power_of_two_from(Senders), kQuads = Count / 4;
    constexpr int kLanes = lanes_for_a_quad(kLeaves, kQuads), kEach = kLeaves / kLanes;
    constexpr int kQuadsPerWarp = 32 / kLanes;
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int first = threadIdx.x / 32 * kQuadsPerWarp; first < kQuads;
         first += kWarps * kQuadsPerWarp) {
      const int quad = first + lane % kQuadsPerWarp;
      const int senders = quad < kQuads && is_sent(4 * quad) ? Senders : 0;
      const int first_peer = (lane / kQuadsPerWarp * kEach) ^ (rank % kEach);
      float4 leaves[kEach];
      receive(leaves, [&](int i) {
        return Mail{first_peer ^ i, at + 4 * quad, (first_peer ^ i) < senders};
      });
      const float4 total = add_branch<kEach>(leaves);
      float sums[4] = {total.x, total.y, total.z, total.w};
      add_across_lanes<4, 16, kQuadsPerWarp>(sums, 0, quad < kQuads,
                                             [&](int i, float sum) { finish(4 * quad + i, sum); });
    }
  }

  // Meets the blocks of the same rank in the other replicas.
  FORMULA void meet_replicas() {
    counter_barrier(arguments.counters + rank * kCounterStride,
                    ++replica_meetings * arguments.replicas);
  }

  FORMULA unsigned* box_in_l2(int peer) const {
    return arguments.boxes + (2 * (replica * kTeam + peer) + chunks_done % 2) * kBoxSize;
  }
  FORMULA unsigned stamp() const { return ~chunks_done >> 1 & 1; }  // 1 for a box's first use
  static FORMULA float unstamped(unsigned word) { return __uint_as_float(word & ~1u); }

  template <int Leaves>
  static FORMULA float4 add_branch(const float4* leaves) {
    if constexpr (Leaves == 1) {
      return *leaves;
    } else {
      const float4 a = add_branch<Leaves / 2>(leaves),
                   b = add_branch<Leaves / 2>(leaves + Leaves / 2);
      return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    }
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
