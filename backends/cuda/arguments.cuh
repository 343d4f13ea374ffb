// A launch's arguments, and a block's place in it.

// arguments.py fills in the same fields.
struct Arguments {
  float *parameters, *state;
  const float* inputs;  // with the next and the strides below, rows.Rows
  const long long* offsets;
  const int* labels;  // or else targets
  const float *targets, *weights;
  const int* order;
  const Step* steps;
  float* losses;
  const Patch* patches;  // (kTeam, kPatches, kThreads)
  unsigned* boxes;       // zeroed; (kReplicas, kTeam, 2, kBoxSize), for kGlobal
  unsigned* gradients;   // zeroed; (kTeam, kReplicas + 1, 2, kGradientSize)
  // What the teams and the front blocks share. All but the last is zeroed.
  unsigned *inputs_ready, *gradients_ready;  // see `announce`
  float* front_outputs;                      // (kBunchRows, kInputs)
  float* table_gradient;                     // (kIds, kTableWidth)
  float* input_gradients;  // (kTeam, kBunchRows, kInputs): each rank's part of their gradient
  long long stride, run_stride;
  int rows, bunch_size, chunks;
  float loss_parameter, input_noise, dropout[kLayers];
};

FORMULA const float* row_start(const Arguments& arguments, int example) {
  return arguments.inputs + (kHasOffsets ? arguments.offsets[example] : example * arguments.stride);
}

// How far from its start a row of `Width` values has value k.
template <int Width>
FORMULA long long place_in_row(const Arguments& arguments, int k) {
  constexpr int kRun = Width / kRuns;
  return kRuns == 1 ? k : k / kRun * arguments.run_stride + k % kRun;
}

// Counts the block in, once all that it has written can be read by others.
FORMULA void announce(unsigned* count) {
  __syncthreads();
  if (threadIdx.x == kThreads - 1) add_one_after_stores(count);
}

FORMULA void await_announcements(const unsigned* count, unsigned goal) {
  if (threadIdx.x == 0)
    while (load_before_loads(count) < goal) before_polling_again();
  __syncthreads();
}

struct Member {
  const Arguments& arguments;
  const int rank = blockIdx.x % kTeam, replica = blockIdx.x / kTeam;
  unsigned chunks_done = 0;
};

// The blocks that hold one copy of the net: polled_team.cuh, or cluster_team.cuh. Between `enter`
// and `leave` each sends values to its own mailboxes, and all then make the same call:
//
//   add_up<L>(finish)   Adds layer L's partial sums, and calls finish(index, total) for each of the
//                       block's (kRows, slice) values.
//   gather_deltas<L>()  Brings every block's slice of layer L's deltas into each block's matrix.
template <bool IsPolled>
struct TeamOf;
using Team = TeamOf<kLink == kGlobal>;
