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
  float* boxes;          // (blocks, kBoxSize), for kGlobal
  float4* gradients;     // (2, replicas, kTeam, kPatches, kPatchWidth, kThreads)
  unsigned* counters;    // zeroed; a cache line for each replica, then one for each rank
  int rows, bunch_size, replicas, chunks;
  float label_smoothing, input_noise, dropout[kLayers];
};

constexpr int kCounterStride = 32;

// The blocks that hold one copy of the net. Each writes to its own mailboxes, all meet, and each
// reads what it needs from the others'. A box is not written again before the next meeting.
struct Team {
  const Arguments& arguments;
  const int rank = blockIdx.x % kTeam, replica = blockIdx.x / kTeam;
  unsigned meetings = 0, replica_meetings = 0;

  FORMULA float* box(int at) const {
    if (kLink == kGlobal) return arguments.boxes + blockIdx.x * kBoxSize + at;
    return shared_memory + kBoxes + at;
  }

  FORMULA float4 read(int peer, int at) const {
    if (kLink == kCluster) return read_from_peer(box(at), peer);
    return __ldcg(reinterpret_cast<const float4*>(box(at) + (peer - rank) * kBoxSize));
  }

  // Adds `Count` values from the first `Senders` boxes, and calls finish(index, total) for each.
  //
  // Each block asks its peers in another order, so that they do not all queue at the same one.
  // They still get the same bits: the sum is a binary tree, of which they only swap branches.
  template <int Senders, int Count, class Finish>
  FORMULA void add_up(int at, Finish finish) const {
    constexpr int kQuads = Count / 4, kLanes = lanes_for_a_quad(kQuads), kEach = kTeam / kLanes;
    constexpr int kQuadsPerWarp = 32 / kLanes;
    const int lane = threadIdx.x % 32;
    _Pragma("unroll 1") for (int first = threadIdx.x / 32 * kQuadsPerWarp; first < kQuads; first += kWarps * kQuadsPerWarp) {
      const int quad = first + lane % kQuadsPerWarp;
      const float4 total = add_branch<kEach>(
          (lane / kQuadsPerWarp * kEach) ^ (rank % kEach), quad < kQuads ? Senders : 0, at + 4 * quad);
      float sums[4] = {total.x, total.y, total.z, total.w};
      add_across_lanes<4, 16, kQuadsPerWarp>(sums, 0, quad < kQuads, [&](int i, float sum) { finish(4 * quad + i, sum); });
    }
  }

  template <int Peers>
  FORMULA float4 add_branch(int peer, int senders, int at) const {
    if constexpr (Peers == 1) {
      return peer < senders ? read(peer, at) : float4{};
    } else {
      const float4 a = add_branch<Peers / 2>(peer, senders, at);
      const float4 b = add_branch<Peers / 2>(peer ^ Peers / 2, senders, at);
      return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    }
  }

  // Four lanes leave each with one value to finish; a large team needs more.
  static FORMULA constexpr int lanes_for_a_quad(int quads) {
    int lanes = 1;
    while (lanes < kTeam && lanes < 32 && (lanes < 4 ? 2 * lanes * quads <= kThreads || kTeam > 16 * lanes : kTeam > 8 * lanes)) lanes *= 2;
    return lanes;
  }

  FORMULA void meet() {
    if (kLink == kAlone) __syncthreads();
    else if (kLink == kCluster) cluster_barrier();
    else counter_barrier(arguments.counters + replica * kCounterStride, ++meetings * kTeam);
  }

  // Meets the blocks of the same rank in the other replicas.
  FORMULA void meet_replicas() {
    counter_barrier(arguments.counters + (arguments.replicas + rank) * kCounterStride,
                    ++replica_meetings * arguments.replicas);
  }
};
