// What every kernel source includes.
//
// A kernel is `void name(const Arguments&, Task)`, called once for each task of a launch, on
// any thread and in any order. The struct's fields are eight bytes each (pointers, Int, double,
// or structs of those), in the order of the arguments of the Python Launch.
#pragma once

#include "runtime/registry.h"
#include "simd/simd.h"

#define CONVSERVE_TEXT(word) #word
#define CONVSERVE_EXPANDED_TEXT(word) CONVSERVE_TEXT(word)
#define CONVSERVE_JOIN(a, b) a##b
#define CONVSERVE_EXPANDED_JOIN(a, b) CONVSERVE_JOIN(a, b)

// CONVSERVE_KERNEL("name", function<Template, Arguments>);
#define CONVSERVE_KERNEL(name, ...)                                  \
  static const Kernel CONVSERVE_EXPANDED_JOIN(kernel_, __COUNTER__)( \
      &kInstructionSet, name, Erased<__VA_ARGS__>::call, Erased<__VA_ARGS__>::kBytes)

namespace convserve::CONVSERVE_ISA {

inline constexpr InstructionSet kInstructionSet{CONVSERVE_EXPANDED_TEXT(CONVSERVE_ISA), kLanes,
                                                kRegisters};

template <auto Function>
struct Erased;

template <class Arguments, void (*Function)(const Arguments&, Task)>
struct Erased<Function> {
  static constexpr std::size_t kBytes = sizeof(Arguments);
  static void call(const void* arguments, Task task) {
    Function(*static_cast<const Arguments*>(arguments), task);
  }
};

CONVSERVE_INLINE constexpr Int min(Int a, Int b) { return a < b ? a : b; }
CONVSERVE_INLINE constexpr Int max(Int a, Int b) { return a > b ? a : b; }
CONVSERVE_INLINE constexpr Int ceil_div(Int count, Int block) {
  return (count + block - 1) / block;
}
CONVSERVE_INLINE constexpr Int round_up(Int count, Int block) {
  return ceil_div(count, block) * block;
}

// How many lanes hold items when `remaining` are left.
CONVSERVE_INLINE constexpr int lanes_of(Int remaining) {
  return static_cast<int>(min(remaining, kLanes));
}

}  // namespace convserve::CONVSERVE_ISA
