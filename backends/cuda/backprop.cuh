// One chunk's way forward and back through the net, which leaves every layer's inputs and deltas
// in shared memory.
//
// A block owns a slice of each hidden layer's neurons, with the weights that leave them, and in
// the first layer also those that reach them. So going forward it has partial sums for the whole
// next layer, which the owners add up; going backward it needs all of the next layer's deltas.

struct Backprop {
  const Team& team;
  Feed& feed;
  const Place place;
  const int parity;
  const Chunk& chunk = Feed::chunk(parity);

  static FORMULA float& cell(Matrix matrix, int row, int column) {
    return shared_memory[matrix.at + row * matrix.stride + column];
  }

  FORMULA unsigned key(int source, int row) const {
    return row_key(chunk.step, source, place.first_row(team) + row);
  }

  FORMULA void run() const {
    feed.publish(parity ^ 1);
    if constexpr (kHasNoise) {
      constexpr Matrix inputs = kLayer[0].inputs;
      each_item<kRows * kInputs>([&](int item) {
        const int row = item / kInputs, k = item % kInputs;
        cell(inputs, row, inputs_shift(parity) + k) +=
            team.arguments.input_noise * input_noise(key(0, row), k);
      });
      order_before_bulk_copies();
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
      if (kHasDropout)
        point = dropped_out(point, key(L + 1, row), neuron, team.arguments.dropout[L]);
      if (neuron >= layer.outputs) point = {0.f, 0.f};
      cell(outputs, row, j) = point.value;
      cell(layer.slopes, row, j) = point.slope;
    }
  }

  template <int L>
  FORMULA void forward() const {
    constexpr LayerLayout layer = kLayer[L];
    if constexpr (L == 0 || kLink == kAlone) {
      multiply_locally<L, false>(parity,
                                 [&](int row, int j, float z) { finish_neuron<L>(row, j, z); });
    } else {
      // The box holds a (rows, slice) matrix for each owner. Every block finishes the whole output
      // layer, which saves a meeting.
      constexpr int kSlice = layer.slice, kBox = layer.sums_box, kStride = layer.sums_stride;
      multiply<L, false>(parity, [&](int, int row, unsigned j, float sum) {
        const int column = L == kLayers - 1 ? j : j / kSlice * kStride + j % kSlice;
        team.send(kBox + row * kSlice + column, sum);
      });
      team.add_up<L>(
          [&](unsigned item, float z) { finish_neuron<L>(item / kSlice, item % kSlice, z); });
    }
    __syncthreads();
    if constexpr (L < kLayers - 1) forward<L + 1>();
  }

  FORMULA void output_deltas() const {
    constexpr LayerLayout layer = kLayer[kLayers - 1];
    const Arguments& arguments = team.arguments;
    if (threadIdx.x < pieces(kRows * kLanesPerRow, 32) * 32) {
      const int row = threadIdx.x / kLanesPerRow % kRows;
      const CachedRow<kLanesPerRow, kOutputs> output(
          {&cell(layer.deltas, row, 0), kOutputs, threadIdx.x < kRows * kLanesPerRow,
           arguments.labels ? nullptr
                            : arguments.targets + (long long)chunk.examples[row] * kOutputs,
           chunk.labels[row]});
      const int position = chunk.positions[row];
      const float loss = loss_and_delta(output, layer.activation, kLoss, arguments.loss_parameter,
                                        chunk.weights[row]);
      if (team.rank == 0 && output.real && output.lane() == 0 && position >= 0)
        arguments.losses[position] = loss;
    } else {
      feed.work_ahead(place, parity);
    }
    __syncthreads();
  }

  // From layer L's deltas to those of the layer below, or to the gradient of a front layer's
  // outputs.
  template <int L>
  FORMULA void backward() const {
    if constexpr (L > 0) {
      constexpr LayerLayout below = kLayer[L - 1];
      constexpr Matrix slopes = below.slopes, deltas = below.deltas;
      constexpr int kSlice = below.slice, kBox = below.deltas_box;
      constexpr bool kIsShared = L > 1 && kLink != kAlone;
      multiply_locally<L, true>(parity, [&](int row, int j, float pull) {
        const float delta = pull * cell(slopes, row, j);
        if (kIsShared) team.send(kBox + row * kSlice + j, delta);
        else cell(deltas, row, j) = delta;
      });
      if constexpr (kIsShared) team.gather_deltas<L - 1>();
      else __syncthreads();
      backward<L - 1>();
    } else if constexpr (kFrontBlocks > 0) {
      const Arguments& arguments = team.arguments;
      float* own =
          arguments.input_gradients + (team.rank * kBunchRows + place.first_row(team)) * kInputs;
      multiply_locally<0, true>(parity, [&](int row, int k, float pull) {
        if (kInputs % 4 == 0 || k < kInputs) own[row * kInputs + k] = pull;
      });
      if (place.next(arguments).chunk == 0) announce(arguments.gradients_ready);
    }
  }
};
