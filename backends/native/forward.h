// Prediction. The weights are packed once, and any number of calls may then run at the same time.

class Forward final : public FusedForward {
 public:
  // A table is read from `parameters`, which must last.
  Forward(const DenseStack& stack, const float* parameters)
      : arena_(wants_huge_pages(stack)),
        layers_(make_layers(arena_, stack, 0)),
        table_(stack.table),
        parameters_(parameters) {
    for (const Layer& layer : layers_) {
      const Range columns = {0, layer.outputs};
      pack(parameters + layer.weights_at, layer.outputs, {0, layer.inputs}, columns,
           layer.weights.values);
      pack(parameters + layer.bias_at, layer.outputs, {0, 1}, columns, layer.bias.values);
    }
  }

  void run(const Rows& inputs, float* outputs, int threads) const override {
    const int64_t rows = inputs.length;
    // Each thread takes the next block of rows through the whole net, in buffers of its own.
    const int block_rows = int(std::min<int64_t>(rows, kBlock));
    Arena arena(/*huge_pages=*/false);
    std::vector<std::vector<Panels>> buffers(threads);
    for (std::vector<Panels>& values : buffers) {
      values.push_back(Panels(arena, block_rows, layers_[0].inputs));
      for (const Layer& layer : layers_) values.push_back(Panels(arena, block_rows, layer.outputs));
    }
    const size_t scratch_size = size_t(layers_[0].inputs) + 2 * kLanes;
    float* const scratch = arena.floats(threads * scratch_size);
    std::atomic<int64_t> next{0};
    run_crew(threads, [&](int thread) {
      for (int64_t first; (first = next.fetch_add(kBlock)) < rows;)
        run_block(inputs, scratch + thread * scratch_size, first,
                  int(std::min<int64_t>(kBlock, rows - first)),
                  outputs + first * layers_.back().outputs, buffers[thread].data());
    });
  }

 private:
  void run_block(const Rows& inputs, float* scratch, int64_t first, int count, float* outputs,
                 const Panels* values) const {
    const Range rows = {0, count};
    Gatherer gatherer(Runs(inputs, table_, parameters_), scratch);
    for (int row = 0; row < count; ++row) {
      if (!inputs.columns) gatherer.copy(first + row, *values, row);
      else
        sum_weighted_rows(inputs, first + row, parameters_, layers_[0], {0, layers_[0].outputs},
                          values[1], row);
    }
    bool sparse = gatherer.is_sparse();
    for (const Layer& layer : layers_) {
      const Panels &x = *values++, z = *values;
      if (layer.inputs) layer.forward(x, rows, {0, layer.outputs}, z, std::exchange(sparse, false));
      for (int row = 0; row < count; ++row) {
        if (layer.activation == kSoftmax) apply_softmax(OutputRow{z, row, layer.outputs});
        else
          for (int j = 0; j < layer.outputs; j += kLanes)
            store(z.at(row, j), activate(layer.activation, load(z.at(row, j))).value);
      }
    }
    unpack(*values, rows, {0, layers_.back().outputs}, outputs, layers_.back().outputs);
  }

  Arena arena_;
  const std::vector<Layer> layers_;
  const EmbeddingTable table_;
  const float* const parameters_;
};
