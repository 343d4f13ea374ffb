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

  template <class Value>
  FORMULA Value read(int peer, int at) const {
    if (kLink == kCluster) return read_from_peer<Value>(box(at), peer);
    if (kLink == kAlone) return *reinterpret_cast<const Value*>(box(at));
    return __ldcg(reinterpret_cast<const Value*>(box(at) + (peer - rank) * kBoxSize));
  }

  // Adds the values at one place of the first `Senders` boxes, in order.
  template <class Value, int Senders>
  FORMULA Value add_up(int at) const {
    constexpr int kAtOnce = sizeof(Value) == 4 ? 16 : 8, kFloats = sizeof(Value) / 4;
    Value total = {};
    _Pragma("unroll 2") for (int first = 0; first < Senders; first += kAtOnce) {
      Value values[kAtOnce] = {};
      UNROLLED for (int i = 0; i < kAtOnce; ++i)
        if (first + i < Senders) values[i] = read<Value>(first + i, at);
      UNROLLED for (int i = 0; i < kAtOnce && i < Senders; ++i) {
        if constexpr (kFloats == 1) total += values[i];
        else total.x += values[i].x, total.y += values[i].y, total.z += values[i].z, total.w += values[i].w;
      }
    }
    return total;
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
