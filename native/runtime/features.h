// The processor's features, under the names that native/CMakeLists.txt and algorithms require.
#pragma once

#include <map>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace convserve {

#if defined(__x86_64__)
struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

inline CpuidLeaf leaf_7(unsigned subleaf) {
  CpuidLeaf it;
  __get_cpuid_count(7, subleaf, &it.eax, &it.ebx, &it.ecx, &it.edx);
  return it;
}

// Linux lets a process use AMX's registers once it has asked, for all its threads.
inline bool may_use_tiles() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}
#endif

// Whether this processor and its operating system can use each one.
inline std::map<std::string, bool> processor_features() {
  return {
      {"stand_in", true},
#if defined(__x86_64__)
      // Every processor with AVX2 and FMA also has F16C.
      {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
      {"avx512", __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")},
      {"avx_vnni", leaf_7(1).eax >> 4 & 1},
      {"avx512_vnni", leaf_7(0).ecx >> 11 & 1},
      {"amx", (leaf_7(0).edx >> 24 & 3) == 3 && may_use_tiles()},
#elif defined(__aarch64__)
      {"neon", true},
#if defined(__linux__)
      {"fp16", getauxval(AT_HWCAP) & HWCAP_ASIMDHP},
      {"sdot", getauxval(AT_HWCAP) & HWCAP_ASIMDDP},
      {"i8mm", getauxval(AT_HWCAP2) >> 13 & 1},
#endif
#endif
  };
}

}  // namespace convserve
