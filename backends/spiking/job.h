// One stretch of a simulation, as both kernels get it. job.py fills it in, and explains the arrays.
//
// A step is fire(t), which drives and fires, and then integrate(t), which takes in what arrives. A
// spike of fire(t) arrives in integrate(t + 1) at the earliest, so fire(t + 1) cannot depend on it.
// Threads therefore meet only every second step, after a round of
//
//     integrate(t - 1)   fire(t)   integrate(t)   fire(t + 1)
//
// The first round has no integrate(t - 1), and the last stops after the stretch's last integrate.

namespace april::spiking {

constexpr int kRound = 2;          // steps
constexpr int kWord = 32;          // neurons in a word of a raster
constexpr double kFloor = 1e-200;  // a potential below it becomes 0, and so is never subnormal

struct Synapse {
  int target, delay;
  unsigned weight;  // two's complement, so that sums wrap and their order cannot matter
};

struct Job {
  const int* first;
  const Synapse* synapses;
  const double *threshold, *gain, *value;
  const int* period;
  const double* retention;  // null without a leak
  const int* refractory;    // null without a refractory period, as is `wakes`
  long long* wakes;
  double* potential;
  unsigned* ring;
  long long* counts;
  const unsigned* given;  // this and the next three may be null
  unsigned* raster;
  const int* column;
  double* trace;
  long long start;
  int steps, neurons, slots, columns;
  double seconds;  // after which the stretch ends early
};

}  // namespace april::spiking
