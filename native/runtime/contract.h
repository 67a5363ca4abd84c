// Kernels state what they assume. A checked build asserts it, and any other build skips it.
#pragma once

namespace convserve {

#if defined(CONVSERVE_CHECKED)
inline constexpr bool kChecked = true;
#else
inline constexpr bool kChecked = false;
#endif

[[noreturn]] void contract_broken(const char* condition, const char* file, int line);

}  // namespace convserve

#define CONVSERVE_EXPECT(condition)                               \
  do {                                                            \
    if (convserve::kChecked && !(condition))                      \
      convserve::contract_broken(#condition, __FILE__, __LINE__); \
  } while (false)
