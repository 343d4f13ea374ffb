// A recurrent layer's passes: see recurrence.py.
//
// Rows are independent, so each worker takes groups of them through all of their steps, and meets
// no other. A group's rows are sorted by length, so those that a step still has come first. Each
// of them has a *record* for that step, which is a row of one matrix:
//
//   | four slots (cells.h) | h before the step | an LSTM's c before it | x |
//
// Records follow each other step by step. Going back, the slots become the gradients by their sums,
// and the weights' gradients are taken from a chunk of records while it is still in the cache.

constexpr int kGroupRows = 4 * kTileRows, kChunkRecords = 96;

FORMULA Panels from_row(Panels panels, size_t row) {
  panels.data += row * kPanel;
  return panels;
}

// out[:rows, columns] = a[:rows, depth] @ b[:, columns] + bias. `bias` may have no data.
inline void multiply(const Panels& a, int rows, Range depth, const Panels& b, const Panels& bias,
                     Range columns, const Panels& out, Lookahead ahead = {}) {
  const int rounds =
      pieces(rows, kTileRows) * pieces(depth.size(), kPanel) * pieces(columns.size(), kPanel);
  const int lines = pieces(int(ahead.lines()), rounds);
  each_strip<kTileVectors>(columns, [&](int j, auto vectors) {
    multiply_strip<vectors>(a, {0, rows}, depth, b.at(0, j), bias.data ? bias.at(0, j) : nullptr,
                            out.at(0, j), ahead, lines);
  });
}

// to[:Rows, a strip] += a[:depth, :Rows]' @ b[:depth, a strip]
template <int Rows, int Vectors, int Stride>
FORMULA void add_tile(const float* a, const float* b, int depth, float* to) {
  Tile<Rows, Vectors> tile;
  tile.template add<1, Stride>(a, b, depth);
  UNROLLED for (int r = 0; r < Rows; ++r) UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      float* const sum = to + r * kPanel + v * kLanes;
      store(sum, load(sum) + tile.sums[r][v]);
    }
}

// One of the two products, a = x @ Wx + bx or s = h @ Wh + bh. Its matrices have a record's
// columns, and the bias is their last row.
struct Projection {
  Range inputs, sums;  // in a record
  int gates, gate_at[kSlots];
  Panels weights, transposed;

  Panels new_matrix(Arena& arena) const { return Panels(arena, inputs.size() + 1, sums.end); }

  // Calls visit(its column in the caller's matrix, its column here, how many follow) for each
  // vector of a row.
  template <class Visit>
  FORMULA void each_vector(int units, Visit visit) const {
    for (int gate = 0; gate < gates; ++gate)
      for (int j = 0; j < units; j += kLanes) visit(gate * units + j, gate_at[gate] + j, units - j);
  }

  template <class Float>
  FORMULA Float* row_of(Float* matrix, Float* bias, int k, int units) const {
    return k < inputs.size() ? matrix + size_t(k) * gates * units : bias;
  }

  void pack(const float* matrix, const float* bias, int units) const {
    for (int k = 0; k <= inputs.size(); ++k)
      each_vector(units, [&](int from, int to, int count) INLINED {
        store(weights.at(k, to), load_up_to(row_of(matrix, bias, k, units) + from, count));
      });
  }

  void transpose_weights() const {
    for (int k = 0; k < inputs.size(); k += kLanes)
      for (int j = sums.begin; j < sums.end; j += kLanes) {
        Real square[kLanes];
        UNROLLED for (int i = 0; i < kLanes; ++i)
          square[i] = k + i < inputs.size() ? load(weights.at(k + i, j)) : Real{};
        transpose(square);
        UNROLLED for (int i = 0; i < kLanes; ++i)
          store(transposed.at(j - sums.begin + i, k), square[i]);
      }
  }

  void forward(const Panels& records, int rows, const Panels& out) const {
    multiply(records, rows, inputs, weights, from_row(weights, inputs.size()), sums, out);
  }

  void backward(const Panels& records, int rows, const Panels& out, Lookahead ahead = {}) const {
    multiply(records, rows, sums, transposed, {}, {0, inputs.size()}, out, ahead);
  }

