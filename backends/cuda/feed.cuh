// Brings each chunk of rows into shared memory ahead of its use, so that no step waits for DRAM.

// What a block knows of a chunk. There are two, for the current chunk and the next.
struct Chunk {
  Step step;
  int positions[kRows], examples[kRows], labels[kRows];
  float weights[kRows];  // 0 for the rows that pad a short chunk
};

// Which chunk: a replica takes `chunks` of them in each step.
struct Place {
  int step, chunk;

  FORMULA Place next(const Arguments& arguments) const {
    return !kAccumulates || chunk + 1 == arguments.chunks ? Place{step + 1, 0}
                                                          : Place{step, chunk + 1};
  }
  // Its first row's number within the bunch.
  FORMULA int first_row(const Team& team) const {
    return (chunk * kReplicas + team.replica) * kRows;
  }
  // A row's place in the stretch's order, or -1 for padding.
  FORMULA int position(const Team& team, int row) const {
    const Arguments& arguments = team.arguments;
    const int in_bunch = first_row(team) + row;
    const long long at = (long long)step * arguments.bunch_size + in_bunch;
    return in_bunch < arguments.bunch_size && at < arguments.rows ? int(at) : -1;
  }
};

// The last warp keeps three chunks ahead: it publishes the facts of the next one, asks for those
// of the one after and prefetches its inputs to L2, and asks for the row numbers of the third.
class Feed {
 public:
  FORMULA Feed(const Team& team) : team_(team) {
    if (kCopiesInBulk && threadIdx.x == 0) prepare_tally(tally(), kRows);
    if (lane_ >= 0) {
      request_row({0, 0});
      request_facts({0, 0});
      publish(0);
      request_facts(Place{0, 0}.next(team.arguments));
    }
    order_before_bulk_copies();
    __syncthreads();
    start_rows<0, kRows>(0);
  }

  static FORMULA Chunk& chunk(int parity) {
    return reinterpret_cast<Chunk*>(shared_memory + kChunks)[parity];
  }

  // Waits for the inputs of the chunk with this parity. A front layer's cannot be asked for ahead.
  FORMULA void wait(Place place, int parity) const {
    if constexpr (kFrontBlocks > 0) {
      const Arguments& arguments = team_.arguments;
      if (place.chunk == 0)
        await_announcements(arguments.inputs_ready, (place.step + 1) * kFrontBlocks);
      copy_rows<0, kRows, 0, kWarps>(parity, [&](int row, int k) {
        return arguments.front_outputs + (place.first_row(team_) + row) * kInputs + k;
      });
    }
    if (kCopiesInBulk) await_bulk_copies(tally(), parity);
    else finish_copies();
    __syncthreads();
  }

  FORMULA void publish(int parity) const {
    if (lane_ < 0) return;
    Chunk& facts = chunk(parity);
    if (lane_ < kStepWords) reinterpret_cast<unsigned*>(&facts.step)[lane_] = step_word_;
    if (lane_ >= kRows) return;
    facts.positions[lane_] = position_, facts.examples[lane_] = example_;
    facts.labels[lane_] = label_, facts.weights[lane_] = position_ >= 0 ? weight_ : 0.f;
  }

  // For the upper half of the warps, while the lower works out the current chunk's loss.
  FORMULA void work_ahead(Place place, int parity) {
    if (lane_ >= 0) request_facts(place.next(team_.arguments).next(team_.arguments));
    else if (kInputBuffers == 2) start_rows<0, kEarlyRows, kWarps / 2, kWarps - 1>(parity ^ 1);
  }

  // For all warps: the rows that work_ahead had no time for.
  FORMULA void catch_up(int parity) const {
    if constexpr (kInputBuffers == 2 && kEarlyRows < kRows)
      start_rows<kEarlyRows, kRows>(parity ^ 1);
  }

  // Starts copying rows [First, Last) of a chunk's inputs over some that are no longer needed. Each
  // is taken by one of the warps [FirstWarp, LastWarp).
  template <int First, int Last, int FirstWarp = 0, int LastWarp = kWarps>
  FORMULA void start_rows(int parity) const {
    if constexpr (kFrontBlocks == 0)
      copy_rows<First, Last, FirstWarp, LastWarp>(parity, [&](int row, int k) {
        return row_start(team_.arguments, chunk(parity).examples[row]) +
               place_in_row<kInputs>(team_.arguments, k);
      });
  }

 private:
  static constexpr int kStepWords = sizeof(Step) / 4;
  // Unaligned rows come float by float, and the loss lasts for about 6 such copies by a warp.
  static constexpr int kRowsInTime = (kWarps / 2 - 1) * pieces(6, pieces(kInputs, 32));
  static constexpr int kEarlyRows = kCopiesQuads || kRows < kRowsInTime ? kRows : kRowsInTime;

  static FORMULA float* tally() { return shared_memory + kTally; }

  // from(row, k) is the address of an input.
  template <int First, int Last, int FirstWarp, int LastWarp, class From>
  static FORMULA void copy_rows(int parity, From from) {
    constexpr Matrix inputs = kLayer[0].inputs;
    constexpr int kFloats = kCopiesQuads ? 4 : 1;
    const int warp = threadIdx.x / 32, first = threadIdx.x % 32 * kFloats;
    if (warp < FirstWarp || warp >= LastWarp) return;
#pragma unroll 2
    for (int row = First + warp - FirstWarp; row < Last; row += LastWarp - FirstWarp) {
      const float* start = from(row, 0);
      float* to = shared_memory + inputs.at + inputs_shift(parity) + row * inputs.stride;
      if constexpr (kCopiesInBulk) {
        if (first == 0) start_bulk_copy(to, start, kInputs, tally());
      } else {
#pragma unroll 8
        for (int k = 0; k < kInputs; k += 32 * kFloats)
          if (first + k < kInputs)
            start_copy<kFloats>(to + first + k,
                                kRuns == 1 ? start + first + k : from(row, first + k));
      }
    }
  }

  FORMULA void request_row(Place place) {
    next_position_ = place.position(team_, lane_ % kRows);
    next_example_ = team_.arguments.order[max(next_position_, 0)];
  }

  // For the chunk whose rows were requested last.
  FORMULA void request_facts(Place place) {
    const Arguments& arguments = team_.arguments;
    position_ = next_position_, example_ = next_example_;
    request_row(place.next(arguments));
    if (lane_ < kStepWords && (long long)place.step * arguments.bunch_size < arguments.rows)
      step_word_ = reinterpret_cast<const unsigned*>(arguments.steps + place.step)[lane_];
    if (arguments.labels) label_ = arguments.labels[example_];
    else prefetch_to_l2(arguments.targets + (long long)example_ * kOutputs);
    weight_ = arguments.weights ? arguments.weights[example_] : 1.f;

    if (kFrontBlocks) return;
    // The team shares the prefetching out, since L2 serves them all.
    constexpr int kLines = pieces(kInputs, 32) + 1, kLanesPerExample = 32 / kRows;
#pragma unroll 1
    for (int line = team_.rank * kLanesPerExample + lane_ / kRows; line < kLines;
         line += kTeam * kLanesPerExample)
      prefetch_to_l2(row_start(arguments, example_) +
                     place_in_row<kInputs>(arguments, min(line * 32, kInputs - 1)));
  }

  const Team& team_;
  const int lane_ = int(threadIdx.x) - (kThreads - 32);
  int next_position_ = 0, next_example_ = 0, position_ = 0, example_ = 0, label_ = 0;
  float weight_ = 0.f;
  unsigned step_word_ = 0;
};
