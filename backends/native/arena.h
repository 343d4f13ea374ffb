// Zeroed, aligned memory that is freed all at once.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

namespace april {

class Arena {
 public:
  // Huge pages are contiguous, so weights that just fit the L2 cache do not collide in it. They
  // cost a small net more to clear than they give. Without them each buffer is an allocation of
  // its own, which also lets a sanitizer see its ends.
  explicit Arena(bool huge_pages) : huge_pages_(huge_pages) {}

  float* floats(size_t count) {
    const size_t bytes = round_up(std::max<size_t>(count, 1) * sizeof(float), kAlignment);
    if (bytes > left_) grow(bytes);
    char* start = next_;
    next_ += bytes;
    left_ -= bytes;
    return static_cast<float*>(std::memset(start, 0, bytes));
  }

 private:
  static constexpr size_t kAlignment = 128, kHugePage = 2 << 20;
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

  void grow(size_t bytes) {
    const size_t unit = huge_pages_ ? kHugePage : kAlignment;
    bytes = round_up(bytes, unit);
    void* memory = nullptr;
    if (posix_memalign(&memory, unit, bytes) != 0) throw std::bad_alloc();
    chunks_.push_back(std::unique_ptr<void, Free>(memory));
#ifdef MADV_HUGEPAGE
    if (huge_pages_) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    next_ = static_cast<char*>(memory);
    left_ = bytes;
  }

  bool huge_pages_;
  std::vector<std::unique_ptr<void, Free>> chunks_;
  char* next_ = nullptr;
  size_t left_ = 0;
};

}  // namespace april
