// The Python module convserve.engine.cpu._native; _native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "runtime/memory.h"
#include "runtime/program.h"

namespace nb = nanobind;

namespace convserve {
namespace {

std::map<std::string, std::pair<int, int>> instruction_sets() {
  std::map<std::string, std::pair<int, int>> found;
  for (const Kernel* kernel = first_kernel(); kernel; kernel = kernel->next) {
    const InstructionSet& isa = *kernel->isa;
    if (is_supported(isa)) found[isa.name] = {isa.lanes, isa.registers};
  }
  return found;
}

nb::ndarray<nb::numpy, std::uint8_t> allocate(std::size_t bytes) {
  auto* block = new Block(bytes);
  nb::capsule owner(block, [](void* it) noexcept { delete static_cast<Block*>(it); });
  return {block->data(), {bytes}, owner};
}

// The caller's reference keeps the array, and so its memory, alive.
std::byte* address_of(nb::handle array, Int least_bytes, bool written) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, written ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0) {
    throw nb::python_error();
  }
  auto* address = static_cast<std::byte*>(view.buf);
  const Int bytes = view.len;
  PyBuffer_Release(&view);
  if (bytes < least_bytes) throw std::invalid_argument("an array is smaller than the plan says");
  return address;
}

// A Program with the sizes of the arrays that it takes: the arena, inputs, then outputs.
class CheckedProgram : public Program {
 public:
  CheckedProgram(std::string isa, std::vector<Int> sizes, std::size_t inputs)
      : Program(std::move(isa)), sizes_(std::move(sizes)), inputs_(inputs) {}

  std::pair<double, std::vector<double>> run_on(Pool& pool, nb::tuple arrays, bool timed) {
    if (arrays.size() != sizes_.size()) throw std::invalid_argument("wrong number of arrays");
    std::vector<std::byte*> buffers(sizes_.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      buffers[i] = address_of(arrays[i], sizes_[i], i == 0 || i > inputs_);
    }
    bind(buffers);
    has_run_ = true;
    std::vector<double> times;
    const nb::gil_scoped_release released;
    const double seconds = run(pool, 1, timed ? &times : nullptr);
    return {seconds, std::move(times)};
  }

  double replay(Pool& pool, nb::handle arena, Int count) {
    if (!has_run_) throw std::invalid_argument("there is no run to replay");
    std::vector<std::byte*> buffers(sizes_.size());
    buffers[0] = address_of(arena, sizes_[0], true);
    bind(buffers);
    const nb::gil_scoped_release released;
    return run(pool, count, nullptr);
  }

 private:
  std::vector<Int> sizes_;
  std::size_t inputs_;
  bool has_run_ = false;
};

}  // namespace
}  // namespace convserve

NB_MODULE(_native, module) {
  using namespace convserve;
  nb::set_leak_warnings(false);  // daemon threads may still hold a device at exit
  module.def("instruction_sets", instruction_sets);
  module.def("allocate", allocate);
  nb::class_<Pool>(module, "Pool").def(nb::init<int, std::vector<int>>());
  nb::class_<CheckedProgram>(module, "Program")
      .def(nb::init<std::string, std::vector<Int>, std::size_t>())
      .def("add", &CheckedProgram::add)
      .def("run", &CheckedProgram::run_on)
      .def("replay", &CheckedProgram::replay);
}
