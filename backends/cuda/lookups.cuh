// Adds up an embedding's gradient in a fixed order. Each of several blocks owns the ids that leave
// its remainder, lists a bunch's lookups of them, and adds those one after the other.

// Ids were checked, but their array is the user's: one that has changed since must do no harm.
FORMULA int id_of(float value, int ids) { return value > 0.f ? min(int(value), ids - 1) : 0; }

// Calls store(i, load(i)) for each i below `count`, over a block's `Threads` threads. A thread has
// `AtOnce` loads under way before it waits for the first.
template <int Threads, int AtOnce, class Load, class Store>
FORMULA void in_batches(int count, Load load, Store store) {
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += AtOnce * Threads) {
    decltype(load(0)) loaded[AtOnce];
    UNROLLED for (int i = 0; i < AtOnce; ++i)
      if (first + i * Threads < count) loaded[i] = load(first + i * Threads);
    UNROLLED for (int i = 0; i < AtOnce; ++i)
      if (first + i * Threads < count) store(first + i * Threads, loaded[i]);
  }
}

constexpr int kStagedFloats = 4096;

// Lives in shared memory. All threads of the block make the same calls.
template <int Threads, int Capacity>
struct OwnLookups {
  int count;
  int ids[Capacity];  // of all lookups
  int own[Capacity];  // the first `count` are the block's own lookups, in order

  template <class IdOf>
  FORMULA void list(int lookups, int owner, int owners, IdOf id_at) {
    in_batches<Threads, 4>(lookups, id_at, [&](int lookup, int id) { ids[lookup] = id; });
    __syncthreads();
    if (threadIdx.x < 32) {
      int found = 0;
      for (int first = 0; first < lookups; first += 32) {
        const int lookup = first + threadIdx.x;
        const bool is_own = lookup < lookups && ids[lookup] % owners == owner;
        const unsigned votes = __ballot_sync(kWholeWarp, is_own);
        if (is_own) own[found + __popc(votes & ((1u << threadIdx.x) - 1))] = lookup;
        found += __popc(votes);
      }
      if (threadIdx.x == 0) count = found;
    }
    __syncthreads();
  }

  // sums[id] += value(lookup, column), which is a float or a quad. All threads fetch the values
  // into `stage`; then one for each column adds them, and a thread's atomics keep their order.
  template <int AtOnce, class Value>
  FORMULA void add(float* sums, int width, float* stage, Value value) const {
    using Vector = decltype(value(0, 0));
    constexpr int kFloats = sizeof(Vector) / 4;
    for (int left = 0; left < width; left += Threads) {
      const int columns = min(Threads, width - left), vectors = columns / kFloats;
      for (int first = 0; first < count; first += kStagedFloats / columns) {
        const int rows = min(kStagedFloats / columns, count - first);
        in_batches<Threads, AtOnce>(
            rows * vectors,
            [&](int i) { return value(own[first + i / vectors], left + i % vectors * kFloats); },
            [&](int i, Vector vector) { reinterpret_cast<Vector*>(stage)[i] = vector; });
        __syncthreads();
        if (threadIdx.x < columns)
#pragma unroll 4
          for (int row = 0; row < rows; ++row)
            atomicAdd(sums + (long long)ids[own[first + row]] * width + left + threadIdx.x,
                      stage[row * columns + threadIdx.x]);
        __syncthreads();
      }
    }
  }
};
