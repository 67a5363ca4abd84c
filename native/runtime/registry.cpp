#include "runtime/registry.h"

#include <string_view>

namespace convserve {
namespace {

const Kernel* newest = nullptr;

}  // namespace

Kernel::Kernel(const InstructionSet* isa, const char* name, KernelFunction function,
               std::size_t bytes)
    : isa(isa), name(name), function(function), argument_bytes(bytes), next(newest) {
  newest = this;
}

const Kernel* first_kernel() { return newest; }

bool is_supported([[maybe_unused]] const InstructionSet& isa) {
#if defined(__x86_64__)
  const std::string_view name = isa.name;
  // Every processor with AVX2 and FMA also has F16C.
  if (name == "avx2") return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (name == "avx512") {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  }
#endif
  return true;
}

}  // namespace convserve
