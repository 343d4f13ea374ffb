// Brings each chunk of rows into shared memory ahead of its use, so that no step waits for DRAM.

// What a block knows of a chunk. There are two, for the current chunk and the next.
struct Chunk {
  Step step;
  int examples[kRows], labels[kRows];
  float weights[kRows];  // 0 for the rows that pad a short chunk
};

// Which chunk: a replica takes `chunks` of them in each step.
struct Place {
  int step, chunk;

  FORMULA Place next(const Arguments& arguments) const {
    return !kAccumulates || chunk + 1 == arguments.chunks ? Place{step + 1, 0} : Place{step, chunk + 1};
  }
  // Its first row's number within the bunch.
  FORMULA int first_row(const Team& team) const {
    return (chunk * team.arguments.replicas + team.replica) * kRows;
  }
  // A row's place in the stretch's order, or -1 for padding.
  FORMULA int position(const Team& team, int row) const {
    const Arguments& arguments = team.arguments;
    const int in_bunch = first_row(team) + row;
    const long long at = (long long)step * arguments.bunch_size + in_bunch;
    return in_bunch < arguments.bunch_size && at < arguments.rows ? int(at) : -1;
  }
};

// The last warp reads each fact one chunk before it publishes it, and a row's number two.
class Feed {
 public:
  FORMULA Feed(const Team& team) : team_(team) {
    request_example({0, 0});
    publish_examples(0);
    request_rest({0, 0});
    request_example(Place{0, 0}.next(team.arguments));
    __syncthreads();
    start_rows<0, kRows>(0);
  }

  static FORMULA Chunk& chunk(int parity) {
    return reinterpret_cast<Chunk*>(shared_memory + kChunks)[parity];
  }

  // Completes the chunk at `place`, and starts on the next.
  FORMULA const Chunk& arrive(Place place, int parity) {
    const Place next = place.next(team_.arguments);
    if (lane_ >= 0) {
      if (lane_ < kStepWords) reinterpret_cast<unsigned*>(&chunk(parity).step)[lane_] = step_word_;
      if (lane_ < kRows) chunk(parity).labels[lane_] = label_, chunk(parity).weights[lane_] = weight_;
      publish_examples(parity ^ 1);
      request_rest(next);
      request_example(next.next(team_.arguments));
    }
    finish_copies();
    __syncthreads();
    prefetch(chunk(parity ^ 1));
    return chunk(parity);
  }

  // Starts copying rows [First, Last) of a chunk's inputs over those that are no longer needed.
  template <int First, int Last>
  FORMULA void start_rows(int parity) const {
    if (kInputs % 4 == 0 && (unsigned long long)team_.arguments.inputs % 16 == 0) copy<4, First, Last>(chunk(parity));
    else copy<1, First, Last>(chunk(parity));
  }

 private:
  static constexpr int kStepWords = sizeof(Step) / 4;

  FORMULA void request_example(Place place) {
    if (lane_ >= 0 && lane_ < kRows) example_ = team_.arguments.order[max(place.position(team_, lane_), 0)];
  }

  FORMULA void publish_examples(int parity) const {
    if (lane_ >= 0 && lane_ < kRows) chunk(parity).examples[lane_] = example_;
  }

  FORMULA void request_rest(Place place) {
    const Arguments& arguments = team_.arguments;
    if (lane_ < 0) return;
    if (lane_ < kStepWords && (long long)place.step * arguments.bunch_size < arguments.rows)
      step_word_ = reinterpret_cast<const unsigned*>(arguments.steps + place.step)[lane_];
    if (lane_ >= kRows) return;
    if (arguments.labels) label_ = arguments.labels[example_];
    else prefetch_to_l2(arguments.targets + (long long)example_ * kOutputs);
    weight_ = 0.f;
    if (place.position(team_, lane_) >= 0) weight_ = arguments.weights ? arguments.weights[example_] : 1.f;
  }

  FORMULA const float* row_of(const Chunk& chunk, int row) const {
    return team_.arguments.inputs + (long long)chunk.examples[row] * kInputs;
  }

  // The team shares this out, since L2 serves them all.
  FORMULA void prefetch(const Chunk& chunk) const {
    constexpr int kLines = pieces(kInputs, 32) + 1;
    for (int item = team_.rank * kThreads + threadIdx.x; item < kRows * kLines; item += kTeam * kThreads)
      prefetch_to_l2(row_of(chunk, item / kLines) + min(item % kLines * 32, kInputs - 1));
  }

  template <int Floats, int First, int Last>
  FORMULA void copy(const Chunk& chunk) const {
    constexpr Matrix inputs = kLayer[0].inputs;
    constexpr int kCount = Last - First > 0 ? Last - First : 1;
    constexpr int kPerRow = kThreads / kCount > 32 ? kThreads / kCount : 32;  // threads
    _Pragma("unroll 2") for (int row = First + threadIdx.x / kPerRow; row < Last; row += kThreads / kPerRow) {
      const int first = threadIdx.x % kPerRow * Floats;
      const float* from = row_of(chunk, row) + first;
      float* to = shared_memory + inputs.at + row * inputs.stride + first;
      _Pragma("unroll 8") for (int k = 0; k < kInputs; k += kPerRow * Floats)
        if (first + k < kInputs) start_copy<Floats>(to + k, from + k);
    }
  }

  const Team& team_;
  const int lane_ = int(threadIdx.x) - (kThreads - 32);
  int example_ = 0, label_ = 0;
  float weight_ = 0.f;
  unsigned step_word_ = 0;
};