  void add_gradient(const Panels records, int count, const Panels gradient) const {
    each_strip<kTileVectors>(sums, [&](int j, auto vectors) {
      const float *deltas = records.at(0, j), one = 1.f;
      for (int first = inputs.begin, last; first < inputs.end; first = last) {
        last = std::min(inputs.end, first + kPanel - first % kPanel);
        each_tile({first, last}, [&](int k, auto rows) INLINED {
          add_tile<rows, vectors, kPanel>(records.at(0, k), deltas, count,
                                          gradient.at(k - inputs.begin, j));
        });
      }
      add_tile<1, vectors, 0>(&one, deltas, count, gradient.at(inputs.size(), j));
    });
  }
};

template <int Kind>
class Recurrence final : public FusedRecurrence {
 public:
  explicit Recurrence(const Cells& cells)
      : cells_(cells),
        padded_(round_up(cells.units, kLanes)),
        state_at_(kSlots * padded_),
        memory_at_(state_at_ + (Kind == kLstm) * padded_),
        inputs_at_(memory_at_ + padded_),
        width_(inputs_at_ + cells.channels),
        group_count_(cells.workers * pieces(cells.rows, cells.workers * kGroupRows)),
        group_rows_(pieces(cells.rows, group_count_)),
        arena_(/*huge_pages=*/cells.trains && size_t(cells.rows) * cells.steps * width_ > 1 << 20),
        by_inputs_(projection({inputs_at_, width_}, /*of_state=*/false)),
        by_state_(projection({state_at_, state_at_ + cells.units}, /*of_state=*/true)) {
    // A prediction keeps no more than this step's records and the next one's.
    const size_t records = size_t(group_rows_) * (cells.trains ? cells.steps : 2);
    if (records > INT32_MAX) throw std::bad_alloc();
    for (int group = 0; group < group_count_; ++group)
      groups_.push_back({Panels(arena_, int(records), width_), {}, {}});
    for (Group& group : groups_) group.rows.reserve(group_rows_);
    for (int worker = 0; worker < cells.workers; ++worker) {
      workers_.push_back({Panels(arena_, group_rows_, std::max(state_at_, cells.channels)),
                          Panels(arena_, group_rows_, padded_),
                          {}});
      for (int side = 0; side < 2 * cells.trains; ++side)
        workers_.back().gradients[side] = (side ? by_state_ : by_inputs_).new_matrix(arena_);
    }
  }

  void forward(const float* const* weights, const float* x, const float* lengths, int rows,
               float* y) override {
    deal_out(lengths, rows);
    by_inputs_.pack(weights[0], weights[1], cells_.units);
    by_state_.pack(weights[2], weights[3], cells_.units);
    each_group([&](const Worker& worker, const Group& group) { scan(worker, group, x, y); });
  }

  void backward(const float* dy, float* const* gradients) override {
    by_state_.transpose_weights();
    each_group([&](const Worker& worker, const Group& group) { scan_back(worker, group, dy); });
    const FlushSubnormals flush;
    for (int side = 0; side < 2; ++side)
      collect(side, gradients[2 * side], gradients[2 * side + 1]);
  }

  void input_gradient(float* dx) override {
    by_inputs_.transpose_weights();
    each_group([&](const Worker& worker, const Group& group) {
      clear_padding(group, dx, cells_.channels);
      for (int step = 0; step < group.steps(); ++step) {
        by_inputs_.backward(records_of(group, step), group.count(step), worker.sums);
        for (int r = 0; r < group.count(step); ++r)
          unpack(from_row(worker.sums, r), {0, 1}, {0, cells_.channels},
                 dx + place(group, r, step) * cells_.channels, cells_.channels);
      }
    });
  }

 private:
  struct Row {
    int number, length;
  };

  struct Group {
    Panels records;
    std::vector<Row> rows;
    std::vector<int> starts;  // each step's first record, and twice the end of the last

    int steps() const { return int(starts.size()) - 2; }
    int count(int step) const { return starts[step + 1] - starts[step]; }
  };

