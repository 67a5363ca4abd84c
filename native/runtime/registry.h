// The kernels in this build, by instruction set and name.
#pragma once

#include <cstddef>
#include <cstdint>

namespace convserve {

using Int = std::int64_t;

struct Task {
  Int index;
  float* scratch;  // this thread's own, aligned to 64 bytes, with arbitrary content
};

using KernelFunction = void (*)(const void* arguments, Task task);

struct InstructionSet {
  const char* name;
  int lanes;
  int registers;
};

// Links itself into a list at load time. The constructor is compiled for the baseline
// processor, so loading the library runs no instruction that a processor may lack.
struct Kernel {
  Kernel(const InstructionSet* isa, const char* name, KernelFunction function, std::size_t bytes);

  const InstructionSet* isa;
  const char* name;
  KernelFunction function;
  std::size_t argument_bytes;
  const Kernel* next;
};

const Kernel* first_kernel();

// Whether this processor and its operating system can run the set.
bool is_supported(const InstructionSet& isa);

}  // namespace convserve
