// The backward products of a ReLU layer behind an embedding, without the zeros among its deltas.
//
// Half of those are zero, and the layer has two backward products where a first layer otherwise has
// one. Both take a strip of the inputs at a time, and keep their other operand in `scratch`: a row
// for each neuron, which holds its weights for the one product and its gradient for the other.

constexpr int kRectifiedVectors = std::min(kStripVectors, kBlock / kLanes);
constexpr int kLeastRectifiedRows = 16;  // fewer do not pay for the transposing

// out[item] += the sum of factor(item, i) * b[i], over the bits i of masks[item]. `b` has up to
// kBlock rows, and stays in the L1 cache. Two items share the rows that both need.
template <int Vectors, class Factor>
FORMULA void add_masked(int items, const uint64_t* masks, Factor factor, const float* b,
                        size_t b_panel, float* out, size_t out_panel, bool is_first) {
  constexpr int kAtOnce = Vectors <= kTileVectors ? 2 : 1;  // as far as the registers go
  for (int item = 0; item < items; item += kAtOnce) {
    const int other = std::min(item + kAtOnce - 1, items - 1);
    Strip<Vectors> one = {}, two = {};
    if (!is_first)
      one.read(out + item * kPanel, out_panel), two.read(out + other * kPanel, out_panel);
    const uint64_t both = kAtOnce == 2 ? masks[item] & masks[other] : 0;
    for (uint64_t mask = both; mask; mask &= mask - 1) {
      const size_t i = size_t(__builtin_ctzll(mask));
      const Real first = splat(factor(item, i)), second = splat(factor(other, i));
      UNROLLED for (int v = 0; v < Vectors; ++v) {
        const Real value = load(b + i * kPanel + one.place(v, b_panel));
        one.sums[v] += first * value, two.sums[v] += second * value;
      }
    }
    one.add(masks[item] & ~both, [&](size_t i) INLINED { return factor(item, i); }, b, b_panel);
    one.write(out + item * kPanel, out_panel);
    if (kAtOnce == 1) continue;
    two.add(masks[other] & ~both, [&](size_t i) INLINED { return factor(other, i); }, b, b_panel);
    two.write(out + other * kPanel, out_panel);
  }
}

// As dense_backward.
inline void rectified_backward(const Panels& delta, Range rows, const Panels& weights, int inputs,
                               Range columns, const Panels& out, const Panels& scratch) {
  each_strip<kRectifiedVectors>({0, inputs}, [&](int k, auto vectors) {
    for (int j = columns.begin; j < columns.end; j += kLanes)
      for (int v = 0; v < vectors; ++v)
        copy_transposed(weights.at(k + v * kLanes, j), scratch.at(j - columns.begin, v * kLanes));
    for (int j = columns.begin; j < columns.end; j += kBlock)
      for (int first = rows.begin; first < rows.end; first += kBlock) {
        const int count = std::min(kBlock, rows.end - first);
        uint64_t masks[kBlock];
        mask_columns(delta, {first, first + count}, j, columns.end, masks);
        const float* values = delta.at(first, j);
        const auto factor = [&](int row, size_t i) INLINED {
          return values[row * kPanel +
                        (kPanel == kBlock ? i : i / kPanel * delta.panel_size + i % kPanel)];
        };
        add_masked<vectors>(count, masks, factor, scratch.at(j - columns.begin, 0),
                            scratch.panel_size, out.at(first, k), out.panel_size,
                            j == columns.begin);
      }
  });
}

// As dense_update.
template <int Rule>
void rectified_update(const Panels x, const Panels delta, const Step step, const Trainable weights,
                      Range inputs, Range columns, const Panels scratch) {
  each_strip<kRectifiedVectors>(inputs, [&](int k, auto vectors) {
    for (int first = 0; first < step.rows; first += kBlock)
      for (int j = columns.begin; j < columns.end; j += kPanel) {
        const int count = round_up(std::min(kPanel, columns.end - j), kLanes);
        uint64_t masks[kBlock];
        mask_rows(delta, first, step.rows - first, j, count, masks);
        const float* values = delta.at(first, j);
        const auto factor = [&](int i, size_t row) INLINED { return values[row * kPanel + i]; };
        add_masked<vectors>(count, masks, factor, x.at(first, k), x.panel_size,
                            scratch.at(j - columns.begin, 0), scratch.panel_size, first == 0);
      }
    for (int j = columns.begin; j < columns.end; j += kLanes)
      for (int v = 0; v < vectors; ++v) {
        Real square[kLanes];
        load_transposed(scratch.at(j - columns.begin, v * kLanes), square);
        const size_t corner = weights.offset(k + v * kLanes, j);
        UNROLLED for (int i = 0; i < kLanes; ++i)
          weights.apply<Rule>(step, corner + i * kPanel, square[i]);
      }
  });
}
