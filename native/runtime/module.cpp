// The Python module convserve.engine.cpu._native; _native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "detect/boxes.h"
#include "runtime/features.h"
#include "runtime/memory.h"
#include "runtime/program.h"
#include "runtime/schema.h"

namespace nb = nanobind;

namespace convserve {
namespace {

nb::object content_of(const Export& it) {
  if (it.kind == Export::Kind::kernel) {
    return nb::cast(static_cast<const Kernel*>(it.content), nb::rv_policy::reference);
  }
  if (it.kind == Export::Kind::function) return nb::cast(reinterpret_cast<Int>(it.content));
  const auto [values, count] = *static_cast<const Figures*>(it.content);
  return nb::cast(std::vector<Int>(values, values + count));
}

nb::list exports() {
  nb::list found;
  for (const Export* it = first_export(); it; it = it->next) {
    found.append(nb::make_tuple(it->build->isa, it->build->features, it->name, content_of(*it)));
  }
  return found;
}

// nanobind's own caster tries each kind in turn, which took a fifth of a new shape's time.
std::vector<Argument> arguments_of(nb::sequence given) {
  const nb::tuple items(given);
  std::vector<Argument> arguments;
  arguments.reserve(items.size());
  for (nb::handle it : items) {
    if (PyFloat_Check(it.ptr())) {
      arguments.emplace_back(PyFloat_AS_DOUBLE(it.ptr()));
    } else if (PyTuple_Check(it.ptr())) {
      const auto pair = nb::borrow<nb::tuple>(it);
      arguments.emplace_back(Place(nb::cast<std::size_t>(pair[0]), nb::cast<Int>(pair[1])));
    } else {
      arguments.emplace_back(nb::cast<Int>(it));
    }
  }
  return arguments;
}

std::pair<Int, Int> workspace(const Kernel& kernel, nb::sequence arguments) {
  const Workspace needed = kernel.workspace(as_words(kernel, arguments_of(arguments)).data());
  return {needed.scratch, needed.shared};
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
class SizedProgram : public Program {
 public:
  SizedProgram(std::vector<Int> sizes, std::size_t inputs)
      : sizes_(std::move(sizes)), inputs_(inputs) {}

  void append(const Kernel& kernel, nb::sequence arguments, Int tasks, Int scratch_offset,
              Int scratch_per_thread) {
    add(kernel, arguments_of(arguments), tasks, scratch_offset, scratch_per_thread);
  }

  std::pair<double, std::vector<double>> run_on(ThreadPool& pool, const Interrupt& interrupt,
                                                nb::tuple arrays, bool timed) {
    if (arrays.size() != sizes_.size()) throw std::invalid_argument("wrong number of arrays");
    std::vector<std::byte*> buffers(sizes_.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      buffers[i] = address_of(arrays[i], sizes_[i], i == 0 || i > inputs_);
    }
    bind(buffers);
    has_run_ = true;
    std::vector<double> times;
    const nb::gil_scoped_release released;
    const double seconds = run(pool, interrupt, 1, timed ? &times : nullptr);
    return {seconds, std::move(times)};
  }

  double replay(ThreadPool& pool, nb::handle arena, Int count) {
    if (!has_run_) throw std::invalid_argument("there is no run to replay");
    std::vector<std::byte*> buffers(sizes_.size());
    buffers[0] = address_of(arena, sizes_[0], true);
    bind(buffers);
    const nb::gil_scoped_release released;
    return run(pool, Interrupt(), count, nullptr);
  }

 private:
  std::vector<Int> sizes_;
  std::size_t inputs_;
  bool has_run_ = false;
};

template <class Item>
using Vector = nb::ndarray<Item, nb::ndim<1>, nb::c_contig>;

void find_best_classes(nb::ndarray<const float, nb::ndim<2>> scores, Vector<float> best,
                       Vector<std::int32_t> classes) {
  const auto rows = static_cast<Int>(scores.shape(0)), anchors = static_cast<Int>(scores.shape(1));
  if (best.size() != scores.shape(1) || classes.size() != best.size()) {
    throw std::invalid_argument("the results need an item for each anchor");
  }
  const nb::gil_scoped_release released;
  best_classes({scores.data(), rows, anchors, scores.stride(0), scores.stride(1)}, best.data(),
               classes.data());
}

std::vector<std::int32_t> suppress_boxes(
    nb::ndarray<const float, nb::shape<-1, 4>, nb::c_contig> boxes, Vector<const float> angles,
    Vector<const std::int32_t> classes, float iou, Int limit) {
  if (boxes.shape(0) != classes.size() || (angles.size() && angles.size() != classes.size())) {
    throw std::invalid_argument("each box needs a class, and an angle if any has one");
  }
  const auto count = static_cast<Int>(classes.size());
  const nb::gil_scoped_release released;
  if (!angles.size()) return suppress(boxes.data(), classes.data(), count, iou, limit);
  return suppress_oriented(boxes.data(), angles.data(), classes.data(), count, iou, limit);
}

}  // namespace
}  // namespace convserve

NB_MODULE(_native, module) {
  using namespace convserve;
  nb::set_leak_warnings(false);  // daemon threads may still hold a device at exit
  module.attr("checked") = kChecked;
  module.def("processor_features", processor_features);
  nb::class_<Kernel>(module, "Kernel").def("fields", PythonSchema::of).def("workspace", workspace);
  module.def("exports", exports);
  module.def("allocate", allocate);
  module.def("best_classes", find_best_classes);
  module.def("suppress", suppress_boxes);
  nb::class_<ThreadPool>(module, "ThreadPool").def(nb::init<int, std::vector<int>>());
  nb::class_<Interrupt>(module, "Interrupt")
      .def(nb::init<>())
      .def("set", [](Interrupt& it, bool raised) { it.raised = raised; });
  nb::class_<SizedProgram>(module, "Program")
      .def(nb::init<std::vector<Int>, std::size_t>())
      .def("add", &SizedProgram::append)
      .def_prop_ro("overflowed", [](const SizedProgram& it) { return it.overflowed(); })
      .def("run", &SizedProgram::run_on)
      .def("replay", &SizedProgram::replay);
}