  struct Worker {
    Panels sums, carry, gradients[2];  // `sums` are a going forward, and the pull going back
  };

  // A GRU's slots lie as a of n, r, z, s of n, so that those of each product are adjacent.
  FORMULA int slot_at(int slot) const {
    return (Kind == kGru && slot < 3 ? (slot + 1) % 3 : slot) * padded_;
  }

  Projection projection(Range inputs, bool of_state) {
    const int first = Kind == kGru && of_state ? padded_ : 0, width = gates_of(Kind) * padded_;
    Projection made = {inputs, {first, first + width}, gates_of(Kind), {}, {}, {}};
    for (int gate = 0; gate < made.gates; ++gate)
      made.gate_at[gate] = slot_at(of_state ? state_slot(Kind, gate) : gate);
    made.weights = made.new_matrix(arena_);
    if (cells_.trains) made.transposed = Panels(arena_, width, inputs.size());
    return made;
  }

  // Like cards, longest first, so that all groups get about the same work.
  void deal_out(const float* lengths, int count) {
    std::vector<Row> rows(count);
    for (int row = 0; row < count; ++row) rows[row] = {row, int(lengths[row])};
    std::stable_sort(rows.begin(), rows.end(), [](Row a, Row b) { return a.length > b.length; });
    for (int index = 0; index < group_count_; ++index) {
      Group& group = groups_[index];
      group.rows.clear();
      for (int row = index; row < count; row += group_count_) group.rows.push_back(rows[row]);
      group.starts.assign(1, 0);
      for (int step = 0, left = int(group.rows.size());; ++step) {
        while (left && group.rows[left - 1].length <= step) --left;
        group.starts.push_back(group.starts.back() + left);
        if (!left) break;
      }
    }
  }

  template <class Work>
  void each_group(Work work) const {
    run_crew(cells_.workers, [&](int worker) {
      for (int group = worker; group < group_count_; group += cells_.workers)
        work(workers_[worker], groups_[group]);
    });
  }

  FORMULA Panels records_of(const Group& group, int step) const {
    return from_row(group.records, cells_.trains ? group.starts[step] : step % 2 * group_rows_);
  }

  // The number of a step among those of all the caller's rows.
  FORMULA size_t place(const Group& group, int r, int step) const {
    return size_t(group.rows[r].number) * cells_.steps + step;
  }

  // Where the caller's y or dy has this step's values, if anywhere.
  template <class Float>
  FORMULA Float* output_of(Float* y, const Group& group, int r, int step) const {
    if (cells_.is_inner) return y + place(group, r, step) * cells_.units;
    const Row row = group.rows[r];
    return step + 1 == row.length ? y + size_t(row.number) * cells_.units : nullptr;
  }

  void clear_padding(const Group& group, float* values, int width) const {
    for (int r = 0; r < int(group.rows.size()); ++r)
      std::fill(values + place(group, r, group.rows[r].length) * width,
                values + place(group, r, cells_.steps) * width, 0.f);
  }

  void scan(const Worker& worker, const Group& group, const float* x, float* y) const {
    if (cells_.is_inner) clear_padding(group, y, cells_.units);
    for (int r = 0; r < group_rows_; ++r)
      for (int j = state_at_; j < inputs_at_; j += kLanes) store(group.records.at(r, j), Real{});
    for (int step = 0; step < group.steps(); ++step) {
      const Panels records = records_of(group, step);
      const int rows = group.count(step), channels = cells_.channels;
      for (int r = 0; r < rows; ++r)
        for (int k = 0; k < channels; k += kLanes)
          store(records.at(r, inputs_at_ + k),
                load_up_to(x + place(group, r, step) * channels + k, channels - k));
      by_state_.forward(records, rows, records);
      by_inputs_.forward(records, rows, worker.sums);
      advance(records, worker.sums, group, step, y);
    }
  }

