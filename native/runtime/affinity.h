#pragma once

#include <sched.h>

#include <vector>

namespace convserve {

// Keeps the current thread on `cores` while it lives. With no cores it does nothing.
class HeldToCores {
 public:
  explicit HeldToCores([[maybe_unused]] const std::vector<int>& cores) {
#if defined(__linux__)
    if (cores.empty() || sched_getaffinity(0, sizeof before_, &before_) != 0) return;
    cpu_set_t wanted;
    CPU_ZERO(&wanted);
    for (const int core : cores) CPU_SET(core, &wanted);
    moved_ = !CPU_EQUAL(&wanted, &before_) && sched_setaffinity(0, sizeof wanted, &wanted) == 0;
#endif
  }

  HeldToCores(const HeldToCores&) = delete;

#if defined(__linux__)
  ~HeldToCores() {
    if (moved_) sched_setaffinity(0, sizeof before_, &before_);
  }

 private:
  cpu_set_t before_;
  bool moved_ = false;
#endif
};

}  // namespace convserve
