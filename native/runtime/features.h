// The processor's features, under the names that native/CMakeLists.txt and algorithms require.
#pragma once

#include <map>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace convserve {

// Whether this processor and its operating system can use each one.
inline std::map<std::string, bool> processor_features() {
  return {
#if defined(__x86_64__)
      // Every processor with AVX2 and FMA also has F16C.
      {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
      {"avx512", __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")},
#elif defined(__aarch64__)
      {"neon", true},
#if defined(__linux__)
      {"fp16", getauxval(AT_HWCAP) & HWCAP_ASIMDHP},
#endif
#endif
  };
}

}  // namespace convserve
