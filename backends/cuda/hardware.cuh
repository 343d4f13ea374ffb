// Every instruction that is written in PTX or depends on the GPU's generation. The tests replace
// this file to run the resident kernel on a CPU.

extern __shared__ __align__(16) float shared_memory[];

__device__ __forceinline__ unsigned shared_address(const float* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

// The shuffle tells the compiler that the lanes agree, and so do their branches.
__device__ __forceinline__ unsigned warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

__device__ __forceinline__ float approximate_sqrt(float x) {  // within two units in the last place
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float approximate_exp2(float x) {  // likewise
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float approximate_inverse(float x) {  // within one
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Starts copying 1 or 4 floats from global to shared memory. Before Ampere it also waits for them.
template <int Floats>
__device__ __forceinline__ void start_copy(float* to, const float* from) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = shared_address(to);
  if (Floats == 4)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"(address), "l"(from)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" : : "r"(address), "l"(from) : "memory");
#else
  if (Floats == 4) *reinterpret_cast<float4*>(to) = *reinterpret_cast<const float4*>(from);
  else *to = *from;
#endif
}

__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

// Each word is stored and loaded whole, in L2, and nothing else is ordered by it.
__device__ __forceinline__ void store_for_peers(unsigned* to, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(to), "r"(word));
}

__device__ __forceinline__ void store_for_peers(unsigned* to, uint4 quad) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "r"(quad.x), "r"(quad.y), "r"(quad.z), "r"(quad.w));
}

__device__ __forceinline__ uint4 load_from_peer(const unsigned* from) {
  uint4 quad;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(quad.x), "=r"(quad.y), "=r"(quad.z), "=r"(quad.w)
               : "l"(from));
  return quad;
}

// A release and an acquire, for the whole GPU.
__device__ __forceinline__ void add_one_after_stores(unsigned* count) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(count) : "memory");
}

__device__ __forceinline__ unsigned load_before_loads(const unsigned* from) {
  unsigned word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

// On a CPU, the others must get a turn here.
__device__ __forceinline__ void before_polling_again() {}

// The rest exists from Hopper on. Elsewhere the planner never asks for it.

__device__ __forceinline__ void cluster_barrier() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" : : : "memory");
#endif
}

// A tally, 8 bytes of shared memory, counts what arrives there without the block's own stores. A
// round ends when it has been told `announcements` times what to expect, and all of that has come.
__device__ __forceinline__ void prepare_tally(float* tally, int announcements) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(tally)), "r"(announcements)
               : "memory");
#endif
}

__device__ __forceinline__ void expect_floats(float* tally, int floats) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(tally)), "r"(4 * floats)
               : "memory");
#endif
}

// Stores a quad in a block of the cluster. `to` and `tally` are this block's same places.
__device__ __forceinline__ void push(float* to, int peer, float4 quad, float* tally) {
#if __CUDA_ARCH__ >= 900
  unsigned address = shared_address(to), tally_address = shared_address(tally);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(peer));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(tally_address) : "r"(peer));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
      "[%1];"
      :
      : "r"(address), "r"(tally_address), "f"(quad.x), "f"(quad.y), "f"(quad.z), "f"(quad.w));
#endif
}

#define AWAIT_ROUND(scope, tally, round_parity)                          \
  for (unsigned done = 0; !done;)                                        \
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire." scope \
               ".shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"   \
               : "=r"(done)                                              \
               : "r"(shared_address(tally)), "r"(round_parity)           \
               : "memory")

__device__ __forceinline__ void await_pushes(float* tally, int round_parity) {
#if __CUDA_ARCH__ >= 900
  AWAIT_ROUND("cluster", tally, round_parity);
#endif
}

// For each thread that wrote where a bulk copy will.
__device__ __forceinline__ void order_before_bulk_copies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
}

// Consumer Blackwell turns a bulk copy to `shared::cluster` into a system call, for which the
// driver holds gigabytes. Compilers before 12.8 know neither that GPU nor the other form.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define OWN_SHARED "shared::cta"
#else
#define OWN_SHARED "shared::cluster"
#endif

// Moves whole quads without the threads' help.
__device__ __forceinline__ void start_bulk_copy(float* to, const float* from, int floats,
                                                float* tally) {
#if __CUDA_ARCH__ >= 900
  expect_floats(tally, floats);
  asm volatile("cp.async.bulk." OWN_SHARED
               ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(to)), "l"(from), "r"(4 * floats), "r"(shared_address(tally))
               : "memory");
#endif
}

__device__ __forceinline__ void await_bulk_copies(float* tally, int round_parity) {
#if __CUDA_ARCH__ >= 900
  AWAIT_ROUND("cta", tally, round_parity);
#endif
}
