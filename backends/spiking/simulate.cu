// The event-driven simulation on a GPU: a whole stretch in one cooperative launch.
//
// A thread keeps one neuron in registers, and fetches any further ones in each round. Words of 32
// neurons are dealt to the blocks in turn, which spreads a busy population over all of them. A
// block queues its spikes in shared memory, and each of its warps then delivers one at a time, by
// integer atomics into the ring. The grid meets once a round.

using namespace april::spiking;

constexpr int kThreads = 1024;
constexpr int kQueue = 2048;          // spikes; a thread delivers one that finds no room itself
constexpr unsigned kLate = 1u << 31;  // in a barrier's count: all stop after this round
constexpr double kCyclesPerSecond = 1.5e9;  // near enough, for ending a stretch

struct Arguments {
  Job job;
  unsigned* control;  // zeros: the counts of the even and the odd barriers, and the steps taken
};

struct Spike {
  unsigned first, last;  // its synapses
  int slot;
};

struct Queue {
  Spike spikes[kQueue];
  int count;
};

struct Round {
  int first, steps;  // its first step, and the stretch's length
  int slot;          // of the step before the first
};

__device__ __forceinline__ int wrapped(const Job& job, int slot) {
  return slot < job.slots ? slot : slot - job.slots;
}

__device__ __forceinline__ unsigned* arrivals(const Job& job, int slot, int neuron) {
  return job.ring + size_t(wrapped(job, slot)) * job.neurons + neuron;
}

__device__ __forceinline__ void deliver(const Job& job, Spike spike, int lane, int lanes) {
  for (unsigned at = spike.first + lane; at < spike.last; at += lanes) {
    const Synapse synapse = job.synapses[at];
    atomicAdd(arrivals(job, spike.slot + synapse.delay, synapse.target), synapse.weight);
  }
}

struct Neuron {
  int index, period, wait, column;
  unsigned first, last;
  double potential, threshold, gain, retention, value;
  long long wakes;

  __device__ __forceinline__ void load(const Job& job, int neuron, int step) {
    index = neuron;
    first = job.first[index], last = job.first[index + 1];
    potential = job.potential[index], threshold = job.threshold[index], gain = job.gain[index];
    retention = job.retention ? job.retention[index] : 1;
    wakes = job.wakes ? job.wakes[index] : 0;
    column = job.column ? job.column[index] : -1;
    period = job.period[index];
    value = period ? job.value[index] : 0;
    const int since = period ? int((job.start + step) % period) : 0;
    wait = since ? period - since : 0;
  }

  __device__ __forceinline__ void store(const Job& job) const {
    job.potential[index] = potential;
    if (job.wakes) job.wakes[index] = wakes;
  }

  // Products and sums are rounded one by one, as NumPy rounds them.
  __device__ __forceinline__ void integrate(const Job& job, int step, int arrived) {
    potential = __dadd_rn(__dmul_rn(potential, retention), __dmul_rn(gain, arrived));
    if (potential < kFloor || job.start + step + 1 < wakes) potential = 0;
    if (column >= 0) job.trace[size_t(step) * job.columns + column] = potential;
  }

  // A whole warp calls this together.
  __device__ __forceinline__ bool fire(const Job& job, int step) {
    const bool is_awake = job.start + step >= wakes;
    if (period && wait-- == 0) {
      wait = period - 1;
      if (is_awake) potential += value;
    }
    bool fires = is_awake && potential >= threshold;
    const size_t word = size_t(step) * (job.neurons / kWord) + index / kWord;
    if (job.given) fires |= job.given[word] >> index % kWord & 1;
    if (job.raster) {
      const unsigned fired = __ballot_sync(~0u, fires);
      if (index % kWord == 0) job.raster[word] = fired;
    }
    if (fires) {
      potential = 0;
      atomicAdd(reinterpret_cast<unsigned long long*>(job.counts + index), 1ull);
      if (job.wakes) wakes = job.start + step + 1 + job.refractory[index];
    }
    return fires;
  }

  __device__ __forceinline__ void advance(const Job& job, Round round, Queue& queue) {
    int arrived[kRound];
#pragma unroll
    for (int k = 0; k < kRound; ++k) arrived[k] = __ldcg(arrivals(job, round.slot + k, index));
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      const int step = round.first + k;
      if (step > 0 && step <= round.steps) {
        integrate(job, step - 1, arrived[k]);
        if (arrived[k]) *arrivals(job, round.slot + k, index) = 0;
      }
      if (step < round.steps && fire(job, step)) {
        const Spike spike = {first, last, wrapped(job, round.slot + k + 1)};
        const int place = atomicAdd(&queue.count, 1);
        if (place < kQueue) queue.spikes[place] = spike;
        else deliver(job, spike, 0, 1);
      }
    }
  }
};

// One thread of each block calls this. Tells whether the first block found time to be up. Barriers
// take turns on two counts, or a slow block could see the flag of the barrier after its own.
__device__ __forceinline__ bool meet(unsigned* counts, int barrier, bool is_late) {
  unsigned* count = counts + barrier % 2;
  if (is_late) atomicOr(count, kLate);
  const unsigned goal = (barrier / 2 + 1) * gridDim.x;
  unsigned seen;
#if __CUDA_ARCH__ >= 700
  add_one_after_stores(count);
  do seen = load_before_loads(count);
  while ((seen & ~kLate) < goal);
#else  // without release and acquire
  __threadfence();
  atomicAdd(count, 1);
  do seen = *static_cast<volatile unsigned*>(count);
  while ((seen & ~kLate) < goal);
  __threadfence();
#endif
  return seen & kLate;
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) simulate(const Arguments arguments) {
  __shared__ Queue queue;
  const Job& job = arguments.job;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int own = (warp * gridDim.x + blockIdx.x) * kWord + lane, stride = gridDim.x * blockDim.x;
  const long long deadline = clock64() + (long long)(job.seconds * kCyclesPerSecond);

  Neuron held;
  if (own < job.neurons) held.load(job, own, 0);
  if (threadIdx.x == 0) queue.count = 0;
  __syncthreads();

  Round round = {0, job.steps, int((job.start + job.slots - 1) % job.slots)};
  for (;; round.first += kRound, round.slot = wrapped(job, round.slot + kRound)) {
    if (own < job.neurons) held.advance(job, round, queue);
    for (int index = own + stride; index < job.neurons; index += stride) {
      Neuron fetched;
      fetched.load(job, index, round.first);
      fetched.advance(job, round, queue);
      fetched.store(job);
    }
    if (round.first >= round.steps) break;
    __syncthreads();

    const int spikes = min(queue.count, kQueue);
    for (int at = warp; at < spikes; at += warps) deliver(job, queue.spikes[at], lane, 32);
    __syncthreads();

    bool is_late = false;
    if (threadIdx.x == 0) {
      queue.count = 0;
      is_late = blockIdx.x == 0 && clock64() >= deadline;
      is_late = meet(arguments.control, round.first / kRound, is_late);
    }
    if (__syncthreads_or(is_late)) round.steps = min(round.steps, round.first + kRound);
  }
  if (own < job.neurons) held.store(job);
  if (own == 0) arguments.control[2] = round.steps;
}
