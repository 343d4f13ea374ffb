// The resident kernel: a whole stretch of steps in one launch.
//
// A team of blocks holds the net, the weights in shared memory and the optimizer's state in
// registers. A bunch passes through it in chunks of kRows rows. For a large bunch several teams,
// the replicas, take different chunks, add their gradients and all make the same update. Several
// nets train at once as launches on different streams. Every sum has a fixed order.

constexpr int kSlots = slots_of(kRule);

// A thread's patch of the parameters (layout.cuh), with its gradient and optimizer state.
class OwnedPatch {
 public:
  FORMULA void load(const Arguments& arguments, const Patch& patch) {
    inputs_ = packed(patch.inputs), deltas_ = packed(patch.deltas),
    weights_ = packed(patch.weights);
    UNROLLED for (int j = 0; j < kPatchWidth; ++j) UNROLLED
      for (int k = 0; k < 4; ++k) UNROLLED
        for (int s = 0; s < kSlots; ++s) state_[j][k][s] = 0.f;
    each_real(patch, [&](float& weight, float* state, int flat) {
      weight = arguments.parameters[flat];
      UNROLLED for (int s = 0; s < kSlots; ++s)
        state[s] = arguments.state[s * kParameters + flat];
    });
  }

  FORMULA void store(const Arguments& arguments, const Patch& patch) {
    if (!patch.is_original) return;
    each_real(patch, [&](float& weight, float* state, int flat) {
      arguments.parameters[flat] = weight;
      UNROLLED for (int s = 0; s < kSlots; ++s)
        arguments.state[s * kParameters + flat] = state[s];
    });
  }

  FORMULA void clear_gradient() {
    UNROLLED for (int j = 0; j < kPatchWidth; ++j) UNROLLED
      for (int k = 0; k < 4; ++k) gradient_[j][k] = 0.f;
  }

  // gradient += inputs' @ deltas, over rows [First, Last) of the chunk
  template <int First, int Last>
  FORMULA void add_rows() {
    if (is_idle()) return;
    const Matrix inputs = unpacked(inputs_), deltas = unpacked(deltas_);
    // Each row is loaded while the one before is multiplied.
    float x[2][4], delta[2][kPatchWidth];
    const auto load_row = [&](int row, int buffer) {
      load_quad(x[buffer], inputs.at + row * inputs.stride);
      UNROLLED for (int j = 0; j < kPatchWidth; j += 4)
        load_quad(delta[buffer] + j, deltas.at + row * deltas.stride + j);
    };
    constexpr int kGroup = Last - First < 8 ? Last - First : 8;
    load_row(First, 0);
#pragma unroll 1
    for (int first = First; first < Last; first += kGroup) UNROLLED
      for (int i = 0; i < kGroup; ++i) {
        if (i + 1 < kGroup || first + kGroup < Last) load_row(first + i + 1, (i + 1) % 2);
        UNROLLED for (int j = 0; j < kPatchWidth; ++j) UNROLLED
          for (int k = 0; k < 4; ++k) gradient_[j][k] += x[i % 2][k] * delta[i % 2][j];
      }
  }

  FORMULA void send_gradient(float4* to) const {
    if (is_idle()) return;
    UNROLLED for (int j = 0; j < kPatchWidth; ++j)
      __stcg(to + j * kThreads,
             float4{gradient_[j][0], gradient_[j][1], gradient_[j][2], gradient_[j][3]});
  }

  FORMULA void add_gradient(const float4* from) {
    if (is_idle()) return;
    UNROLLED for (int j = 0; j < kPatchWidth; ++j) {
      const float4 quad = __ldcg(from + j * kThreads);
      gradient_[j][0] += quad.x, gradient_[j][1] += quad.y, gradient_[j][2] += quad.z,
          gradient_[j][3] += quad.w;
    }
  }

  FORMULA void apply(const Step& shared_step) {
    if (is_idle()) return;
    const Matrix weights = unpacked(weights_);
    const Step step = unpacked(inputs_).stride ? shared_step : without_decay(shared_step);
    // Four rows at a time, since the compiler cannot move a load past a store here.
    UNROLLED for (int first = 0; first < kPatchWidth; first += 4) {
      float quads[4][4];
      UNROLLED for (int j = 0; j < 4; ++j)
        load_quad(quads[j], weights.at + (first + j) * weights.stride);
      UNROLLED for (int j = 0; j < 4; ++j) {
        UNROLLED for (int k = 0; k < 4; ++k)
          update(kRule, step, gradient_[first + j][k], quads[j][k], state_[first + j][k]);
        store_quad(weights.at + (first + j) * weights.stride, quads[j]);
      }
    }
  }