  // The arguments are copies so that no store can be taken to change them.
  void advance(const Panels records, const Panels a, const Group& group, int step, float* y) const {
    const Panels next = records_of(group, step + 1);
    const int rows = group.count(step), staying = group.count(step + 1);
    for (int j = 0; j < padded_; j += kLanes)
      for (int r = 0; r < rows; ++r) {
        Real slots[kSlots], memory = load(records.at(r, memory_at_ + j));
        UNROLLED for (int slot = 0; slot < kSlots; ++slot) {
          const float *of_a = a.at(r, slot_at(slot) + j), *of_s = records.at(r, slot_at(slot) + j);
          slots[slot] =
              Kind == kLstm || slot < 2 ? load(of_a) + load(of_s) : load(slot == 2 ? of_a : of_s);
        }
        const Real state = step_forward<Kind>(slots, memory);
        UNROLLED for (int slot = 0; slot < kSlots; ++slot)
          store(records.at(r, slot_at(slot) + j), slots[slot]);
        if (r < staying) {
          store(next.at(r, state_at_ + j), state);
          if (Kind == kLstm) store(next.at(r, memory_at_ + j), memory);
        }
        if (float* out = output_of(y, group, r, step))
          store_up_to(out + j, state, cells_.units - j);
      }
  }

  void scan_back(const Worker& worker, const Group& group, const float* dy) const {
    for (int step = group.steps() - 1, end = group.starts.back(); step >= 0; --step) {
      const Panels records = records_of(group, step);
      retreat(records, worker.sums, worker.carry, group, step, dy);
      if (step) {
        // The records of the step before are one run in each panel, and have left the cache.
        const int panels = pieces(width_, kPanel), run = group.count(step - 1) * kPanel, row = 0;
        const Rows before = {records.data - run,         1, panels * run, 0, nullptr, panels,
                             int64_t(records.panel_size)};
        const Runs runs(before, {}, nullptr);
        by_state_.backward(records, group.count(step), worker.sums, Lookahead(runs, &row, 1));
      }
      if (const int count = end - group.starts[step]; count >= kChunkRecords || !step) {
        by_inputs_.add_gradient(records, count, worker.gradients[0]);
        by_state_.add_gradient(records, count, worker.gradients[1]);
        end -= count;
      }
    }
  }

  void retreat(const Panels records, const Panels pulls, const Panels carries, const Group& group,
               int step, const float* dy) const {
    const int rows = group.count(step), staying = group.count(step + 1);
    for (int j = 0; j < padded_; j += kLanes)
      for (int r = 0; r < rows; ++r) {
        Real slots[kSlots], pull = {}, carry = {};
        if (r < staying) pull = load(pulls.at(r, j)), carry = load(carries.at(r, j));
        if (const float* given = output_of(dy, group, r, step))
          pull += load_up_to(given + j, cells_.units - j);
        UNROLLED for (int slot = 0; slot < kSlots; ++slot)
          slots[slot] = load(records.at(r, slot_at(slot) + j));
        step_backward<Kind>(slots, load(records.at(r, memory_at_ + j)), pull, carry);
        UNROLLED for (int slot = 0; slot < kSlots; ++slot)
          store(records.at(r, slot_at(slot) + j), slots[slot]);
        store(carries.at(r, j), carry);
      }
  }

  // Adds up the workers' gradients in their order, and leaves zeros for the next bunch.
  void collect(int side, float* matrix, float* bias) const {
    const Projection& product = side ? by_state_ : by_inputs_;
    for (int k = 0; k <= product.inputs.size(); ++k)
      product.each_vector(cells_.units, [&](int to, int from, int count) INLINED {
        Real sum = {};
        for (const Worker& worker : workers_) {
          sum += load(worker.gradients[side].at(k, from));
          store(worker.gradients[side].at(k, from), Real{});
        }
        store_up_to(product.row_of(matrix, bias, k, cells_.units) + to, sum, count);
      });
  }

  const Cells cells_;
  const int padded_, state_at_, memory_at_, inputs_at_, width_;  // a record's columns
  const int group_count_, group_rows_;
  Arena arena_;
  const Projection by_inputs_, by_state_;
  std::vector<Group> groups_;
  std::vector<Worker> workers_;
};
