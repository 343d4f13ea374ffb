// The front blocks of a net with an embedding. They run beside the teams, and own the table, which
// stays in global memory. In each step they write the bunch's rows of it where the teams' feed
// reads, wait for the gradient of those inputs, and update the table.

class TableBlock {
 public:
  FORMULA explicit TableBlock(const Arguments& arguments) : arguments_(arguments) {}

  FORMULA void run() const {
    const int steps = pieces(arguments_.rows, arguments_.bunch_size);
    list(0);
    for (int step = 0; step < steps; ++step) {
      hand_over(lookups(step));
      announce(arguments_.inputs_ready);
      const Step record = arguments_.steps[step];
      if (step + 1 < steps) list(step + 1);
      await_announcements(arguments_.gradients_ready, (step + 1) * kReplicas * kTeam);
      add_gradients(lookups(step));
      update_rows(record);
      __syncthreads();
    }
  }

 private:
  using Lookups = OwnLookups<kThreads, kBunchRows * kLookups>;

  // One for this step and one for the next, after the stage.
  static FORMULA Lookups& lookups(int step) {
    return reinterpret_cast<Lookups*>(shared_memory + kStagedFloats)[step % 2];
  }

  FORMULA void list(int step) const {
    const int first = step * arguments_.bunch_size;
    const int rows = min(arguments_.bunch_size, arguments_.rows - first);
    lookups(step).list(rows * kLookups, owner_, kFrontBlocks, [&](int lookup) {
      const float* row = row_start(arguments_, arguments_.order[first + lookup / kLookups]);
      return id_of(row[place_in_row<kLookups>(arguments_, lookup % kLookups)], kIds);
    });
  }

  FORMULA void hand_over(const Lookups& bunch) const {
    const auto lookup = [&](int i) { return bunch.own[i / kTableWidth]; };
    in_batches<kThreads, 8>(
        bunch.count * kTableWidth,
        [&](int i) {
          return arguments_.parameters[bunch.ids[lookup(i)] * kTableWidth + i % kTableWidth];
        },
        [&](int i, float value) {
          arguments_.front_outputs[lookup(i) * kTableWidth + i % kTableWidth] = value;
        });
  }

  FORMULA void add_gradients(const Lookups& bunch) const {
    constexpr int kAtOnce = kTeam < 32 ? (kTeam > 8 ? 2 : 4) : 1;
    bunch.add<kAtOnce>(
        arguments_.table_gradient, kTableWidth, shared_memory, [&](int lookup, int column) {
          const float* first = arguments_.input_gradients + lookup * kTableWidth + column;
          return add_tree<0, kTeam>([&](int rank) {
            const float* part = first + rank * (kBunchRows * kInputs);
            if constexpr (kTableWidth % 4 == 0)
              return __ldcg(reinterpret_cast<const float4*>(part));
            else return __ldcg(part);
          });
        });
  }

  // Momentum and decay move every row, used or not.
  FORMULA void update_rows(const Step& step) const {
    struct Entry {
      float gradient, weight, state[kSlots];
    };
    const auto place = [&](int i) {
      return (i / kTableWidth * kFrontBlocks + owner_) * kTableWidth + i % kTableWidth;
    };
    in_batches<kThreads, 12>(
        pieces(kIds - owner_, kFrontBlocks) * kTableWidth,
        [&](int i) {
          Entry entry = {__ldcg(arguments_.table_gradient + place(i)),
                         arguments_.parameters[place(i)]};
          UNROLLED for (int s = 0; s < kSlots; ++s)
            entry.state[s] = arguments_.state[s * kParameters + place(i)];
          return entry;
        },
        [&](int i, Entry entry) {
          update(kRule, step, entry.gradient, entry.weight, entry.state);
          if (entry.gradient != 0.f) arguments_.table_gradient[place(i)] = 0.f;
          arguments_.parameters[place(i)] = entry.weight;
          UNROLLED for (int s = 0; s < kSlots; ++s)
            arguments_.state[s * kParameters + place(i)] = entry.state[s];
        });
  }

  const Arguments& arguments_;
  const int owner_ = blockIdx.x - kReplicas * kTeam;
};

#define FRONT_BLOCK TableBlock