 private:
  // Two 16-bit numbers a register. The masks tell the compiler that quads are aligned.
  static FORMULA unsigned packed(Matrix matrix) {
    return unsigned(matrix.at) | unsigned(matrix.stride) << 16;
  }
  static FORMULA Matrix unpacked(unsigned bits) {
    return {int(bits & 0xFFFC), int(bits >> 16 & 0xFFFC)};
  }
  FORMULA bool is_idle() const { return weights_ == 0; }

  template <class Visit>
  FORMULA void each_real(const Patch patch, Visit visit) {
    UNROLLED for (int k = 0; k < 4; ++k) UNROLLED
      for (int j = 0; j < kPatchWidth; ++j)
        if (k < patch.real_inputs && j < patch.real_outputs)
          visit(shared_memory[patch.weights.at + j * patch.weights.stride + k], state_[j][k],
                patch.flat_at + k * patch.flat_stride + j);
  }

  unsigned inputs_, deltas_, weights_;
  float gradient_[kPatchWidth][4], state_[kPatchWidth][4][kSlots];
};

// Adds the chunk to the gradients, updates after a bunch's last, and starts on the next inputs.
FORMULA void learn(OwnedPatch (&patches)[kPatches], Team& team, const Feed& feed, Place place,
                   int parity) {
  const Arguments& arguments = team.arguments;
  const Step& step = Feed::chunk(parity).step;
  const bool ends_bunch = place.next(arguments).chunk == 0;
  const auto slot = [&](int replica, int patch) {
    const int block = (place.step % 2 * arguments.replicas + replica) * kTeam + team.rank;
    return arguments.gradients + (block * kPatches + patch) * kPatchWidth * kThreads + threadIdx.x;
  };
  UNROLLED for (int p = 0; p < kPatches; ++p) {
    if (!kAccumulates || place.chunk == 0) patches[p].clear_gradient();
    if (p < kPatches - 1) {
      patches[p].add_rows<0, kRows>();
    } else {
      // There is no room for two chunks of inputs, so the next follows this one in by halves.
      constexpr int kHalf = kRows >= 16 ? kRows / 2 : 0;
      if constexpr (kHalf > 0) {
        patches[p].add_rows<0, kHalf>();
        __syncthreads();
        feed.start_rows<0, kHalf>(parity ^ 1);
      }
      patches[p].add_rows<kHalf, kRows>();
      __syncthreads();
      feed.start_rows<kHalf, kRows>(parity ^ 1);
    }
    if (ends_bunch && kIsReplicated) patches[p].send_gradient(slot(team.replica, p));
    else if (ends_bunch) patches[p].apply(step);
  }
  if (ends_bunch && kIsReplicated) {
    team.meet_replicas();
    UNROLLED for (int p = 0; p < kPatches; ++p) {
      patches[p].clear_gradient();
#pragma unroll 1
      for (int replica = 0; replica < arguments.replicas; ++replica)
        patches[p].add_gradient(slot(replica, p));
      patches[p].apply(step);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) train(const Arguments arguments) {
  Team team = {arguments};
  each_item<kSharedSize>([](int at) { shared_memory[at] = at == kConstantOne ? 1.f : 0.f; });
  __syncthreads();

  const Patch* layouts = arguments.patches + team.rank * kPatches * kThreads + threadIdx.x;
  OwnedPatch patches[kPatches];
  UNROLLED for (int p = 0; p < kPatches; ++p)
    patches[p].load(arguments, layouts[p * kThreads]);

  Feed feed(team);
  const int steps = pieces(arguments.rows, arguments.bunch_size);
  int parity = 0;
  for (Place place = {0, 0}; place.step < steps; place = place.next(arguments), parity ^= 1) {
    feed.wait(parity);
    Backprop{team, feed, place, parity}.run();
    learn(patches, team, feed, place, parity);
    ++team.chunks_done;
  }

  feed.wait(parity);
  team.meet();  // no block may leave while another still reads its shared memory
  if (team.replica == 0) UNROLLED
    for (int p = 0; p < kPatches; ++p) patches[p].store(arguments, layouts[p * kThreads]);
}
