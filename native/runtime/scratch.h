// A thread's scratch memory, handed out as buffers of whole cache lines.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/contract.h"

namespace convserve {

using Int = std::int64_t;

struct Task {
  Int index;
  std::byte* scratch;  // this thread's own, aligned to 64 bytes, with arbitrary content
  Int scratch_bytes;
};

// A checked build follows each buffer with a guard, which must be whole when the Scratch ends.
class Scratch {
 public:
  // One without a task only counts, so a kernel's layout of its buffers also states their size.
  Scratch() = default;
  explicit Scratch(const Task& task) : start_(task.scratch), room_(task.scratch_bytes) {}
  Scratch(const Scratch&) = delete;

  __attribute__((always_inline)) ~Scratch() {
    if constexpr (kChecked) check_guards();
  }

  template <class Item>
  __attribute__((always_inline)) Item* take(Int count) {
    const Int first = used_, end = first + count * static_cast<Int>(sizeof(Item));
    used_ = (end + kGuardBytes + 63) & -64;
    if constexpr (kChecked) place_guard(end);
    return reinterpret_cast<Item*>(reinterpret_cast<std::uintptr_t>(start_) + first);
  }

  __attribute__((always_inline)) Int used() const { return used_; }

 private:
  static constexpr Int kGuardBytes = kChecked ? 64 : 0;
  static constexpr int kMostBuffers = kChecked ? 16 : 1;

  void place_guard(Int at);
  void check_guards() const;

  std::byte* start_ = nullptr;
  Int room_ = 0, used_ = 0;
  Int guards_[kMostBuffers];
  int guard_count_ = 0;
};

}  // namespace convserve
