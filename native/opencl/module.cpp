// The Python face of Replay. Handles and pinned addresses cross as integers.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "compiler.h"
#include "cuda_api.h"
#include "moves.h"
#include "opencl_api.h"
#include "replay.h"

namespace nb = nanobind;
using namespace convserve::opencl;

namespace {

using Input = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::c_contig, nb::device::cpu>;
using Sizes = std::array<size_t, 3>;

Handle handle(uintptr_t address) { return reinterpret_cast<Handle>(address); }

using Inputs = std::vector<std::vector<Input>>;  // each one's parts

std::vector<Parts> as_bytes(const Inputs& inputs, const std::vector<Output>& outputs) {
  std::vector<Parts> arrays;
  for (const auto& parts : inputs) {
    Parts& bytes = arrays.emplace_back();
    for (const Input& it : parts)
      bytes.emplace_back(static_cast<std::byte*>(const_cast<void*>(it.data())), it.nbytes());
  }
  for (const Output& it : outputs)
    arrays.push_back({Bytes(static_cast<std::byte*>(it.data()), it.nbytes())});
  return arrays;
}

}  // namespace

NB_MODULE(_replay, module) {
  nb::set_leak_warnings(false);  // a daemon worker may still hold an Execution at exit
  const nb::exception<DriverError> driver_error(module, "DriverError");
  nb::exception<Overrun>(module, "Overrun", driver_error);
  use_loader_of(nb::str(nb::module_::import_("pyopencl._cl").attr("__file__")).c_str());

  module.def("extension_function", [](uintptr_t platform, const char* name) {
    return reinterpret_cast<uintptr_t>(
        clGetExtensionFunctionAddressForPlatform(handle(platform), name));
  });

  // pyopencl cannot ask for this.
  module.def("device_uuid", [](uintptr_t device) {
    char uuid[16];
    check(clGetDeviceInfo(handle(device), kDeviceUuid, sizeof uuid, uuid, nullptr), "its UUID");
    return nb::bytes(uuid, sizeof uuid);
  });

  module.def("binary_of",
             [](uintptr_t context, uintptr_t device, const char* source, const char* flags) {
               const std::string binary = [&] {
                 const nb::gil_scoped_release released;
                 return binary_of(handle(context), handle(device), source, flags);
               }();
               return nb::bytes(binary.data(), binary.size());
             });

  module.def("converts_halves", converts_halves);

  nb::class_<Api>(module, "Api")
      .def_static("opencl", [](uintptr_t context) { return opencl_api(handle(context)); })
      .def_static("cuda", [](uintptr_t context, nb::handle address_of) {
        return cuda_api(handle(context), [address_of](const char* name) {
          return nb::cast<uintptr_t>(address_of(name));
        });
      });

  nb::enum_<Timer>(module, "Timer")
      .value("NONE", Timer::kNone)
      .value("DEVICE", Timer::kDevice)
      .value("HOST", Timer::kHost);

  nb::class_<Interrupt>(module, "Interrupt")
      .def(nb::init<>())
      .def("set", [](Interrupt& it, bool raised) { it.raised = raised; });

  nb::class_<Launch>(module, "Launch")
      .def("__init__", [](Launch* self, uintptr_t kernel, std::string name, Sizes offset,
                          Sizes grid, Sizes local, double seconds, size_t position,
                          std::vector<uint64_t> arguments, uint32_t local_bytes) {
        new (self) Launch{handle(kernel), std::move(name),      offset,     grid, local, seconds,
                          position,       std::move(arguments), local_bytes};
      });

  nb::class_<Port>(module, "Port")
      .def("__init__", [](Port* self, uintptr_t buffer, size_t size, bool halved, uintptr_t pinned,
                          size_t borrow_alignment, uintptr_t importer,
                          const std::vector<std::pair<uintptr_t, uint32_t>>& given) {
        decltype(Port::uses) uses;
        for (const auto& [kernel, argument] : given) uses.emplace_back(handle(kernel), argument);
        new (self) Port{handle(buffer),   size,
                        halved,           reinterpret_cast<std::byte*>(pinned),
                        borrow_alignment, reinterpret_cast<ImportMemory>(importer),
                        std::move(uses)};
      });

  nb::class_<Flag>(module, "Flag")
      .def("__init__", [](Flag* self, uintptr_t buffer, uintptr_t pinned) {
        new (self) Flag{handle(buffer), reinterpret_cast<void*>(pinned)};
      });

  nb::class_<Replay>(module, "Replay")
      .def("__init__",
           [](Replay* self, std::shared_ptr<Api> api, bool driver_spins, size_t copy_threads,
              double slice_seconds, double job_limit, std::vector<Launch> launches,
              std::vector<Port> ports, size_t input_count, std::optional<Flag> flag) {
             new (self)
                 Replay(std::move(api), driver_spins, copy_threads, {slice_seconds, job_limit},
                        std::move(launches), std::move(ports), input_count, flag);
           })
      .def(
          "run",
          [](Replay& self, uintptr_t queue, const Inputs& inputs,
             const std::vector<Output>& outputs, Timer timer, const Interrupt& interrupt) {
            Timings it = self.run(handle(queue), as_bytes(inputs, outputs), timer, interrupt);
            return std::tuple(it.upload, it.compute, it.download, std::move(it.kernels));
          },
          nb::arg("queue"), nb::arg("inputs").noconvert(), nb::arg("outputs").noconvert(),
          nb::arg("timer"), nb::arg("interrupt"), nb::call_guard<nb::gil_scoped_release>())
      .def(
          "repeat",
          [](Replay& self, uintptr_t queue, const Inputs& inputs,
             const std::vector<Output>& outputs, size_t count, bool refill) {
            return self.repeat(handle(queue), as_bytes(inputs, outputs), count, refill);
          },
          nb::arg("queue"), nb::arg("inputs").noconvert(), nb::arg("outputs").noconvert(),
          nb::arg("count"), nb::arg("refill"), nb::call_guard<nb::gil_scoped_release>());
}
