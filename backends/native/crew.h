// Plain threads that live for one call, so there is no pool for a fork to break.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "cores.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace april {

// Flushes subnormals, which are very slow, to zero on this thread while it lives.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(flags()) { set_flags(saved_ | kFlush); }
  ~FlushSubnormals() { set_flags(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // results, and operands
  static uint64_t flags() { return _mm_getcsr(); }
  static void set_flags(uint64_t value) { _mm_setcsr(unsigned(value)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;
  static uint64_t flags() {
    uint64_t value;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void set_flags(uint64_t value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "the native kernels are written for x86-64 and 64-bit ARM"
#endif
  uint64_t saved_;
};

// Spins while the others are about to arrive, and gives the core away when they are not.
class Barrier {
 public:
  explicit Barrier(int threads) : threads_(unsigned(threads)), cores_(threads) {
    for (std::atomic<int>& core : cores_) core = -1;
  }

  void wait(int member) {
    if (threads_ == 1) return;
    if (const int core = current_core(); cores_[member] != core) cores_[member] = core;
    const uint64_t ticket = arrivals_.fetch_add(1) + 1;
    const uint64_t goal = (ticket + threads_ - 1) / threads_ * threads_;
    if (ticket == goal) return wake_sleepers();
    const auto done = [&] { return arrivals_.load() >= goal; };
    for (int spin = 0; spin < kSpins; ++spin) {
      if (done()) return;
      relax();
    }
    if (has_own_core(member))
      for (const auto start = Clock::now(); Clock::now() - start < kPatience;) {
        if (done()) return;
        relax();  // a yield would hand a whole time slice to any busy neighbour
      }
    std::unique_lock<std::mutex> lock(mutex_);
    ++sleepers_;
    arrived_.wait(lock, done);
    --sleepers_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kSpins = 200;
  // Longer than waking a thread takes in a virtual machine, or one sleep would cause the next.
  static constexpr std::chrono::microseconds kPatience{1000};

  static void relax() {
#if defined(__x86_64__)
    _mm_pause();
#else
    asm volatile("yield");
#endif
  }

  // If another member is on this core, moves to a free one where there is any.
  bool has_own_core(int member) {
    const int own = cores_[member];
    if (own < 0 || std::count(cores_.begin(), cores_.end(), own) < 2) return true;
    const Cores allowed;
    Cores free = allowed;
    for (const int core : cores_) free.remove(core);
    if (!free.confine_this_thread()) return false;
    allowed.confine_this_thread();
    cores_[member] = current_core();
    return true;
  }

  void wake_sleepers() {
    if (sleepers_.load() == 0) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    arrived_.notify_all();
  }

  const uint64_t threads_;
  std::vector<std::atomic<int>> cores_;  // where each member was last seen
  alignas(128) std::atomic<uint64_t> arrivals_{0};
  alignas(128) std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable arrived_;
};

// Calls work(0) on this thread and work(1) ... on new ones. `work` must not throw.
inline void run_crew(int threads, const std::function<void(int)>& work) {
  const FlushSubnormals flush;
  if (threads == 1) return work(0);

  const Cores allowed;
  Cores elsewhere = allowed;
  elsewhere.remove(current_core());
  // Nobody starts until all threads exist, or the first would wait at a barrier for ever.
  std::mutex gate;
  bool complete = false;
  const auto member = [&](int index) {
    {
      const std::lock_guard<std::mutex> pass(gate);
    }
    allowed.confine_this_thread();
    const FlushSubnormals flush_here_too;
    if (complete) work(index);
  };
  struct Crew : std::vector<std::thread> {
    ~Crew() {
      for (std::thread& thread : *this) thread.join();
    }
  } crew;
  {
    const std::lock_guard<std::mutex> closed(gate);
    for (int index = 1; index < threads; ++index)
      elsewhere.confine(crew.emplace_back(member, index));
    complete = true;
  }
  work(0);
}

}  // namespace april
