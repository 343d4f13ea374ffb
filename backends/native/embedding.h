// One worker's part of an embedding's update. The ids are dealt out in turns, and it works on the
// rows of its own where they lie, in the flat buffers.
//
// Momentum and decay move every row in every step, but a bunch reads few of them. As in deferred.h
// the steps of the others wait until they are next looked up, and are then taken in registers.
//
// On sparse rows each non-zero is a lookup of its column, whose gradient is that value * delta.

class alignas(128) TableOwner {
 public:
  TableOwner(Arena& arena, const Plan& plan, int index, size_t parameter_count)
      : table_(plan.stack.table),
        index_(index),
        owners_(plan.threads),
        // Where many rows change at once, neighbours should not share cache lines.
        run_bits_(plan.stack.is_tied || plan.stack.reads_nonzeros() ? 4 : 0),
        bunch_size_(plan.bunch_size),
        padded_(round_up(table_.width, kLanes)),
        parameter_count_(parameter_count) {
    while (id_of(count()) < table_.ids) taken_.push_back(0);
    slot_.assign(taken_.size(), -1);
    make_room(arena, size_t(bunch_size_) * table_.lookups);
  }

  // For a bunch with so many lookups. Nothing is allocated while the threads run.
  void make_room(Arena& arena, size_t lookups) {
    if (lookups <= lookups_.size()) return;
    lookups_.resize(std::max(lookups, 2 * lookups_.size()));
    const size_t most = std::min(taken_.size(), lookups_.size() + bunch_size_);  // and targets
    gradients_ = arena.floats(most * padded_);
    used_.reserve(most);
  }

  // Its ids are numbered from 0 to count().
  int count() const { return int(taken_.size()); }
  bool owns(int id) const { return (id >> run_bits_) % owners_ == index_; }
  int own_of(int id) const { return (id >> run_bits_) / owners_ << run_bits_ | within_run(id); }
  int id_of(int own) const {
    return ((own >> run_bits_) * owners_ + index_) << run_bits_ | within_run(own);
  }

  void begin(const Stretch& stretch) {
    std::fill(taken_.begin(), taken_.end(), 0);
    list(stretch, 0);
  }

  // Takes step `now` for the ids of its bunch. The gradient of the dense stack's inputs is the sum
  // of `parts`.
  template <int Rule>
  void update(const Stretch& stretch, int now, const std::vector<Panels>& parts) {
    for (int i = 0; i < listed_; ++i) {
      const Lookup lookup = lookups_[i], ahead = lookups_[std::min(i + kAhead, listed_ - 1)];
      const bool is_new = slot_[lookup.own] < 0;
      if (is_new) slot_[lookup.own] = int(used_.size()), used_.push_back(lookup.own);
      float* gradient = gradients_ + size_t(slot_[lookup.own]) * padded_;
      for (int k = 0; k < table_.width; k += kLanes) {
        Real sum = is_new ? Real{} : load(gradient + k);
        for (const Panels& part : parts) {
          __builtin_prefetch(part.at(ahead.row, ahead.column + k));
          sum += lookup.factor * load_across(part, lookup.row, lookup.column + k, table_.width - k);
        }
        store(gradient + k, sum);
      }
    }
    const Step step = static_cast<const Step*>(stretch.steps)[now];
    for (size_t i = 0; i < used_.size(); ++i) {
      prefetch<Rule>(stretch, used_[std::min(i + kAhead, used_.size() - 1)]);
      const float* gradient = gradients_ + i * padded_;
      in_registers<Rule>(stretch, used_[i], 1, [&](int, int k, Real& value, Real* state) INLINED {
        APRIL_ISA::update(Rule, step, load(gradient + k), value, state);
      });
      slot_[used_[i]] = -1, taken_[used_[i]] = now + 1;
    }
    used_.clear();
  }

  // Brings the rows that step `now` looks up to that step, before they are read.
  template <int Rule>
  void prepare(const Stretch& stretch, int now) {
    list(stretch, now);
    for (int i = 0; i < listed_; ++i) {
      prefetch<Rule>(stretch, lookups_[std::min(i + kAhead, listed_ - 1)].own);
      coast<Rule>(stretch, lookups_[i].own, now);
    }
  }

  template <int Rule>
  void catch_up(const Stretch& stretch, int now) {
    for (int own = 0; own < count(); ++own) coast<Rule>(stretch, own, now);
  }

  // The rest serves a tied softmax. This brings the rows of some of its ids to step `now`.
  template <int Rule>
  void bring_up(const Stretch& stretch, const std::vector<int>& ids, int now) {
    for (size_t i = 0; i < ids.size(); ++i) {
      prefetch<Rule>(stretch, own_of(ids[std::min(i + kAhead, ids.size() - 1)]));
      coast<Rule>(stretch, own_of(ids[i]), now);
    }
  }

  // Where a row's gradient is summed until `update` takes its step.
  float* gradient_of(int own) {
    if (slot_[own] < 0) {
      slot_[own] = int(used_.size()), used_.push_back(own);
      std::fill_n(gradients_ + size_t(slot_[own]) * padded_, padded_, 0.f);
    }
    return gradients_ + size_t(slot_[own]) * padded_;
  }

  void expect_lookups() {
    for (int i = 0; i < listed_; ++i) gradient_of(lookups_[i].own);
  }

