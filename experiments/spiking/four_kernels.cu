// The usual first design: four kernels a step, two of them with a thread for each synapse. A
// synapse has four slots, each of which counts down the steps of one spike under way. A fifth spike
// is lost.

__device__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Also clamps what the last step left.
extern "C" __global__ void drive(float* potential, const int* period, int* wait, float value,
                                 int inputs, int neurons) {
  const int neuron = thread_number();
  if (neuron >= neurons) return;
  float clamped = fmaxf(potential[neuron], 0);
  if (neuron < inputs && wait[neuron]-- == 0) {
    wait[neuron] = period[neuron] - 1;
    clamped += value;
  }
  potential[neuron] = clamped;
}

extern "C" __global__ void start(const float* potential, const float* threshold, const int* pre,
                                 const int* delay, int* slots, int synapses) {
  const int synapse = thread_number();
  if (synapse >= synapses || potential[pre[synapse]] < threshold[pre[synapse]]) return;
  for (int slot = 4 * synapse; slot < 4 * synapse + 4; ++slot)
    if (slots[slot] == 0) {
      slots[slot] = delay[synapse] + 1;
      return;
    }
}

extern "C" __global__ void reset(float* potential, const float* threshold, int* counts,
                                 int neurons) {
  const int neuron = thread_number();
  if (neuron >= neurons || potential[neuron] < threshold[neuron]) return;
  potential[neuron] = 0;
  ++counts[neuron];
}

extern "C" __global__ void deliver(float* potential, const int* post, const float* weight,
                                   int* slots, int synapses) {
  const int synapse = thread_number();
  if (synapse >= synapses) return;
  for (int slot = 4 * synapse; slot < 4 * synapse + 4; ++slot)
    if (slots[slot] > 0 && --slots[slot] == 0)
      atomicAdd(potential + post[synapse], weight[synapse]);
}
