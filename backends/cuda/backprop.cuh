// One chunk's way forward and back through the net, which leaves every layer's inputs and deltas
// in shared memory.
//
// A block owns a slice of each hidden layer's neurons, with the weights that leave them, and in
// the first layer also those that reach them. So going forward it has partial sums for the whole
// next layer, which the owners add up; going backward it needs all of the next layer's deltas.

struct Backprop {
  Team& team;
  const Chunk& chunk;
  const Place place;
  const int parity;

  static FORMULA float& cell(Matrix matrix, int row, int column) {
    return shared_memory[matrix.at + row * matrix.stride + column];
  }

  FORMULA unsigned key(int source, int row) const {
    return row_key(chunk.step, source, place.first_row(team) + row);
  }

  FORMULA void run() const {
    if constexpr (kHasNoise) {
      constexpr Matrix inputs = kLayer[0].inputs;
      each_item<kRows * kInputs>([&](int item) {
        const int row = item / kInputs, k = item % kInputs;
        cell(inputs, row, k) += team.arguments.input_noise * input_noise(key(0, row), k);
      });
      __syncthreads();
    }
    forward<0>();
    output_deltas();
    backward<kLayers - 1>();
  }

  // z is the sum for neuron j of this block's slice, without its bias.
  template <int L>
  FORMULA void finish_neuron(int row, int j, float z) const {
    constexpr LayerLayout layer = kLayer[L];
    z += shared_memory[layer.bias + 4 * j];
    if constexpr (L == kLayers - 1) {
      if (j < layer.outputs) cell(layer.deltas, row, j) = z;
    } else {
      constexpr Matrix outputs = kLayer[L + 1].inputs;
      const int neuron = team.rank * layer.slice + j;
      Point point = activate(layer.activation, z);
      if (kHasDropout) point = dropped_out(point, key(L + 1, row), neuron, team.arguments.dropout[L]);
      if (neuron >= layer.outputs) point = {0.f, 0.f};
      cell(outputs, row, j) = point.value;
      cell(layer.slopes, row, j) = point.slope;
    }
  }

  template <int L>
  FORMULA void forward() const {
    constexpr LayerLayout layer = kLayer[L];
    constexpr int kSlice = layer.slice, kSenders = layer.senders, kStride = layer.sums_stride;
    if constexpr (L == 0 || kLink == kAlone) {
      multiply_locally<L, false>([&](int row, int j, float z) { finish_neuron<L>(row, j, z); });
    } else if constexpr (L < kLayers - 1) {
      // The box holds a (rows, slice) matrix for each owner.
      constexpr int kBox = layer.sums_box, kOwners = pieces(layer.width, kSlice);
      multiply<L, false>([&](int, int row, unsigned j, float sum) {
        *team.box(kBox + j / kSlice * kStride + row * kSlice + j % kSlice) = sum;
      });
      team.meet();
      if (team.rank < kOwners)
        each_item<kRows * kSlice>([&](int item) {
          const float z = team.add_up<float, kSenders>(kBox + team.rank * kStride + item);
          finish_neuron<L>(item / kSlice, item % kSlice, z);
        });
    } else {
      // Every block finishes the whole output layer, which saves a meeting. With one hidden layer
      // this is the only meeting, so two boxes take turns.
      const int box = layer.sums_box + parity * kStride;
      multiply<L, false>([&](int, int row, int j, float sum) { *team.box(box + row * kSlice + j) = sum; });
      team.meet();
      if constexpr (kRows * kSlice <= kThreads)
        each_item<kRows * kSlice>([&](int item) {
          finish_neuron<L>(item / kSlice, item % kSlice, team.add_up<float, kSenders>(box + item));
        });
      else
        each_item<kRows * kSlice / 4>([&](int item) {
          const float4 z = team.add_up<float4, kSenders>(box + 4 * item);
          const int row = 4 * item / kSlice, j = 4 * item % kSlice;
          finish_neuron<L>(row, j, z.x), finish_neuron<L>(row, j + 1, z.y);
          finish_neuron<L>(row, j + 2, z.z), finish_neuron<L>(row, j + 3, z.w);
        });
    }
    __syncthreads();
    if constexpr (L < kLayers - 1) forward<L + 1>();
  }

  FORMULA void output_deltas() const {
    constexpr LayerLayout layer = kLayer[kLayers - 1];
    constexpr int kBusy = kRows * kLanesPerRow;
    const Arguments& arguments = team.arguments;
    if (threadIdx.x < kBusy) {
      const int row = threadIdx.x / kLanesPerRow;
      const OutputRow<kLanesPerRow> output = {
          &cell(layer.deltas, row, 0), kOutputs, int(threadIdx.x % kLanesPerRow),
          kBusy < 32 ? (1u << kBusy % 32) - 1 : kWholeWarp,
          arguments.labels ? nullptr : arguments.targets + (long long)chunk.examples[row] * kOutputs,
          chunk.labels[row]};
      const float loss = loss_and_delta(output, layer.activation, kLoss, arguments.label_smoothing, chunk.weights[row]);
      const int position = place.position(team, row);
      if (team.rank == 0 && output.first == 0 && position >= 0) arguments.losses[position] = loss;
    }
    __syncthreads();
  }

  // From layer L's deltas to those of the layer below.
  template <int L>
  FORMULA void backward() const {
    if constexpr (L > 0) {
      constexpr LayerLayout below = kLayer[L - 1];
      constexpr Matrix slopes = below.slopes, deltas = below.deltas;
      constexpr int kSlice = below.slice, kBox = below.deltas_box;
      constexpr bool kIsShared = L > 1 && kLink != kAlone;
      multiply_locally<L, true>([&](int row, int j, float pull) {
        const float delta = pull * cell(slopes, row, j);
        if (kIsShared) *team.box(kBox + row * kSlice + j) = delta;
        else cell(deltas, row, j) = delta;
      });
      if constexpr (kIsShared) {
        constexpr int kQuads = kRows * kSlice / 4, kWidth = below.width;
        team.meet();
        each_item<pieces(kWidth, kSlice) * kQuads>([&](int item) {
          const int owner = item / kQuads, at = item % kQuads * 4, column = owner * kSlice + at % kSlice;
          const float4 quad = team.read<float4>(owner, kBox + at);
          if (kWidth % kSlice == 0 || column < kWidth) reinterpret_cast<float4&>(cell(deltas, at / kSlice, column)) = quad;
        });
      }
      __syncthreads();
      backward<L - 1>();
    }
  }
};