  // Adds gradients[row] to an id's sum. If it has none, no more will come, and it takes its step.
  template <int Rule>
  FORMULA void give(const Stretch& stretch, int now, int own, const Panels gradients, int row) {
    if (slot_[own] >= 0) {
      float* sum = gradient_of(own);
      for (int k = 0; k < table_.width; k += kLanes)
        store(sum + k, load(sum + k) + load(gradients.at(row, k)));
      return;
    }
    const Step step = static_cast<const Step*>(stretch.steps)[now];
    in_registers<Rule>(stretch, own, 1, [&](int, int k, Real& value, Real* state) INLINED {
      APRIL_ISA::update(Rule, step, load(gradients.at(row, k)), value, state);
    });
    taken_[own] = now + 1;
  }

  template <int Rule, int Locality = 3>
  FORMULA void prefetch(const Stretch& stretch, int own) const {
    const size_t at = row_at(own);
    for (int k = 0; k < table_.width + kLine; k += kLine) {
      const size_t place = at + std::min(k, table_.width - 1);
      __builtin_prefetch(stretch.parameters + place, 1, Locality);
      for (int s = 0; s < slots_of(Rule); ++s)
        __builtin_prefetch(stretch.state + s * parameter_count_ + place, 1, Locality);
    }
  }

 private:
  // The rows lie all over a large table, or in another core's cache, so each is asked for early.
  static constexpr int kAhead = 8;

  struct Lookup {
    int row, column;  // of its values among the dense stack's inputs
    int own;          // the id's number among this worker's
    float factor;     // on its gradient
  };

  // Finds a step's lookups of this worker's ids, with no branch on them.
  void list(const Stretch& stretch, int step) {
    const int64_t first = int64_t(step) * bunch_size_;
    const int rows = int(std::min<int64_t>(bunch_size_, stretch.rows - first));
    for (int row = 0; row < rows; ++row)
      __builtin_prefetch(stretch.inputs.start(stretch.order[first + row]));
    int count = 0;
    const auto add = [&](int row, int column, int id, float factor) INLINED {
      lookups_[count] = {row, column, own_of(id), factor};
      count += owns(id);
    };
    const Rows& x = stretch.inputs;
    for (int row = 0; row < rows; ++row) {
      const int32_t example = stretch.order[first + row];
      for (int place = 0; place < table_.lookups; ++place)
        add(row, place * table_.width, table_.id_of(x.at(example, place)), 1.f);
      if (x.columns)
        for (int64_t at = x.offsets[example]; at < x.ends[example]; ++at)
          add(row, 0, x.columns[at], x.base[at]);
    }
    listed_ = count;
  }

  int within_run(int number) const { return number & ((1 << run_bits_) - 1); }
  size_t row_at(int own) const { return size_t(id_of(own)) * table_.width; }

  // Loads up to `count` values, which may lie in two panels.
  static FORMULA Real load_across(const Panels& x, int row, int column, int count) {
    if (column % kPanel + kLanes <= kPanel) return load(x.at(row, column));
    Real values = {};
    for (int lane = 0; lane < std::min(kLanes, count); ++lane)
      values[lane] = *x.at(row, column + lane);
    return values;
  }

  // Loads a row and its state a few vectors at a time, changes them `times` over, and stores them.
  // change(time, column, value, state) is called for each vector.
  template <int Rule, class Change>
  FORMULA void in_registers(const Stretch& stretch, int own, int times, Change change) const {
    constexpr int kSlots = slots_of(Rule), kMost = 4;
    const int width = table_.width;
    const size_t row = row_at(own), slot_size = parameter_count_;
    float *const weights = stretch.parameters + row, *const state = stretch.state + row;
    for (int first = 0; first < width; first += kMost * kLanes)
      with_constant<kMost>(pieces(width - first, kLanes), [&](auto vectors) INLINED {
        Real values[vectors.value], slots[vectors.value][kMaxSlots];
        UNROLLED for (int v = 0; v < vectors.value; ++v) {
          const int k = first + v * kLanes;
          values[v] = load_up_to(weights + k, width - k);
          UNROLLED for (int s = 0; s < kSlots; ++s)
            slots[v][s] = load_up_to(state + s * slot_size + k, width - k);
        }
        for (int time = 0; time < times; ++time)
          UNROLLED
          for (int v = 0; v < vectors.value; ++v)
            change(time, first + v * kLanes, values[v], slots[v]);
        UNROLLED for (int v = 0; v < vectors.value; ++v) {
          const int k = first + v * kLanes;
          store_up_to(weights + k, values[v], width - k);
          UNROLLED for (int s = 0; s < kSlots; ++s)
            store_up_to(state + s * slot_size + k, slots[v][s], width - k);
        }
      });
  }

  // Takes the steps before `now` that a row has missed. One copy of this code serves every caller,
  // so that the bits do not depend on when they are taken.
  template <int Rule>
  __attribute__((noinline)) void coast(const Stretch& stretch, int own, int now) {
    const int taken = std::exchange(taken_[own], now);
    if (taken == now) return;
    const Step* steps = static_cast<const Step*>(stretch.steps) + taken;
    in_registers<Rule>(stretch, own, now - taken,
                       [&](int time, int, Real& value, Real* state) INLINED {
                         const Step& step = steps[time];
                         if (Rule == kAdamW) APRIL_ISA::update(Rule, step, Real{}, value, state);
                         else descend(Rule, step, shrinkage(step) * value, value, state[0]);
                       });
  }

  const EmbeddingTable table_;
  const int index_, owners_, run_bits_, bunch_size_, padded_;
  const size_t parameter_count_;
  std::vector<Lookup> lookups_;  // the first listed_ are those of the coming step
  int listed_ = 0;
  std::vector<int> taken_;  // for each own id: the steps of the stretch that its row has seen
  std::vector<int> slot_;   // and its row in gradients_, or -1
  std::vector<int> used_;   // the own ids of the bunch
  float* gradients_ = nullptr;
};
