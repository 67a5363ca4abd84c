#include "runtime/core.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace convserve {
namespace {

// Linux answers this read for the core that the thread is on, at the price of a trap.
std::uint32_t read_design() {
  std::uint64_t id;
  asm volatile("mrs %0, midr_el1" : "=r"(id));
  return id & 0xff00fff0;  // the maker and the part
}

Core kind_of(std::uint32_t design) {
  // Qualcomm's little Kryo cores are Arm's under other numbers.
  if (design == 0x4100d030 || design == 0x51008010) return Core::cortex_a53;
  if (design == 0x4100d050 || design == 0x51008030 || design == 0x51008050) return Core::cortex_a55;
  return Core::other;
}

Core detect() {
  static std::atomic<std::uint32_t> designs[CPU_SETSIZE];
  static const bool readable = getauxval(AT_HWCAP) & HWCAP_CPUID;
  const int number = sched_getcpu();
  if (!readable || number < 0 || number >= CPU_SETSIZE) return Core::other;
  std::uint32_t design = designs[number].load(std::memory_order_relaxed);
  if (!design) {
    design = read_design();
    if (sched_getcpu() == number) designs[number].store(design, std::memory_order_relaxed);
  }
  return kind_of(design);
}

Core next_in_turn() {
  static std::atomic<unsigned> turn;
  return static_cast<Core>(turn++ % 3);
}

using Finder = Core (*)();

Finder chosen_finder() {
  const char* setting = std::getenv("CONVSERVE_ARM_CORE");
  const std::string_view name = setting ? setting : "";
  if (name == "other") return [] { return Core::other; };
  if (name == "cortex-a53") return [] { return Core::cortex_a53; };
  if (name == "cortex-a55") return [] { return Core::cortex_a55; };
  return name == "each" ? next_in_turn : detect;
}

const Finder find_core = chosen_finder();

}  // namespace

constinit thread_local Core current_core = Core::other;

void identify_core() { current_core = find_core(); }

}  // namespace convserve
#endif
