// What a checked build does beyond the others.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "runtime/scratch.h"

#if defined(CONVSERVE_SANITIZE)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace convserve {
namespace {

constexpr std::byte kGuard{0xfb};

}  // namespace

void contract_broken(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: a kernel's contract is broken: %s\n", file, line, condition);
  std::abort();
}

void Scratch::place_guard(Int at) {
  if (!start_) return;
  CONVSERVE_EXPECT(used_ <= room_);
  CONVSERVE_EXPECT(guard_count_ < kMostBuffers);
  guards_[guard_count_++] = at;
  std::fill_n(start_ + at, kGuardBytes, kGuard);
  ASAN_POISON_MEMORY_REGION(start_ + at, kGuardBytes);
}

void Scratch::check_guards() const {
  for (int i = 0; i < guard_count_; ++i) {
    const std::byte* guard = start_ + guards_[i];
    ASAN_UNPOISON_MEMORY_REGION(guard, kGuardBytes);
    const bool stayed_inside_its_buffer =
        std::count(guard, guard + kGuardBytes, kGuard) == kGuardBytes;
    CONVSERVE_EXPECT(stayed_inside_its_buffer);
  }
}

}  // namespace convserve
