// What the kernel sources export: kernels, elementwise functions, and figures such as tile sizes.
#pragma once

#include "runtime/scratch.h"

namespace convserve {

// Is told the fields of a kernel's arguments, depth first.
class Schema {
 public:
  virtual void open_struct(const char* names) = 0;  // separated by commas
  virtual void open_array() = 0;
  virtual void close() = 0;
  // `type` is int, real, pointer or function; or an enum's names, separated by commas.
  virtual void field(const void* address, const char* type) = 0;

 protected:
  ~Schema() = default;
};

// The memory that a launch needs besides its operands, in bytes.
struct Workspace {
  Int scratch = 0;  // for each thread
  Int shared = 0;   // that lasts from one launch of a step to the next
};

using KernelFunction = void (*)(const void* arguments, Task task);

struct Kernel {
  KernelFunction run;
  Workspace (*workspace)(const void* arguments);
  void (*describe)(const void* arguments, Schema& schema);
  std::size_t argument_bytes;
};

struct Figures {
  const Int* values;
  std::size_t count;
};

// What a source file was compiled for.
struct Build {
  const char* isa;
  const char* features;  // that the processor must have, separated by commas
};

// Links itself into a list at load time. The constructor is compiled for the baseline
// processor, so loading the library runs no instruction that a processor may lack.
struct Export {
  enum class Kind { kernel, figures, function };

  Export(const Build* build, Kind kind, const char* name, const void* content);

  const Build* build;
  Kind kind;
  const char* name;
  const void* content;
  const Export* next;
};

const Export* first_export();

}  // namespace convserve
