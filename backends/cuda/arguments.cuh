// A launch's arguments, and a block's place in it.

// arguments.py fills in the same fields.
struct Arguments {
  float *parameters, *state;
  const float* inputs;
  const int* labels;  // or else targets
  const float *targets, *weights;
  const int* order;
  const Step* steps;
  float* losses;
  const Patch* patches;  // (kTeam, kPatches, kThreads)
  unsigned* boxes;       // zeroed; (kReplicas, kTeam, 2, kBoxSize), for kGlobal
  unsigned* gradients;   // zeroed; (kTeam, kReplicas + 1, 2, kGradientSize)
  int rows, bunch_size, chunks;
  float label_smoothing, input_noise, dropout[kLayers];
};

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
