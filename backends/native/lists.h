// The first layer's products for a large bunch in which most inputs are zero.
//
// sparse.h finds the non-zeros anew for each product and each worker, in a dense copy of the bunch
// that here would outgrow the cache. So the workers list them once, and all read the lists. Each
// sum has the terms of the dense one in their order, less most of the zeros.
//
// A list serves two neighbouring items, rows (forward) or inputs (update), and holds the places
// where either is not zero. With a list for each, every multiplication would wait for a load.

constexpr int kSide = 128;       // of a square of the bunch; so many rows of a strip stay in L1
constexpr int kPairVectors = 4;  // for two items, enough sums to hide the multiplier's latency
constexpr int kLeastListedRows = 512;  // fewer do not pay for reading other cores' lists

// For each mask of eight lanes: the places of its bits, a byte each.
constexpr auto kPlacesOfBits = [] {
  std::array<uint64_t, 256> places = {};
  for (int mask = 1; mask < 256; ++mask)
    for (int bit = 7; bit >= 0; --bit)
      if (mask >> bit & 1) places[mask] = places[mask] << 8 | bit;
  return places;
}();

// The lists of one square, end to end. Room that they leave untouched takes no memory.
class PairLists {
 public:
  // Each item has `length` values, from `values(item)` on.
  template <class Values>
  FORMULA void fill(int items, int length, Values values) {
    size_t end = edges_[0] = 0;
    for (int item = 0; item < items; item += 2) {
      const float *one = values(item), *two = item + 1 < items ? values(item + 1) : one;
      int k = 0;
      for (; k + kLanes <= length; k += kLanes) end = append(end, load(one + k), load(two + k), k);
      if (k < length)
        end = append(end, load_up_to(one + k, length - k), load_up_to(two + k, length - k), k);
      edges_[item / 2 + 1] = uint16_t(end);
    }
  }

  // out[item] += the sum of value * b[place], for a strip of each
  template <int Vectors>
  __attribute__((noinline)) void multiply(Range items, const float* b, size_t b_panel, float* out,
                                          size_t out_panel) const {
    for (int item = items.begin / 2 * 2; item < items.end; item += 2) {
      size_t next = edges_[item / 2];
      const size_t end = edges_[item / 2 + 1];
      if (next == end) continue;
      // Half a pair may be another worker's.
      const bool has_one = item >= items.begin, has_two = item + 1 < items.end;
      Strip<Vectors> one, two;
      one.read(out + (item + !has_one) * kPanel, out_panel);
      two.read(out + (item + has_two) * kPanel, out_panel);
      do {
        const Real first = splat(ones_[next]), second = splat(twos_[next]);
        const float* row = b + places_[next] * size_t(kPanel);
        UNROLLED for (int v = 0; v < Vectors; ++v) {
          const Real value = load_once(row + one.place(v, b_panel));
          one.sums[v] += first * value, two.sums[v] += second * value;
        }
      } while (++next != end);
      if (has_one) one.write(out + item * kPanel, out_panel);
      if (has_two) two.write(out + (item + 1) * kPanel, out_panel);
    }
  }

 private:
  // Lists the lanes in which either is not zero, as places from `first` on. Returns the new end.
  FORMULA size_t append(size_t end, Real one, Real two, int first) {
    const uint64_t used = nonzero_lanes(Real(Bits(one) | Bits(two)));
#if APRIL_LANES >= 8
    UNROLLED for (int i = 0; i < kLanes; i += 8) {
      const uint64_t mask = used >> i & 0xFF;
      const __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kPlacesOfBits[mask]));
      const auto keep = [&](float* to, const Real& from) INLINED {
        const __m256 eight = _mm256_loadu_ps(reinterpret_cast<const float*>(&from) + i);
        _mm256_storeu_ps(to + end, _mm256_permutevar8x32_ps(eight, lanes));
      };
      keep(ones_, one), keep(twos_, two);
      const uint64_t places = kPlacesOfBits[mask] + 0x0101010101010101u * (first + i);
      std::memcpy(places_ + end, &places, sizeof places);
      end += __builtin_popcountll(mask);
    }
#else
    UNROLLED for (int i = 0; i < kLanes; ++i) {
      ones_[end] = one[i], twos_[end] = two[i], places_[end] = uint8_t(first + i);
      end += used >> i & 1;
    }
#endif
    return end;
  }

  static constexpr int kRoom = kSide / 2 * kSide + kLine;  // + kLine staggers them in the cache
  uint16_t edges_[kSide / 2 + 1];
  uint8_t places_[kRoom];
  float ones_[kRoom], twos_[kRoom];
};

