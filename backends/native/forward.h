// Prediction. The weights are packed once, and any number of calls may then run at the same time.

class Forward final : public FusedForward {
 public:
  Forward(const Layers& shape, const float* parameters)
      : arena_(wants_huge_pages(shape)), layers_(make_layers(arena_, shape, 0)) {
    for (const Layer& layer : layers_) {
      const Range columns = {0, layer.outputs};
      pack(parameters + layer.weights_at, layer.outputs, {0, layer.inputs}, columns,
           layer.weights.values);
      pack(parameters + layer.bias_at, layer.outputs, {0, 1}, columns, layer.bias.values);
    }
  }

  void run(const float* inputs, int64_t rows, float* outputs, int threads) const override {
    // Each thread takes the next block of rows through the whole net, in buffers of its own.
    const int block_rows = int(std::min<int64_t>(rows, kBlock));
    Arena arena(/*huge_pages=*/false);
    std::vector<std::vector<Panels>> buffers(threads);
    for (std::vector<Panels>& values : buffers) {
      values.push_back(Panels(arena, block_rows, layers_[0].inputs));
      for (const Layer& layer : layers_) values.push_back(Panels(arena, block_rows, layer.outputs));
    }
    std::atomic<int64_t> next{0};
    run_crew(threads, [&](int thread) {
      for (int64_t first; (first = next.fetch_add(kBlock)) < rows;)
        run_block(inputs + first * layers_[0].inputs, int(std::min<int64_t>(kBlock, rows - first)),
                  outputs + first * layers_.back().outputs, buffers[thread].data());
    });
  }

 private:
  void run_block(const float* inputs, int count, float* outputs, const Panels* values) const {
    const Range rows = {0, count};
    Gatherer gatherer(layers_[0].inputs);
    for (int row = 0; row < count; ++row)
      gatherer.copy(inputs + size_t(row) * layers_[0].inputs, *values, row);
    bool sparse = gatherer.is_sparse();
    for (const Layer& layer : layers_) {
      const Panels &x = *values++, z = *values;
      layer.forward(x, rows, {0, layer.outputs}, z, std::exchange(sparse, false));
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
};
