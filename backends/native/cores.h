// Keeps a crew's threads off each other's cores. Linux, above all in a virtual machine, can leave
// two threads that wake each other on one core while another idles. Nothing stays pinned.
#pragma once

#include <thread>

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#endif

namespace april {

#if defined(__linux__)

inline int current_core() { return sched_getcpu(); }

// The cores that the calling thread may use.
class Cores {
 public:
  Cores() {
    if (sched_getaffinity(0, sizeof set_, &set_) != 0) CPU_ZERO(&set_);
  }
  void remove(int core) {
    if (core >= 0 && core < CPU_SETSIZE) CPU_CLR(core, &set_);
  }
  // Each tells whether the thread now runs on these cores.
  bool confine(std::thread& thread) const { return confine(thread.native_handle()); }
  bool confine_this_thread() const { return confine(pthread_self()); }

 private:
  bool confine(pthread_t thread) const {
    return CPU_COUNT(&set_) > 0 && pthread_setaffinity_np(thread, sizeof set_, &set_) == 0;
  }
  cpu_set_t set_;
};

#else

inline int current_core() { return -1; }

struct Cores {
  void remove(int) {}
  bool confine(std::thread&) const { return false; }
  bool confine_this_thread() const { return false; }
};

#endif

}  // namespace april