class ListedBunch {
 public:
  // Judges by a stretch's first rows. A wrong guess costs time, and changes no sum.
  static bool suits(const Plan& plan, const Stretch& stretch) {
    const Rows& source = stretch.inputs;
    const bool is_large = plan.bunch_size >= kLeastListedRows && source.width >= kSide;
    if (!is_large || plan.stack.table.ids || plan.input_noise || source.runs > 1) return false;
    const int64_t rows = std::min<int64_t>(stretch.rows, kBlock);
    int64_t nonzeros = 0;
    for (int row = 0; row < rows; ++row)
      for (int k = 0; k < source.width; k += kLanes)
        nonzeros += __builtin_popcountll(
            nonzero_lanes(load_up_to(source.start(stretch.order[row]) + k, source.width - k)));
    return nonzeros < kSparseDensity * rows * source.width;
  }

  ListedBunch(int bunch_size, int inputs)
      : inputs_(inputs), across_(pieces(inputs, kSide)), squares_(new Square[count(bunch_size)]) {}

  // Lists one worker's share of the squares.
  void gather(const Rows& source, const int32_t* order, int rows, int worker, int workers) {
    const Range own = share(count(rows), 1, worker, workers);
    const auto piece_of = [&](int square) {
      Rows piece = source;
      piece.base += square % across_ * kSide;
      piece.width = std::min(kSide, inputs_ - square % across_ * kSide);
      return Runs(piece, {}, nullptr);
    };
    for (int square = own.begin; square < own.end; ++square) {
      const int first = square / across_ * kSide, next = (square + 1) / across_ * kSide;
      const Runs coming = piece_of(square + 1);
      const int coming_rows = square + 1 < own.end ? std::min(kSide, rows - next) : 0;
      squares_[square].fill(piece_of(square).source, order + first, std::min(kSide, rows - first),
                            Lookahead(coming, order + std::min(next, rows), coming_rows));
    }
  }

  // As dense_forward.
  void forward(Range rows, const Panels& weights, const Panels& bias, Range columns,
               const Panels& z) const {
    each_strip<kPairVectors>(columns, [&](int j, auto vectors) {
      Strip<vectors> start;
      start.read(bias.at(0, j), bias.panel_size);
      for (int row = rows.begin; row < rows.end; ++row) start.write(z.at(row, j), z.panel_size);
      for (int k = 0; k < inputs_; k += kSide)
        each_side(rows, [&](int first, Range own) {
          at(first, k).by_row.multiply<vectors>(own, weights.at(k, j), weights.panel_size,
                                                z.at(first, j), z.panel_size);
        });
    });
  }

  // As dense_update.
  template <int Rule>
  void update(const Panels delta, const Step step, const Trainable weights, Range inputs,
              Range columns) const {
    constexpr size_t kPanelSize = kSide * kPanel;
    each_strip<kPairVectors>(columns, [&](int j, auto vectors) {
      each_side(inputs, [&](int k, Range own) {
        alignas(64) float gradient[kPairVectors / kTileVectors * kPanelSize] = {};
        for (int first = 0; first < step.rows; first += kSide)
          at(first, k).by_input.multiply<vectors>(own, delta.at(first, j), delta.panel_size,
                                                  gradient, kPanelSize);
        for (int i = own.begin; i < own.end; ++i) {
          Strip<vectors> strip;
          strip.read(gradient + i * kPanel, kPanelSize);
          strip.template descend<Rule>(step, weights, k + i, j);
        }
      });
    });
  }

 private:
  struct Square {
    PairLists by_row, by_input;

    void fill(const Rows& piece, const int32_t* order, int rows, Lookahead ahead) {
      const int width = piece.width, lines = pieces(int(ahead.lines()), rows + width);
      const float* starts[kSide];
      for (int row = 0; row < kSide; ++row)
        starts[row] = piece.start(order[std::min(row, rows - 1)]);
      by_row.fill(rows, width, [&](int row) INLINED { return ahead.fetch(lines), starts[row]; });
      alignas(64) float transposed[kLanes][kSide];
      by_input.fill(width, rows, [&](int k) INLINED {
        ahead.fetch(lines);
        for (int row = 0; k % kLanes == 0 && row < rows; row += kLanes) {
          Real square[kLanes];
          UNROLLED for (int i = 0; i < kLanes; ++i)
            square[i] = load_up_to(starts[row + i] + k, width - k);
          transpose(square);
          UNROLLED for (int i = 0; i < kLanes; ++i)
            store(transposed[i] + row, square[i]);
        }
        return transposed[k % kLanes];
      });
    }
  };

  int count(int rows) const { return pieces(rows, kSide) * across_; }
  const Square& at(int row, int k) const { return squares_[row / kSide * across_ + k / kSide]; }

  // Calls visit(where a square starts, the part of the range in it).
  template <class Visit>
  static FORMULA void each_side(Range range, Visit visit) {
    for (int first = range.begin, start; first < range.end; first = start + kSide) {
      start = first / kSide * kSide;
      visit(start, Range{first - start, std::min(kSide, range.end - start)});
    }
  }

  int inputs_, across_;
  std::unique_ptr<Square[]> squares_;
};
