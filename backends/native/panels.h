// The one matrix layout of these kernels, and ways to cut a matrix into pieces of work.

// A register tile is kTileRows by kTileVectors: 24 of 32 registers, or 12 of 16.
#if APRIL_LANES == 16 || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif
constexpr int kTileRows = 6;
constexpr int kPanel = kTileVectors * kLanes;

FORMULA int pieces(int count, int size) { return (count + size - 1) / size; }
FORMULA int round_up(int count, int size) { return pieces(count, size) * size; }

struct Range {
  int begin, end;
  FORMULA int size() const { return end - begin; }
};

// The part of [0, count) that falls to one of several workers, cut at multiples of `grain`.
FORMULA Range share(int count, int grain, int worker, int workers) {
  const int64_t grains = pieces(count, grain);
  return {std::min(count, int(grains * worker / workers) * grain),
          std::min(count, int(grains * (worker + 1) / workers) * grain)};
}

// A matrix stored as panels of kPanel columns, each panel row-major. Weights and activations both
// stay in this form, so every product streams through memory and no step packs anything.
// Rows are padded to whole vectors, and so are the weights' columns, with zeros.
struct Panels {
  float* data = nullptr;
  size_t panel_size = 0;

  Panels() = default;
  Panels(Arena& arena, int rows, int columns) : panel_size(size_t(rows) * kPanel + 32) {
    data = arena.floats(panel_size * pieces(columns, kPanel));  // + 32 staggers them in the cache
  }

  FORMULA float* at(int row, int column) const {
    return data + unsigned(column) / kPanel * panel_size + size_t(row) * kPanel +
           unsigned(column) % kPanel;
  }
};

// Copies a block between a row-major matrix, `width` wide, and panels.
inline void pack(const float* matrix, int width, Range rows, Range columns, const Panels& panels) {
  for (int row = rows.begin; row < rows.end; ++row)
    for (int j = columns.begin; j < columns.end; j += kLanes)
      store(panels.at(row, j), load_up_to(matrix + size_t(row) * width + j, width - j));
}

inline void unpack(const Panels& panels, Range rows, Range columns, float* matrix, int width) {
  for (int row = rows.begin; row < rows.end; ++row)
    for (int j = columns.begin; j < columns.end; j += kLanes)
      store_up_to(matrix + size_t(row) * width + j, load(panels.at(row, j)), width - j);
}

// For a square of kLanes rows within a panel.
FORMULA void load_transposed(const float* from, Real* square) {
  UNROLLED for (int i = 0; i < kLanes; ++i)
    square[i] = load(from + i * kPanel);
  transpose(square);
}

FORMULA void copy_transposed(const float* from, float* to) {
  Real square[kLanes];
  load_transposed(from, square);
  UNROLLED for (int i = 0; i < kLanes; ++i)
    store(to + i * kPanel, square[i]);
}

// Calls visit with `count`, from 1 to Most, as a compile-time constant.
template <int Most, class Visit>
FORMULA void with_constant(int count, Visit visit) {
  if constexpr (Most > 1)
    if (count < Most) return with_constant<Most - 1>(count, visit);
  visit(std::integral_constant<int, Most>());
}

// Cuts columns into strips of up to Most vectors, and calls visit(first column, vectors). A strip
// that starts inside a panel ends with it.
template <int Most, class Visit>
FORMULA void each_strip(Range columns, Visit visit) {
  for (int column = columns.begin; column < columns.end;) {
    const int room = column % kPanel ? kPanel - column % kPanel : Most * kLanes;
    const int vectors = pieces(std::min(room, columns.end - column), kLanes);
    with_constant<Most>(vectors, [&](auto constant) { visit(column, constant); });
    column += vectors * kLanes;
  }
}

// Cuts rows into tiles and calls visit(first row, rows). The last two tiles share what is left,
// because a tile of one or two rows cannot keep the multipliers busy.
template <class Visit>
FORMULA void each_tile(Range rows, Visit visit) {
  for (int row = rows.begin; row < rows.end;) {
    const int left = rows.end - row;
    const int count = left >= 2 * kTileRows ? kTileRows : left > kTileRows ? (left + 1) / 2 : left;
    with_constant<kTileRows>(count, [&](auto constant) INLINED { visit(row, constant); });
    row += count;
  }
}

// A matrix of parameters with its optimizer state. Biases are such a matrix of one row.
struct Trainable {
  Panels values, state[kMaxSlots];

  Trainable(Arena& arena, int rows, int columns, int slots) : values(arena, rows, columns) {
    for (int slot = 0; slot < slots; ++slot) state[slot] = Panels(arena, rows, columns);
  }

  // Updates the vector that lies `offset` floats into each matrix.
  template <int Rule>
  FORMULA void apply(const Step& step, size_t offset, Real gradient) const {
    constexpr int kSlots = slots_of(Rule);
    Real value = load(values.data + offset), slots[kMaxSlots];
    UNROLLED for (int s = 0; s < kSlots; ++s)
      slots[s] = load(state[s].data + offset);
    update(Rule, step, gradient, value, slots);
    UNROLLED for (int s = 0; s < kSlots; ++s)
      store(state[s].data + offset, slots[s]);
    store(values.data + offset, value);
  }

  FORMULA size_t offset(int row, int column) const { return values.at(row, column) - values.data; }
};
