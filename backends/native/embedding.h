// One worker's part of an embedding's update. It owns the ids that leave its remainder, and works
// on their rows where they lie, in the flat buffers.
//
// Momentum and decay move every row in every step, but a bunch reads few of them. As in deferred.h
// the steps of the others wait until they are next looked up, and are then taken in registers.

class alignas(128) TableOwner {
 public:
  TableOwner(Arena& arena, const Plan& plan, int index, size_t parameter_count)
      : table_(plan.stack.table),
        index_(index),
        owners_(plan.threads),
        padded_(round_up(table_.width, kLanes)),
        parameter_count_(parameter_count),
        taken_(size_t(pieces(table_.ids, owners_))),
        slot_(taken_.size(), -1) {
    const size_t most = std::min(taken_.size(), size_t(plan.bunch_size) * table_.lookups);
    gradients_ = arena.floats(most * padded_);
    used_.reserve(most);
  }

  void begin() { std::fill(taken_.begin(), taken_.end(), 0); }

  // Takes a step for the ids of the bunch that starts at `first`. The gradient of the dense
  // stack's inputs is the sum of `parts`.
  template <int Rule>
  void update(const Stretch& stretch, int64_t first, const Step& step, int now,
              const std::vector<Panels>& parts) {
    each_own_id(stretch, first, step.rows, [&](int row, int lookup, int own) {
      const bool is_new = slot_[own] < 0;
      if (is_new) slot_[own] = int(used_.size()), used_.push_back(own);
      float* gradient = gradients_ + size_t(slot_[own]) * padded_;
      for (int k = 0; k < table_.width; k += kLanes) {
        Real sum = is_new ? Real{} : load(gradient + k);
        for (const Panels& part : parts)
          sum += load_across(part, row, lookup * table_.width + k, table_.width - k);
        store(gradient + k, sum);
      }
    });
    for (const int own : used_) {
      const float* gradient = gradients_ + size_t(std::exchange(slot_[own], -1)) * padded_;
      in_registers<Rule>(stretch, own, 1, [&](int, int k, Real& value, Real* state) INLINED {
        APRIL_ISA::update(Rule, step, load(gradient + k), value, state);
      });
      taken_[own] = now + 1;
    }
    used_.clear();
  }

  // Brings the rows that `count` rows of the stretch look up to step `now`, before they are read.
  template <int Rule>
  void prepare(const Stretch& stretch, int64_t first, int count, int now) {
    each_own_id(stretch, first, count, [&](int, int, int own) { coast<Rule>(stretch, own, now); });
  }

  template <int Rule>
  void catch_up(const Stretch& stretch, int now) {
    for (int own = 0; own * owners_ + index_ < table_.ids; ++own) coast<Rule>(stretch, own, now);
  }

 private:
  // Calls visit(row, lookup, the id's number among this worker's).
  template <class Visit>
  FORMULA void each_own_id(const Stretch& stretch, int64_t first, int count, Visit visit) const {
    for (int row = 0; row < count; ++row)
      for (int lookup = 0; lookup < table_.lookups; ++lookup) {
        const int id = table_.id_of(stretch.inputs.at(stretch.order[first + row], lookup));
        if (id % owners_ == index_) visit(row, lookup, id / owners_);
      }
  }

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
    const size_t row = (size_t(own) * owners_ + index_) * width, slot_size = parameter_count_;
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
  const int index_, owners_, padded_;
  const size_t parameter_count_;
  std::vector<int> taken_;  // for each own id: the steps of the stretch that its row has seen
  std::vector<int> slot_;   // and its row in gradients_, or -1
  std::vector<int> used_;   // the own ids of the bunch
  float* gradients_;
};
